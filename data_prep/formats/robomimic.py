"""robomimic's HDF5, which LIBERO and MimicGen share: a group for each demonstration under `data`."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from data_prep.formats.arrays import Allowance, read_arrays
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.hdf5 import datasets, is_hdf5
from data_prep.formats.names import label, natural_order
from dpdt.errors import DpdtError

DEMONSTRATION = re.compile(r"demo_(\d{1,15})")
# The low-dimensional inputs of each maker's own policies. The files hold much else, some of it twice.
USUAL_STATES = (
    ("obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos", "obs/object"),
    ("obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos"),
    ("obs/joint_states", "obs/gripper_states"),
)


def _demonstrations(file: h5py.File) -> list[str]:
    names = file["data"] if isinstance(file.get("data"), h5py.Group) else ()
    return sorted(filter(DEMONSTRATION.fullmatch, map(str, names)), key=natural_order)


def recognises(path: Path, head: bytes) -> bool:
    if not is_hdf5(path, head):
        return False
    with h5py.File(path, "r") as file:
        return bool(_demonstrations(file))


def _described(data: h5py.Group, key: str) -> dict[str, Any]:
    return json.loads(data.attrs.get(key, "{}"))


def read(path: Path, reading: Reading) -> Episodes:
    allowance = Allowance(path.stat().st_size)
    with h5py.File(path, "r") as file:
        if not (names := _demonstrations(file)):
            raise DpdtError("it has no groups data/demo_N; leave --format out")
        data = file["data"]
        # LIBERO's is a text, or a list of words.
        words = _described(data, "problem_info").get("language_instruction", "")
        sentence = label(" ".join(words) if isinstance(words, list) else words).strip('"')
        if rate := _described(data, "env_args").get("env_kwargs", {}).get("control_freq"):
            reading.stated["rate"] = rate
        reading.expected_rows = sum(int(data[name].attrs.get("num_samples", 0)) for name in names)
        for name in names:
            arrays = datasets(data[name], reading)
            state = next((usual for usual in USUAL_STATES if set(usual) <= set(arrays)), ())
            try:
                for task, episode in read_arrays(arrays, reading, allowance, one_episode=True, name=name, state=state):
                    yield task or sentence or None, replace(episode, number=int(name.removeprefix("demo_")))
            except DpdtError as error:
                raise DpdtError(f"{name}: {error}") from error


FORMAT = Format(recognises, read)
