"""Chooses which of a file's fields are the state, the action, the reward, the cameras and the episode marks."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from data_prep.formats.base import Reading
from data_prep.text import listed, natural_order, plain
from dpdt.data.columns import COLUMNS, CORE
from dpdt.data.controllers import CONTROLLERS
from dpdt.errors import DpdtError

STATE = ("observations", "observation.state", "observation", "obs", "states", "state")
ACTION = ("actions", "action", "acts", "act")
REWARD = ("rewards", "reward", "next.reward", "rews", "rew")
TERMINATED = ("terminals", "terminal", "terminations", "terminated", "dones", "done", "next.done")
TRUNCATED = ("timeouts", "timeout", "truncations", "truncated", "next.truncated", "episode_terminals")
EPISODE = ("episode_index", "episode_id", "episode_ids", "episode", "trajectory_id", "traj_id")
STEP = ("frame_index", "step_index", "timestep", "step")
TIME = ("timestamp", "timestamps", "time")
# Only a continuous run is searched for these two.
CONTROLLER, COST = ("controller", "tuning"), ("cost", "costs")
NEXT_STATE = ("next_observations", "next_observation", "next_obs", "next_states", "next_state")
SUCCESS = ("success", "is_success", "successes", "succeeded", "successful", "episode_success", "is_episode_successful")
INTERVENTION = ("intervention", "is_intervention", "interventions", "intervened")
CAMERA_WORDS = {"image", "images", "img", "pixels", "rgb", "video", "videos"}
COST_WORDS = {"cost", "costs", "penalty", "loss"}
# Observations that leak the action: Isaac Lab keeps the previous one, and MimicGen targets made from the present one.
FROM_ACTIONS = re.compile(r"[a-z]+[._/](((last|prev|previous)_)?actions?([._\[]\d+]?)?|datagen_info/.*)")
LARGEST_MATRIX = 1023

# The shape of one row of each field: () for a single value, and also where it is not known yet.
RowShapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Fields:
    state: tuple[str, ...]
    action: tuple[str, ...]
    reward: str | None
    is_cost: bool
    terminated: str | None
    truncated: str | None
    episode: str | None
    step: str | None
    time: str | None
    task: str | None
    success: str | None
    intervention: str | None
    # Where the state after each step is given, and whether a jump in it is all that marks an episode's end.
    next_state: tuple[str, ...]
    jumps_cut: bool
    # Whether the rows are one continuous run: a table with a clock, in which nothing marks episodes.
    is_run: bool
    # The fields of each further column that the file has.
    extras: Mapping[str, tuple[str, ...]]
    # By camera, its field.
    cameras: Mapping[str, str]

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        rewards = {} if self.reward is None else {"rewards": (self.reward,)}
        return {"observations": self.state, "actions": self.action, **rewards, **self.extras}

    @property
    def labels(self) -> list[str]:
        return [key for key in (self.episode, self.task) if key is not None]

    @property
    def flags(self) -> list[str]:
        return [key for key in (self.terminated, self.truncated) if key is not None]

    @property
    def marks(self) -> list[str]:
        return [key for key in (self.success, self.intervention) if key is not None]

    @property
    def keys(self) -> list[str]:
        numbers = [key for key in (self.reward, self.step, self.time, *self.next_state) if key is not None]
        extras = [key for keys in self.extras.values() for key in keys]
        return list(
            dict.fromkeys([*self.action, *self.state, *extras, *numbers, *self.flags, *self.marks, *self.labels])
        )


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z]+", plain(name)))


def _is_image(row: tuple[int, ...]) -> bool:
    sides = [side for side in row if side > 1]
    return len(sides) > 2 or (len(sides) == 2 and math.prod(sides) > LARGEST_MATRIX)


class _Chooser:
    def __init__(self, shapes: RowShapes, order: Sequence[str] = ()) -> None:
        self.shapes, self.order = shapes, {name: place for place, name in enumerate(order)}
        self.spellings: dict[str, list[str]] = {}
        for name in shapes:
            self.spellings.setdefault(plain(name), []).append(name)
        self.cameras = {name for name in shapes if _is_image(shapes[name]) or _words(name) & CAMERA_WORDS}

    def exactly(self, key: str) -> str | None:
        found = self.spellings.get(plain(key), [])
        if len(found) > 1:
            raise DpdtError(f"there are {len(found)} fields named {key!r}; rename all but one")
        return found[0] if found else None

    def family(self, key: str) -> list[str]:
        """Returns the field `obs`, or else `obs_0`, `obs1`, `obs.x`, `obs/y` and `obs[2]` in natural order."""
        if (name := self.exactly(key)) is not None:
            return [name]
        member = re.compile(re.escape(plain(key).rstrip("_./")) + r"[_./\[0-9]")
        spellings = sorted(filter(member.match, self.spellings), key=natural_order)
        members = [self.exactly(spelling) or "" for spelling in spellings]
        return [name for name in members if "next" not in _words(name) - _words(key)]

    def dimensions(self, key: str) -> list[str]:
        """Returns a vector's fields. Columns named with words are not sorted, as their order is the robot's own."""
        members = [name for name in self.family(key) if name not in self.cameras]
        is_numbered = len({re.sub(r"\d+", "", plain(name)) for name in members}) < 2
        if is_numbered or any(self.shapes[name] for name in members):
            return members
        is_known = all(plain(name) in self.order for name in members)
        places = self.order if is_known else {spelling: place for place, spelling in enumerate(self.spellings)}
        return sorted(members, key=lambda name: places[plain(name)])

    def vector(self, role: str, given: Sequence[str], usual: Sequence[str]) -> tuple[str, ...]:
        flag = f"--{role}-keys"
        chosen: list[str] = []
        for key in given:
            name = self.exactly(key)
            if name is not None and _is_image(self.shapes[name]):
                raise DpdtError(f"{name} holds images, which are a camera and not a vector; leave it out of {flag}")
            found = [name] if name is not None else self.dimensions(key)
            if not found:
                raise self.missing(f"there is no field {key!r}", flag)
            chosen += found
        for key in usual:
            chosen = chosen or self.dimensions(key)
        if chosen:
            return tuple(chosen)
        if role == "state" and self.cameras:
            raise DpdtError(
                f"there are images ({listed(sorted(self.cameras))}) but no state, which a policy needs too; "
                f"name a state vector with {flag}"
            )
        raise self.missing(f"no field is named like the {role} ({', '.join(usual)})", flag)

    def following(self, state: Sequence[str]) -> tuple[str, ...]:
        """Returns the fields that hold the next step's state, or none unless every field of the state has one."""
        usual = NEXT_STATE if len(state) == 1 and plain(state[0]) in STATE else ()
        found = [self.single(None, (*usual, f"next_{key}")) for key in state]
        alike = [name for name, key in zip(found, state, strict=True) if name and self.shapes[name] == self.shapes[key]]
        return tuple(alike) if len(alike) == len(state) else ()

    def first_family(self, keys: Sequence[str]) -> tuple[str, ...]:
        return next((tuple(found) for key in keys if (found := self.family(key))), ())

    def single(self, given: str | None, usual: Sequence[str], flag: str = "") -> str | None:
        if given is None:
            return next((name for key in usual if (name := self.exactly(key)) is not None), None)
        if (name := self.exactly(given)) is None and given.lower() != "none":
            raise self.missing(f"there is no field {given!r}", flag)
        return name

    def nested(self, usual: Sequence[str]) -> str | None:
        """Finds the shallowest field with a usual name at any depth, as in `next.success` and `infos/success`."""
        for key in usual:
            spelling = re.compile(rf"(.*[./]|infos?_|next_)?{key}")
            if found := sorted(filter(spelling.fullmatch, self.spellings), key=len):
                return self.exactly(found[0])
        return None

    def missing(self, problem: str, flag: str) -> DpdtError:
        return DpdtError(f"{problem}; give {flag} from the fields found: {listed(self.shapes, 30) or 'none'}")


