"""Feed damaged and odd files to `convert`: each must give a valid store or a one-line refusal.

Run from the project's root: python -m tools.fuzz_readers --seconds 600
A case is decided by its number alone, so `--first N --cases 1` repeats it. Cases run in a child process
under a memory cap, so that a crash or a hang inside a library is reported too.
"""

import argparse
import contextlib
import faulthandler
import io
import json
import multiprocessing
import random
import resource
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np

from data_prep.convert import convert
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.data.summary import summarise
from dpdt.errors import DpdtError
from tests.data import samples

PROJECT = Path(__file__).resolve().parents[1]
MEMORY_CAP = 2 * 2**30
SECONDS_A_CASE = 30
EPISODES = samples.make_episodes()
# Damage to these must never change the numbers unnoticed.
CHECKSUMMED = ("store", "npz")
TOKENS = [
    b"nan",
    b"1e999",
    b"-",
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b"\0",
    b"[",
    b"null",
    b"9" * 30,
    b"\xff" * 8,
]
FIELDS = ["observations", "actions", "rewards", "terminals", "timeouts", "episode", "task", "step"]
FIELDS += ["next_observations", "obs", "Actions", "observations_0", "image", "done"]
SAVERS = {
    "d4rl": samples.save_hdf5,
    "meta_dt": samples.save_pickle,
    "prompt_dt": lambda path, arrays: samples.save_pickle(path, [arrays, samples.record_of(EPISODES[0])]),
    "npz": samples.save_npz,
    "parquet": samples.save_parquet,
    "csv": samples.save_csv,
}


def damage_bytes(data: bytes, draw: random.Random) -> bytes:
    damaged = bytearray(data)
    for _ in range(draw.choice([1, 1, 1, 2, 8])):
        if not damaged:
            break
        at, length = draw.randrange(len(damaged)), draw.choice([1, 2, 4, 8, 64])
        match draw.randrange(7):
            case 0 | 1:
                damaged[at] ^= 1 << draw.randrange(8)
            case 2:
                del damaged[at:]
            case 3:
                del damaged[at : at + length]
            case 4:
                damaged[at:at] = damaged[at : at + length]
            case 5:
                damaged[at : at + length] = draw.choice([draw.randbytes(length), bytes(length)])
            case 6:
                token = draw.choice(TOKENS)
                damaged[at : at + len(token)] = token
    return bytes(damaged)


