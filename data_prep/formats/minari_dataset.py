"""Reads a Minari dataset through the `minari` package."""

import math
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py

from data_prep.formats.arrays import flattened, read_episode, with_final_state
from data_prep.formats.base import Allowance, Episodes, Reading, first_bytes
from data_prep.formats.fields import INTERVENTION, SUCCESS, success_among
from data_prep.formats.hdf5 import dataset_names, open_dataset
from dpdt.errors import DpdtError
from dpdt.files import read_json

# What an export adds to Minari's metadata, so that it converts back to the same store.
EXPORT_KEY = "dpdt"
# On an exported episode: whether its last observation only stands in for a final one that was not known.
REPEATS_LAST_STATE = "repeats_last_state"


def require_minari() -> None:
    if find_spec("minari") is None:
        raise DpdtError("Minari datasets need the minari package; run `pip install 'minari[hdf5]'`")


def _data_folder(path: Path) -> Path:
    return path / "data" if (path / "data" / "metadata.json").is_file() else path


def recognises(path: Path, _head: bytes) -> bool:
    metadata = _data_folder(path) / "metadata.json"
    return (_data_folder(path) / "main_data.hdf5").exists() or (
        metadata.is_file() and b'"minari_version"' in metadata.read_bytes()
    )


def _checked_metadata(folder: Path) -> dict[str, Any]:
    metadata = read_json(folder / "metadata.json")
    # Without these Minari imports and runs whatever the dataset names as its environment.
    for key in ("observation_space", "action_space", "dataset_id", "total_steps"):
        if not isinstance(metadata, dict) or key not in metadata:
            raise DpdtError(f"metadata.json has no {key}; save the dataset again with a current Minari")
    if (main := folder / "main_data.hdf5").exists():
        first_bytes(main, "main_data.hdf5")
        allowance = Allowance(main.stat().st_size)
        with h5py.File(main, "r") as file:
            for name in dataset_names(file):
                allowance.spend(name, open_dataset(file, name).nbytes)
    return metadata


def read(path: Path, reading: Reading) -> Episodes:
    require_minari()
    from gymnasium import spaces
    from minari.dataset.minari_storage import MinariStorage

    folder = _data_folder(path)
    metadata = _checked_metadata(folder)
    storage = MinariStorage.read(folder)
    exported = metadata.get(EXPORT_KEY, {})
    indices = range(storage.total_episodes)
    for record, about in zip(_records(storage, indices), storage.get_episode_metadata(indices), strict=True):
        arrays = success_among(about, reading) | _arrays(record, (reading.options.success_key or "").rpartition("/")[2])
        if not exported.get("has_rewards", True):
            del arrays["rewards"]
        if about.get(REPEATS_LAST_STATE, bool(exported)):
            arrays = {key: values for key, values in arrays.items() if not key.startswith("next_observations")}
        for task, episode in read_episode(f"episode {record['id']}", arrays, reading, int(record["id"])):
            if exported and not (reading.options.state_keys or reading.options.action_keys):
                reading.observation_names = exported["observation_names"]
                reading.action_names = exported["action_names"]
            yield task or str(about.get("task", metadata["dataset_id"])), episode
    if reading.rows != metadata["total_steps"]:
        raise DpdtError(
            f"metadata.json gives total_steps {metadata['total_steps']}, but the episodes hold "
            f"{reading.rows}; download or write the dataset again"
        )
    scores = {"random": metadata.get("ref_min_score"), "expert": metadata.get("ref_max_score")}
    if (
        all(isinstance(score, int | float) and math.isfinite(score) for score in scores.values())
        and len({*scores.values()}) > 1
    ):
        reading.stated["reference_returns"] = scores
    space = None if reading.options.action_keys else storage.action_space
    if isinstance(space, spaces.Box) and space.is_bounded():
        reading.stated["action_bounds"] = [space.low.ravel().tolist(), space.high.ravel().tolist()]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        reading.stated["action_kinds"] = ["*:discrete"]
    elif space is not None and exported.get("action_kinds"):
        reading.stated["action_kinds"] = exported["action_kinds"]


def _records(storage: Any, indices: range) -> Iterator[dict[str, Any]]:
    try:
        yield from storage.get_episodes(indices)
    except ValueError as error:
        if "int() with base 10: b''" not in str(error):
            raise
        raise DpdtError(
            "an info holds one number a step, which Minari's Arrow storage writes but cannot read back; "
            "save the dataset with data_format='hdf5', or give that info a shape of (steps, 1)"
        ) from error


def _arrays(record: dict[str, Any], success_key: str) -> dict[str, Any]:
    parts = {key: dict(enumerate(part)) if isinstance(part, tuple) else part for key, part in record.items()}
    del parts["id"]
    steps = len(record["rewards"])
    arrays = {key: values for key, values in flattened(parts).items() if hasattr(values, "__len__")}
    for key in [key for key in arrays if key.startswith("infos") and len(arrays[key]) == steps + 1]:
        # These infos describe the step that led to their row; the first row comes from the reset.
        is_about_step = key.rpartition("/")[2] in (*SUCCESS, *INTERVENTION, success_key)
        arrays[key] = arrays[key][1:] if is_about_step else arrays[key][:-1]
    return with_final_state(arrays, steps)
