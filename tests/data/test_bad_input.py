"""Bad and hostile files are refused in one line, before they can run code or fill the memory."""

import json
import os
import pickle
import re
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

from data_prep.formats import boundaries
from tests.data import samples
from tests.data.samples import flat_arrays, make_episodes, record_of

EPISODES = make_episodes()
ARRAYS = flat_arrays(EPISODES)


def with_value(key, row, value):
    values = ARRAYS[key].astype(np.float64)
    values[row] = value
    return {key: values}


FAULTS = {
    "nan": (with_value("observations", 7, np.nan), "observations holds NaN.* row 8"),
    "infinity": (with_value("rewards", 0, -np.inf), "rewards holds NaN, infinity"),
    "past float32": (with_value("actions", 2, 1e300), "actions .* too large for float32 in row 3"),
    "lengths": ({"rewards": ARRAYS["rewards"][1:]}, "rewards has 12 rows but actions has 13"),
    "two rewards": ({"rewards": ARRAYS["actions"]}, "rewards must hold one value a row, not 2"),
    "images": ({"observations": np.zeros((13, 8, 8, 3), np.uint8)}, r"images \(observations\) but no state"),
    "text": ({"actions": np.full(13, b"left")}, "actions must hold numbers"),
    "complex": ({"actions": ARRAYS["actions"] * 1j}, "actions must hold numbers"),
    "too wide": ({"actions": np.zeros((13, 10_001))}, "width of actions is 10,001, over the limit"),
    "no rows": ({key: values[:0] for key, values in ARRAYS.items()}, "no rows"),
}


@pytest.mark.parametrize("save", [samples.save_hdf5, samples.save_npz, samples.save_pickle])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_field_and_its_fault_are_named(save, fault, tmp_path, converter):
    change, cause = FAULTS[fault]
    assert re.search(cause, converter.refusal(save(tmp_path / "log", ARRAYS | change)))


def test_the_episode_of_a_list_is_named(tmp_path, converter):
    records = [record_of(episode) for episode in EPISODES]
    records[2]["actions"] = records[2]["actions"][:-1]
    message = converter.refusal(samples.save_pickle(tmp_path / "a.pkl", records))
    assert "episode 2: observations has 7 rows but actions has 6" in message


@pytest.mark.parametrize(("row", "cause"), [(None, "is empty in row 5"), ([1.0], "changes length in row 5")])
def test_a_parquet_row_that_is_missing_or_short(row, cause, tmp_path, converter):
    rows = ARRAYS["actions"].tolist()
    rows[4] = row
    assert f"actions {cause}" in converter.refusal(samples.save_parquet(tmp_path / "a", ARRAYS | {"actions": rows}))


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("container", ["pkl", "npy", "npz"])
def test_a_pickle_that_would_call_a_function(container, tmp_path, converter):
    source, records = tmp_path / f"a.{container}", [{"actions": Calls(os.mkdir, str(tmp_path / "ran"))}]
    if container == "pkl":
        samples.save_pickle(source, records)
    else:
        (np.save if container == "npy" else np.savez)(source, np.array(records))
    assert re.search(r"would call \w+\.mkdir", converter.refusal(source))
    assert not (tmp_path / "ran").exists()


def test_an_object_array_is_never_built_from_raw_bytes(tmp_path, converter):
    forged = Calls(np.ndarray, (13,), np.dtype(object), b"\x41" * 104)
    assert "actions has 0" in converter.refusal(samples.save_pickle(tmp_path / "a", ARRAYS | {"actions": forged}))


def test_a_second_pickle_in_a_file_is_not_dropped(tmp_path, converter):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(ARRAYS) * 2)
    assert "more data follows" in converter.refusal(tmp_path / "a.pkl")


def test_hdf5_does_not_read_other_files(tmp_path, converter):
    (tmp_path / "private").write_bytes(bytes(13 * 4))
    source = samples.save_hdf5(tmp_path / "a.h5", {k: v for k, v in ARRAYS.items() if k != "rewards"})
    with h5py.File(source, "a") as file:
        file.create_dataset("rewards", (13,), "f4", external=[(tmp_path / "private", 0, 13 * 4)])
    assert "rewards is kept in another file" in converter.refusal(source)


def test_minari_does_not_run_the_environment_that_a_dataset_names(tmp_path, converter):
    path = samples.save_minari(tmp_path / "arm", EPISODES) / "data/metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    spec = {"id": "A-v0", "entry_point": "os:mkdir", "kwargs": {"path": str(tmp_path / "ran")}}
    path.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec | {"additional_wrappers": []})}))
    assert "no action_space" in converter.refusal(tmp_path / "arm")
    assert not (tmp_path / "ran").exists()


def test_an_endless_episode_asks_for_a_horizon(tmp_path, converter, monkeypatch):
    monkeypatch.setattr(boundaries, "EPISODE_BYTES", 120)
    assert "limit of 120 bytes; give --horizon" in converter.refusal(samples.save_npz(tmp_path / "a", ARRAYS))


def write_small_files_with_huge_arrays(folder):
    for name, rows in (("past-limit.h5", 10**12), ("unfilled.h5", 10**9)):
        with h5py.File(folder / name, "w") as file:
            for key in ("observations", "actions", "timeouts"):
                file.create_dataset(key, (rows,), "f4", chunks=(10**6,))
    with zipfile.ZipFile(folder / "header.npz", "w") as archive, archive.open("actions.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**10,)})
    shared = [[0.5] * 5000] * 100_000
    samples.save_pickle(folder / "shared.pkl", {"observations": shared, "actions": shared})
    reconstruct, arguments, state = np.zeros(1).__reduce__()
    declared = Calls(reconstruct, *arguments)
    declared.call += ((1, (10**10,), *state[2:]),)
    samples.save_pickle(folder / "shape.pkl", {"observations": declared, "actions": declared})
    (folder / "header.npy").write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}")
    (folder / "memo.pkl").write_bytes(b"\x80\x04]r\xff\xff\xff\x7f.")
    (folder / "bytes.pkl").write_bytes(b"\x80\x05]\x96" + (10**10).to_bytes(8, "little") + b".")
    with h5py.File(samples.save_minari(folder / "minari", EPISODES) / "data/main_data.hdf5", "a") as file:
        del file["episode_0/actions"]
        file.create_dataset("episode_0/actions", (10**9, 2), "f4", chunks=(1000, 2))


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
@pytest.mark.slow
def test_small_files_that_declare_huge_arrays_are_refused_under_a_memory_cap(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    write_small_files_with_huge_arrays(folder)
    bad = [path.name for path in folder.iterdir()]
    samples.save_npz(folder / "sound.npz", ARRAYS)
    capped = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2**31, 2**31)); from flows.cli import main; main()"
    command = [sys.executable, "-c", capped, "convert", folder, tmp_path / "out", "--skip-bad"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for name in bad:
        assert re.search(rf"Skipped \S*{name}: .*(over the limit|declares|expected \d+ bytes)", said), name
