"""Checks what users pass to an agent against its policy, and converts it to one standard form."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from dpdt.controller import GOAL, NO_GOAL, Contract, fields_of, part_dims, places_of
from dpdt.data.episodes import Episode, finite_rows
from dpdt.data.frames import checked_image
from dpdt.data.goals import goals_of
from dpdt.envs.registry import DEFAULT_HORIZON, make_declared_env
from dpdt.envs.sensing import sensing
from dpdt.envs.simulators import OneEnv
from dpdt.envs.spaces import as_vectors
from dpdt.errors import DpdtError, nearest_choice
from dpdt.policy.policy import Policy
from dpdt.policy.transforms import IMAGE
from dpdt.sensors import cameras_of, senses_of

# The keys under which an observation may hold the goal.
GOAL_KEYS = ["goal", "desired_goal"]


def contract_of(policy: Policy) -> Contract:
    spec, origin, guard, encoder = policy.spec, policy.origin, policy.guard, policy.image_encoder
    mean, gain = policy.scaling.observation_mean.cpu().numpy(), policy.scaling.observation_gain.cpu().numpy()
    dims, states, gains = np.zeros(0, int), np.zeros(0), np.zeros(0)
    if guard:
        # Commanded positions keep their ranges in any task. Other values, such as a goal, do so only in training tasks.
        is_known = guard.pose_matrix.any(1).cpu().numpy()
        is_own_task = origin.adaptation.task is not None if origin.adaptation else len(policy.tasks) == 1
        is_known |= is_own_task and not is_known.any()
        dims = np.flatnonzero(is_known & (gain[: len(is_known)] != 0))
        states, gains = guard.landmarks.cpu().numpy()[:, dims] / gain[dims] + mean[dims], gain[dims] / float(guard.far)
    return Contract(
        list(origin.observation_names) or [f"observation_{dim}" for dim in range(spec.observation_dim)],
        list(origin.action_names) or [f"action_{dim}" for dim in range(spec.action_dim)],
        origin.rate,
        dict(encoder.cameras) if encoder else {},
        [name for name in spec.sensors if name not in spec.cameras],
        dims.tolist(),
        states,
        gains,
        spec.is_discrete,
        spec.sensors[GOAL][0] if GOAL in spec.sensors else len(part_dims(origin.observation_names, "desired_goal")),
    )


def known_keys(policy: Policy) -> list[str]:
    """Returns the keys that the policy reads from an observation dict."""
    spec = policy.spec
    sensed = [spec.cameras.get(name, name) for name in spec.sensors if name != GOAL]
    goals = (
        GOAL_KEYS
        if GOAL in spec.sensors
        else ["goal"] * bool(part_dims(policy.origin.observation_names, "desired_goal"))
    )
    return ["state", *sensed, *["images"] * bool(spec.cameras), *goals]


def unknown_key_notice(key: object, known: list[str]) -> str:
    return f"the key {key!r} is ignored; {nearest_choice(key, known)}"


def _rows(name: str, values: Any, size: int, *, is_single: bool) -> np.ndarray:
    """Returns the values as float32 rows of `size` columns. The input transforms check that they are finite."""
    try:
        with np.errstate(over="ignore"):
            # A copy, since the caller may reuse its array, and torch takes no reversed view.
            rows = np.array(values, np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise DpdtError(f"{name} must be numbers, the same count in every row") from error
    if rows.ndim > 2 or not rows.size:
        raise DpdtError(f"{name} must be a vector, or a row of values an environment, not of shape {rows.shape}")
    rows = rows.reshape(1, -1) if is_single or not rows.ndim else rows.reshape(len(rows), -1)
    if rows.shape[1] != size:
        raise DpdtError(f"the policy takes rows of {size} {name} values, not {rows.shape[1]}")
    return rows


def by_name(contract: Contract, seen: Any) -> Mapping[str, Any] | None:
    """Returns the dict of the state's dimensions or parts, or None if the observation gives the state as a vector."""
    if not isinstance(seen, Mapping):
        return None
    # `state` is the whole vector, unless it is one of an environment's several parts.
    places = places_of(contract.observation_names, fields_of(seen))
    is_parts = all(places) and {place[0] for place in places if place} != {"state"}
    state = seen if is_parts else seen.get("state", seen)
    return state if isinstance(state, Mapping) else None


def _named(
    policy: Policy, contract: Contract, seen: Any, goal: Any = None, *, may_be_single: bool
) -> tuple[dict[str, Any], bool]:
    """Returns the rows of each sensed column (images, for a camera), and whether the input was a single step."""
    if isinstance(seen, tuple) and len(seen) == 2 and isinstance(seen[1], dict):
        raise DpdtError("this is a pair of a state and an info, as `env.reset()` gives; pass the state alone")
    given: Mapping[str, Any] = seen if isinstance(seen, Mapping) else {"state": seen}
    if (dimensions := by_name(contract, seen)) is not None:
        given = {**given, "state": contract.in_order(dimensions)}
    state, named = given["state"], {}
    if goal is None and contract.goal_size and "goal" not in contract.columns:
        goal = None if part_dims(contract.observation_names, "goal") else given.get("goal")
    # A discrete state is a scalar.
    is_single = may_be_single and not (np.iterable(state) and np.ndim(next(iter(state), 0)))
    images = given["images"] if isinstance(given.get("images"), Mapping) else given
    for column, shape in policy.spec.sensed.items():
        if camera := policy.spec.cameras.get(column):
            if camera not in images or not np.iterable(images[camera]) or not len(images[camera]):
                raise DpdtError(f"the policy sees through the camera {camera}; give its images under that name")
            named[IMAGE + camera] = [images[camera]] if is_single else images[camera]
        elif column == GOAL:
            goal = given.get("desired_goal") if goal is None else goal
            if goal is None:
                raise DpdtError(NO_GOAL)
        elif (name := "state" if column == "observations" else column) in given:
            named[column] = _rows(name, given[name], math.prod(shape), is_single=is_single)
        else:
            raise DpdtError(f"the policy also senses the column {name}, which is not given")
    for name, values in named.items():
        if len(values) != len(named["observations"]):
            raise DpdtError(f"there are {len(values)} rows of {name} for {len(named['observations'])} states")
    return named if goal is None else contract.with_goal(named, goal), is_single