def odd_value(values: np.ndarray, draw: random.Random) -> Any:
    rows = len(values)
    return draw.choice(
        [
            *(values.astype(kind) for kind in ("i1", "u8", "?", ">f8", "f2", "c8", "S9", "U9", "O")),
            *(values[part] for part in (np.s_[1:], np.s_[:0], np.s_[:1], np.s_[..., None], np.s_[::-1])),
            *(np.full(values.shape, fill) for fill in (0, 1, -1, np.nan, np.inf, 1e300, 1e38)),
            *(np.zeros((rows, *shape)) for shape in ((0,), (1,), (2, 2), (8, 8, 3), (20_000,))),
            *(
                values.T,
                np.asfortranarray(values),
                values.tolist(),
                values.ravel()[0],
                np.array(values.ravel()[0]),
            ),
            *(np.arange(rows), np.arange(rows) // 4, np.arange(rows) % 2, np.arange(rows).astype("M8[s]")),
            *([row] * rows for row in (None, "é [b]", "", b"\xff", [], [[]], {"x": 1.5}, {}, 10**30, "[1, 2]")),
            *(None, "text", 3, [], {}, {"x": values}, [[1.5] * (row % 3) for row in range(rows)], {1, 2}),
        ]
    )


def odd_options(draw: random.Random) -> ReadOptions:
    choices: dict[str, Any] = {
        "format": draw.choice(list(samples.SAMPLES)),
        "horizon": draw.choice([1, 3, 13, 10**30]),
        "skip_bad": True,
        "task": "a/b",
        **{f"{role}_keys": draw.sample(FIELDS, draw.choice([1, 2])) for role in ("state", "action")},
        **{f"{role}_key": draw.choice(FIELDS) for role in ("reward", "episode", "task", "terminated")},
    }
    return ReadOptions(**{key: value for key, value in choices.items() if draw.random() < 0.05})


def build_case(draw: random.Random, seeds: Path, source: Path) -> tuple[str, bool]:
    """Returns the format, and whether only bytes were damaged."""
    if draw.random() < 0.4:
        name, arrays = draw.choice(list(SAVERS)), samples.flat_arrays(EPISODES)
        originals = list(arrays.values())
        for key in draw.sample(FIELDS, draw.choice([1, 1, 2, 3])):
            arrays[key] = odd_value(arrays.get(key, draw.choice(originals)), draw)
            if draw.random() < 0.15:
                del arrays[key]
        with contextlib.suppress(Exception):  # a format need not be able to hold such a value
            SAVERS[name](source, arrays)
            return name, False
        source.unlink(missing_ok=True)
    name = draw.choice(list(samples.SAMPLES))
    (shutil.copytree if (seeds / name).is_dir() else shutil.copy)(seeds / name, source)
    file = draw.choice(sorted(filter(Path.is_file, [source, *source.rglob("*")])))
    if file != source and draw.random() < 0.1:
        file.unlink()
    else:
        file.write_bytes(damage_bytes(file.read_bytes(), draw))
    return name, True


def run_case(number: int, seeds: Path, folder: Path) -> str:
    draw = random.Random(number)
    source, destination = folder / "source", folder / "out" / "store"
    name, bytes_only = build_case(draw, seeds, source)
    options = odd_options(draw)
    try:
        convert(source, destination, options)
    except DpdtError as error:
        cause = error.__cause__ or error
        frame = traceback.extract_tb(cause.__traceback__)[-1]
        # The catch-all for libraries' errors must not hide a slip in our own code.
        if Path(frame.filename).is_relative_to(PROJECT / "data_prep") and not bytes_only:
            assert isinstance(cause, DpdtError | UnpicklingError), f"{name}: {cause!r} at {frame.name}:{frame.lineno}"
        assert not isinstance(cause, MemoryError), f"{name}: tried to allocate past the cap"
        assert str(source) in str(error) and len(str(error).splitlines()) == 1, f"{name}: unclear: {error}"
        assert not list(destination.parent.iterdir()), f"{name}: left files behind"
        return "refused"
    store = Store(destination)
    json.dumps(summarise(store), allow_nan=False)
    if name in CHECKSUMMED and bytes_only and options == ReadOptions():
        expected = samples.flat_arrays(EPISODES)["observations"]
        assert np.array_equal(store.load(store.tasks[0]).observations, expected), f"{name}: values changed"
    return "stored"


def work(first: int, scratch: Path, results: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()
    for number in range(first, sys.maxsize):
        with tempfile.TemporaryDirectory(dir=scratch) as folder, contextlib.redirect_stderr(io.StringIO()):
            try:
                outcome = run_case(number, scratch / "seeds", Path(folder))
            except Exception as error:
                outcome = f"{type(error).__name__}: {error}"
        results.send(outcome)
        results.recv()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=sys.maxsize)
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    deadline = time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as scratch:
        (seeds := Path(scratch) / "seeds").mkdir()
        for name, save in samples.SAMPLES.items():
            save(seeds / name, EPISODES)
        worker = None
        while counts.total() < arguments.cases and time.monotonic() < deadline:
            number = arguments.first + counts.total()
            if worker is None:
                results, theirs = multiprocessing.Pipe()
                worker = multiprocessing.get_context("spawn").Process(
                    target=work, args=(number, Path(scratch), theirs), daemon=True
                )
                worker.start()
                theirs.close()
            else:
                results.send("next")
            try:
                outcome = results.recv() if results.poll(SECONDS_A_CASE) else "hang"
            except EOFError:
                outcome = "crash"
            if outcome in ("hang", "crash"):
                worker.kill()
                worker = None
            if outcome not in ("stored", "refused"):
                print(f"case {number}: {outcome[:400]}", flush=True)
                outcome = "faults"
            counts[outcome] += 1
        if worker is not None:
            worker.kill()
            worker.join()
    print(", ".join(f"{counts[outcome]:,} {outcome}" for outcome in ("stored", "refused", "faults")))
    sys.exit(counts["faults"] > 0)


if __name__ == "__main__":
    main()