def success_among(metadata: Mapping[str, Any], reading: Reading) -> dict[str, Any]:
    """Returns the entries of an episode's or file's metadata that could be its outcome, to be read as fields."""
    names = (*SUCCESS, plain(reading.options.success_key or "success"))
    return {key: metadata[key] for key in metadata if isinstance(key, str) and plain(key) in names}


def choose_fields(
    shapes: RowShapes,
    reading: Reading,
    *,
    task_key: str | None = "task",
    usual_state: Sequence[str] = (),
    usual_action: Sequence[str] = (),
    cameras: Mapping[str, str] | None = None,
    is_table: bool = False,
) -> Fields:
    """Chooses the field for each role, and notes the choices in `reading`.

    The format's own task, state and action fields hold unless the user names others. `cameras` are those it reads.
    """
    options, chooser = reading.options, _Chooser(shapes, reading.order)
    state = chooser.vector("state", options.state_keys or usual_state, STATE)
    named = set(map(plain, options.state_keys))
    if leaks := [key for key in state if FROM_ACTIONS.fullmatch(plain(key)) and plain(key) not in named]:
        state = tuple(key for key in state if key not in leaks) or state
        reading.note(f"Left out of the state, since a policy would copy its action from them: {listed(leaks)}")
    if options.cost_key and options.reward_key:
        raise DpdtError("give --reward-key or --cost-key, and not both")
    flag = "--cost-key" if options.cost_key else "--reward-key"
    action = chooser.vector("action", options.action_keys or usual_action, ACTION)
    episode = chooser.single(options.episode_key, EPISODE, "--episode-key")
    truncated = chooser.single(options.truncated_key, TRUNCATED, "--truncated-key")
    terminated = chooser.single(options.terminated_key, TERMINATED, "--terminated-key")
    task = chooser.single(options.task_key, [task_key] if task_key else [], "--task-key")
    if task is not None and options.task_key is None and math.prod(shapes[task]) > 1:
        task = None  # a goal vector, not a name
    success = (
        chooser.single(options.success_key, (), "--success-key") if options.success_key else chooser.nested(SUCCESS)
    )
    marked = episode is not None or truncated is not None or options.horizon is not None
    next_state = chooser.following(state)
    time = next((name for key in TIME for name in chooser.spellings.get(key, ()) if shapes[name] == ()), None)
    is_run = is_table and time is not None and not (marked or terminated or next_state)
    earned = chooser.single(options.cost_key or options.reward_key, REWARD + COST * is_run, flag)
    if controller := chooser.single(options.controller_key, CONTROLLER * (is_run and not task), "--controller-key"):
        if task:
            raise DpdtError(f"{task} names tasks, which cannot have controllers too; give --task-key none")
        # Each controller's episodes are stored as a task of their own.
        task, reading.stated[CONTROLLERS] = controller, True
        reading.note(f"Controller: {controller}")
    fields = Fields(
        state=state,
        action=action,
        reward=earned,
        is_cost=bool(earned and (options.cost_key or _words(earned) & COST_WORDS)),
        terminated=terminated,
        truncated=truncated,
        episode=episode,
        step=chooser.single(None, STEP) if episode is not None else None,
        time=time,
        task=task,
        success=success,
        intervention=chooser.nested(INTERVENTION),
        cameras=chosen_cameras((), reading) if cameras is None else cameras,
        next_state=next_state,
        jumps_cut=len(next_state) == 1 and plain(state[0]) in STATE and not marked,
        is_run=is_run,
        extras={
            name: keys
            for name, column in COLUMNS.items()
            if name not in (*CORE, "intervention") and (keys := chooser.first_family((name, *column.fields)))
        },
    )
    # A time field that the user chose for another role is not also the clock.
    if fields.time in replace(fields, time=None).keys:
        fields = replace(fields, time=None)
    reward = f"reward: {'minus ' * fields.is_cost}{fields.reward}" if fields.reward else "no rewards"
    reading.note(f"State: {listed(state)}; action: {listed(action)}; {reward}")
    if fields.success:
        reading.note(f"Success: {fields.success}")
    if fields.intervention:
        reading.note(f"Column intervention: {fields.intervention}")
    for name, keys in fields.extras.items():
        reading.note(f"Column {name}: {listed(keys)}")
    for name, key in fields.cameras.items():
        reading.note(f"Camera {name}: {key}")
    unused = sorted(set(shapes) - {*fields.keys, *fields.cameras.values(), ""}, key=natural_order)
    if skipped := [name for name in unused if name in chooser.cameras]:
        reading.note(f"Skipped camera fields: {listed(skipped)}")
    if others := [name for name in unused if name not in chooser.cameras]:
        reading.note(f"Unused fields: {listed(others)}")
    return fields