def checked_observation(
    policy: Policy, contract: Contract, seen: Any, goal: Any = None
) -> tuple[dict[str, np.ndarray], bool]:
    """Returns the observation as batched rows for the input transforms, and whether it was a single observation."""
    named, is_single = _named(policy, contract, seen, goal, may_be_single=True)
    for camera in cameras_of(policy):
        images = [checked_image(f"the camera {camera}", image) for image in named[IMAGE + camera]]
        if len({image.shape for image in images}) > 1:
            raise DpdtError(f"the camera {camera} gives images of several sizes in one batch")
        contract.check_image(camera, *images[0].shape[:2])
        named[IMAGE + camera] = np.stack(images)
    return named, is_single


def _encoded(policy: Policy, images: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if (encoder := policy.image_encoder) is None:
        return {}
    if missing := [camera for camera in encoder.cameras if camera not in images]:
        raise DpdtError(f"the policy sees through the camera {missing[0]}; give its images under that name")
    return {column: encoder.look(camera, images[camera]) for column, camera in encoder.columns.items()}


def checked_states(policy: Policy, seen: Any) -> np.ndarray:
    """Returns an episode's full state vectors, which include the other sensed columns and the image features."""
    named, _ = _named(policy, contract_of(policy), seen, may_be_single=False)
    images = {camera: named.pop(IMAGE + camera) for camera in cameras_of(policy)}
    columns = {name: finite_rows(name, values) for name, values in named.items()}
    return policy.spec.side_by_side(columns | _encoded(policy, images))


def _goal_of(policy: Policy, episode: Episode) -> np.ndarray:
    """Returns each step's goal: the episode's column `goal`, or else by hindsight the state that it ended in."""
    if "goal" in episode.extras:
        return episode.extras["goal"].reshape(len(episode), -1)
    goals = goals_of([], policy.origin.observation_names, policy.origin.params["goal_dims"])
    assert goals is not None
    if episode.observations.shape[1] != policy.spec.observation_dim:
        raise DpdtError(f"the policy takes rows of {policy.spec.observation_dim} state values")
    return np.tile(episode.observations[-1, goals.achieved], (len(episode), 1))


def checked_episodes(policy: Policy, episodes: Any) -> list[Episode]:
    """Checks episodes against the policy, and returns them with its image features added as columns."""
    checked, spec = [], policy.spec
    for episode in episodes if isinstance(episodes, Iterable) else [episodes]:
        if not isinstance(episode, Episode):
            raise DpdtError(f"episodes holds a {type(episode).__name__}; wrap each episode in `dpdt.Episode`")
        if not spec.cameras.keys() <= episode.extras.keys():
            episode = replace(episode, extras={**episode.extras, **_encoded(policy, episode.images)})
        if GOAL in spec.sensors and GOAL not in episode.extras:
            episode = replace(episode, extras={**episode.extras, GOAL: _goal_of(policy, episode)})
        spec.side_by_side(episode.columns)
        if episode.actions.shape[1] != spec.action_dim:
            raise DpdtError(f"the policy has {spec.action_dim} action values, not {episode.actions.shape[1]}")
        checked.append(episode)
    return checked


def rows_to_reset(envs: Any, rows: int) -> np.ndarray:
    chosen = np.atleast_1d(envs)
    if chosen.dtype == bool and chosen.shape == (rows,):
        return np.flatnonzero(chosen)
    if chosen.ndim == 1 and chosen.dtype != bool and np.isin(chosen, range(-rows, rows)).all():
        return chosen.astype(int)
    raise DpdtError(f"{rows} episodes are running; list rows below {rows}, or give one true or false for each")


@contextmanager
def opened_env(policy: Policy, env: Any) -> Iterator[gymnasium.Env | None]:
    """Yields the environment. If `env` is an id, the environment is made here and closed afterwards."""
    if isinstance(env, str):
        with make_declared_env(env, {}, "", "rgb_array" if cameras_of(policy) else None) as made:
            yield made
    elif env is None or (not isinstance(env, type) and hasattr(env, "observation_space")):
        yield env
    else:
        raise DpdtError(f"env is a {type(env).__name__}; give a Gymnasium environment or its id")


def one_env(policy: Policy, env: gymnasium.Env) -> OneEnv:
    contract = contract_of(policy)
    env = as_vectors(env, contract.observation_names, contract.action_names)
    spec, shapes = policy.spec, (env.observation_space.shape, env.action_space.shape)
    if shapes != ((spec.observation_dim,), (spec.action_dim,)):
        raise DpdtError(
            f"the environment has states and actions of shapes {shapes}, "
            f"but the policy has {spec.observation_dim} and {spec.action_dim} values"
        )
    return OneEnv(sensing(env, senses_of(policy)), (env.spec and env.spec.max_episode_steps) or DEFAULT_HORIZON)
