"""Reads HDF5 files in the layouts of D4RL, ALOHA, robomimic, ManiSkill and d3rlpy."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from data_prep.formats.arrays import Stretch, read_arrays, read_episode, shape_of, with_final_state
from data_prep.formats.base import Episodes, Reading
from data_prep.formats.fields import EPISODE, TERMINATED, TRUNCATED, success_among
from data_prep.text import label, listed, natural_order
from dpdt.data.frames import decoded
from dpdt.errors import DpdtError

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_hdf5(_path: Path, head: bytes) -> bool:
    # MATLAB puts a 512-byte header first.
    return head.startswith(SIGNATURE) or head.startswith(SIGNATURE, 512)


def open_dataset(group: h5py.Group, name: str) -> h5py.Dataset:
    dataset = group[name]
    if dataset.external or dataset.is_virtual:
        raise DpdtError(f"{name} is kept in another file, which is not followed; copy its values into this one")
    return dataset


def datasets(group: h5py.Group, reading: Reading) -> dict[str, Any]:
    """Returns the group's arrays, and its success attribute if it has one."""
    return success_among(group.attrs, reading) | {name: open_dataset(group, name) for name in dataset_names(group)}


def dataset_names(group: h5py.Group) -> list[str]:
    names: list[str | bytes] = []
    group.visit(names.append)
    # h5py gives bytes for a name that is not text.
    return [name for name in names if isinstance(name, str) and isinstance(group[name], h5py.Dataset)]


def read_d4rl(path: Path, reading: Reading) -> Episodes:
    """Reads flat arrays with one row per step."""
    with h5py.File(path, "r") as file:
        # `metadata/` holds the behaviour policy's weights, not steps.
        arrays = {name: values for name, values in datasets(file, reading).items() if not name.startswith("metadata/")}
        yield from read_arrays(arrays, reading)


ALOHA_FILE = re.compile(r"episode_(\d{1,15})", re.IGNORECASE)
ALOHA_STATE = "observations/qpos"


def is_aloha(path: Path, head: bytes) -> bool:
    if not is_hdf5(path, head):
        return False
    with h5py.File(path, "r") as file:
        # A file with marks between episodes is in D4RL's layout, whatever its fields are called.
        is_marked = any(key in file for key in (*TERMINATED, *TRUNCATED, *EPISODE))
        return "sim" in file.attrs and ALOHA_STATE in file and "action" in file and not is_marked


class _Compressed:
    """Decodes Mobile ALOHA's images, each of which is a JPEG in a padded row of bytes."""

    def __init__(self, rows: h5py.Dataset) -> None:
        self.rows = rows
        self.shape = (len(rows), *decoded(rows[0].tobytes()).shape)

    def __getitem__(self, rows: slice) -> Iterator[np.ndarray]:
        # OpenCV wrote them, and took the first channel for blue.
        return (decoded(row.tobytes())[..., ::-1] for row in self.rows[rows])


def read_aloha(path: Path, reading: Reading) -> Episodes:
    """Reads a file of one episode, with `observations/qpos`, `action` and `observations/images`."""
    named = ALOHA_FILE.fullmatch(path.stem)
    with h5py.File(path, "r") as file:
        arrays = {key: values for key, values in datasets(file, reading).items() if key != "compress_len"}
        for key, values in arrays.items():
            if key.startswith("observations/images/") and values.ndim == 2 and values.dtype == np.uint8:
                arrays[key] = _Compressed(values)
        action = ("action", "base_action") if "base_action" in arrays else ()
        state = (ALOHA_STATE,) if ALOHA_STATE in arrays else ()
        for task, episode in read_arrays(arrays, reading, one_episode=True, state=state, action=action):
            # ACT keeps a task's episodes in a folder of its name.
            folder = path.absolute().parent.name if named else None
            yield task or folder, replace(episode, number=int(named[1]) if named else None)


# The low-dimensional inputs of each maker's own policies. The files hold much else, some of it twice.
USUAL_STATES: tuple[tuple[str, ...], ...] = (
    ("obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos", "obs/object"),
    ("obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos"),
    ("obs/joint_states", "obs/gripper_states"),
)


def _numbered(group: Any, prefix: str) -> list[str]:
    names = map(str, group if isinstance(group, h5py.Group) else ())
    return sorted((name for name in names if re.fullmatch(rf"{prefix}_\d{{1,15}}", name)), key=natural_order)


def _has_numbered(path: Path, head: bytes, group: str, prefix: str) -> bool:
    if not is_hdf5(path, head):
        return False
    with h5py.File(path, "r") as file:
        return bool(_numbered(file.get(group), prefix))