WITHOUT = "or give --cameras none"


def is_rgb(row: Sequence[int]) -> bool:
    return len(row) == 3 and 3 in (row[0], row[2]) and min(row) > 1


def _slug(text: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "_", plain(text)).strip("_")
    return slug if slug[:1].isalpha() and slug not in ("state", "task") else f"camera_{slug}".rstrip("_")


def chosen_cameras(keys: Iterable[str], reading: Reading) -> dict[str, str]:
    """Returns the field of each camera to keep, by name. A name is the field's last part, if those are distinct."""
    fields = list(keys)
    named = {_slug(re.split(r"[./]", key)[-1]): key for key in fields}
    if len(named) < len(fields):
        named = {_slug(key): key for key in fields}
    if len(named) < len(fields):
        # Names in other scripts are spelled by their code points.
        named = {_slug(re.split(r"[./]", key)[-1].encode("unicode_escape").decode()): key for key in fields}
    if len(named) < len(fields):
        raise DpdtError(f"the cameras {listed(fields)} differ only in case or punctuation; name them apart")
    if reading.cameras is None:
        return named
    for name in reading.cameras:
        if name not in named:
            raise DpdtError(f"it has no camera {name!r}; its cameras are {listed(named) or 'none'}")
    return {name: named[name] for name in reading.cameras}
