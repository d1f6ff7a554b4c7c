"""Exports a store as a Minari dataset, so that other libraries can train on it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from data_prep.formats.minari_dataset import EXPORT_KEY, REPEATS_LAST_STATE, recognises, require_minari
from dpdt.data.reading import Store
from dpdt.data.robot import kinds_in
from dpdt.errors import DpdtError
from dpdt.files import atomic

if TYPE_CHECKING:
    from minari.data_collector import EpisodeBuffer

DATASET_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")


def _only_a_dataset(destination: Path) -> None:
    if not recognises(destination, b""):
        raise DpdtError(f"{destination} is not a Minari dataset, so it is not overwritten; choose another id")


def _action_space(actions: np.ndarray, is_discrete: bool) -> Space:
    if not is_discrete:
        return Box(actions.min(0, initial=-1), actions.max(0, initial=1), dtype=np.float32)
    # Choices are counted from 0, even if the data never takes the first.
    first, last = actions.min(0, initial=0).astype(np.int64), actions.max(0).astype(np.int64)
    if len(first) == 1:
        return Discrete(last[0] - first[0] + 1, start=first[0])
    return MultiDiscrete(last - first + 1, start=first)


def export_minari(store: Store, dataset_id: str, *, overwrite: bool = False) -> Path:
    """Writes the dataset where `minari.load_dataset(dataset_id)` finds it, and returns that folder."""
    require_minari()
    import minari
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    if not DATASET_ID.fullmatch(dataset_id):
        raise DpdtError(f"{dataset_id!r} is not a Minari dataset id; write one like mine/cheetah-v0")
    destination = Path(get_dataset_path(dataset_id))
    with atomic(destination, overwrite=overwrite, check=_only_a_dataset, own=("data",)) as draft:
        actions, tasks = [], []
        for task in store.tasks:
            actions.append((data := store.load(task)).actions)
            for final, success in zip(data.final_observations, data.success, strict=True):
                known = {"success": bool(success)} if success >= 0 else {}
                tasks.append({"task": task, REPEATS_LAST_STATE: bool(np.isnan(final[0])), **known})
        kinds = kinds_in(store.provenance, actions).of_actions(store.action_names)
        flat = np.concatenate(actions)
        # Minari's discrete spaces hold integers, so a mix of choices and other actions stays one vector of decimals.
        is_discrete = list(kinds.values()).count("discrete") == flat.shape[1] and not (flat % 1).any()
        space = _action_space(flat, is_discrete)
        draft.mkdir()
        storage = MinariStorage.new(
            draft / "data",
            observation_space=Box(-np.inf, np.inf, (len(store.observation_names),), np.float32),
            action_space=space,
        )
        storage.update_episodes(_buffers(store, space))
        storage.update_episode_metadata(tasks)
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                "description": "Exported by dpdt. Where an episode's final observation was unknown, the last repeats.",
                EXPORT_KEY: {
                    "observation_names": store.observation_names,
                    "action_names": store.action_names,
                    "action_kinds": [f"{dim}:{kind}" for dim, kind in kinds.items()],
                    "has_rewards": store.has_rewards,
                    "provenance": store.provenance,
                },
            }
        )
    return destination


def _buffers(store: Store, space: Space) -> Iterator["EpisodeBuffer"]:
    from minari.data_collector import EpisodeBuffer

    episodes = (episode for task in store.tasks for episode in store.load(task))
    for index, episode in enumerate(episodes):
        last = np.arange(len(episode)) == len(episode) - 1
        # Minari wants the state after the last action, which not every source gives.
        final = episode.observations[-1] if episode.final_observation is None else episode.final_observation
        arrays: dict = {
            "observations": np.vstack([episode.observations, final]),
            "actions": episode.actions.astype(space.dtype).reshape(-1, *space.shape or ()),
            "rewards": np.zeros(len(episode), np.float32) if episode.rewards is None else episode.rewards,
            "terminations": last & episode.terminated,
            "truncations": last & (not episode.terminated),
        }
        # An info's first row is the reset's.
        infos = {name: np.insert(values, 0, 0) for name, values in episode.extras.items() if name == "intervention"}
        yield EpisodeBuffer(id=index, infos=infos, **arrays)