def is_robomimic(path: Path, head: bytes) -> bool:
    return _has_numbered(path, head, "data", "demo")


def is_maniskill(path: Path, head: bytes) -> bool:
    return _has_numbered(path, head, "/", "traj")


def _described(data: h5py.Group, key: str) -> dict[str, Any]:
    return json.loads(data.attrs.get(key, "{}"))


def _paired_with_next_action(arrays: dict[str, Any]) -> dict[str, Any]:
    """Pairs each observation with the next action and drops the first: LIBERO saves what followed each action."""
    steps = len(arrays["actions"])
    before = [
        key for key in arrays if not key.startswith(("obs/", "robot_states")) and shape_of(arrays[key])[:1] == (steps,)
    ]
    return with_final_state(arrays | {key: Stretch(arrays[key], 1, steps - 1) for key in before}, steps - 1)


def read_robomimic(path: Path, reading: Reading) -> Episodes:
    """Reads one group per demonstration under `data`. LIBERO and MimicGen share this layout."""
    with h5py.File(path, "r") as file:
        if not (names := _numbered(file.get("data"), "demo")):
            raise DpdtError("it has no groups data/demo_N; leave --format out")
        data = file["data"]
        if "mask/train" in file:
            splits = [key for key in ("mask/train", "mask/valid") if key in file]
            reading.allowance.spend("mask", sum(open_dataset(file, key).nbytes for key in splits))
            kept = {label(name) for key in splits for name in file[key][:]}
            if left_out := [name for name in names if name not in kept]:
                reading.note(f"Left out, as they are not in {' or '.join(splits)}: {listed(left_out)}")
            names = [name for name in names if name in kept]
        # LIBERO's instruction is a string or a list of words.
        words = _described(data, "problem_info").get("language_instruction", "")
        sentence = label(" ".join(words) if isinstance(words, list) else words).strip('"')
        simulator = _described(data, "env_args").get("env_kwargs", {})
        if rate := simulator.get("control_freq"):
            reading.stated["rate"] = rate
        controller = simulator.get("controller_configs") or {}
        if controller.get("type") == "OSC_POSE" and controller.get("control_delta", True):
            reading.stated["action_kinds"] = ["[0-5]:delta"]
        reading.expected_rows = sum(int(data[name].attrs.get("num_samples", 0)) for name in names)
        for name in names:
            arrays = datasets(data[name], reading)
            if "problem_info" in data.attrs and "actions" in arrays:
                arrays = _paired_with_next_action(arrays)
            # RoboCasa's demonstrations each have a sentence of their own.
            own = label(_described(data[name], "ep_meta").get("lang") or "")
            state = next((usual for usual in USUAL_STATES if set(usual) <= set(arrays)), ())
            state += tuple(
                key for first in state if "robot0" in first and (key := first.replace("robot0", "robot1")) in arrays
            )
            for task, episode in read_episode(name, arrays, reading, int(name.rpartition("_")[2]), state=state):
                yield task or own or sentence or None, episode


def read_maniskill(path: Path, reading: Reading) -> Episodes:
    """Reads one group `traj_N` per episode, whose `obs` is either an array or a group."""
    with h5py.File(path, "r") as file:
        for name in _numbered(file, "traj"):
            arrays = datasets(file[name], reading)
            arrays = with_final_state(arrays, len(arrays["actions"])) if "actions" in arrays else arrays
            # The rest of a group describes the cameras.
            state = [key for key in ("obs/state", "obs/agent", "obs/extra") if any(n.startswith(key) for n in arrays)]
            yield from read_episode(name, arrays, reading, int(name.rpartition("_")[2]), state=state)


def is_d3rlpy(path: Path, head: bytes) -> bool:
    if not is_hdf5(path, head):
        return False
    with h5py.File(path, "r") as file:
        return all(key in file for key in ("num_episodes", "columns", "actions_0"))


def read_d3rlpy(path: Path, reading: Reading) -> Episodes:
    """Reads a dumped replay buffer, which has an array `FIELD_N` for episode N, or `FIELD_N_PART` for a tuple."""
    with h5py.File(path, "r") as file:
        episodes = defaultdict[int, dict[str, Any]](dict)
        for name in dataset_names(file):
            if named := re.fullmatch(r"(.+?)_(\d{1,15})(_\d+)?", name):
                episodes[int(named[2])][named[1] + (named[3] or "")] = open_dataset(file, name)
        for number, arrays in sorted(episodes.items()):
            # One flag stands for the whole episode.
            is_terminated = "terminated" in arrays and bool(arrays.pop("terminated")[()])
            for task, episode in read_episode(f"episode {number}", arrays, reading, number):
                yield task, replace(episode, terminated=is_terminated)
