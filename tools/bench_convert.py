"""Measure `dpdt convert` on D4RL-layout files of two sizes: peak memory and time.

Run from the project's root: python -m tools.bench_convert
It needs about twice the larger size on disk, in the temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

STATES, ACTIONS, HORIZON = 17, 6, 1000
ROW_BYTES = 4 * (STATES + ACTIONS + 1) + 2
BLOCK_ROWS = 100 * HORIZON


def write_file(path: Path, blocks: int) -> None:
    """Half-cheetah's dimensions, filled with noise, which is the hardest case for the compressor."""
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for index in range(blocks):
            block = {
                "observations": random.random((BLOCK_ROWS, STATES), np.float32),
                "actions": random.random((BLOCK_ROWS, ACTIONS), np.float32),
                "rewards": random.random(BLOCK_ROWS, np.float32),
                "terminals": np.zeros(BLOCK_ROWS, bool),
                "timeouts": np.arange(1, BLOCK_ROWS + 1) % HORIZON == 0,
            }
            for key, values in block.items():
                dataset = file.require_dataset(key, (blocks * BLOCK_ROWS, *values.shape[1:]), values.dtype)
                dataset[index * BLOCK_ROWS : (index + 1) * BLOCK_ROWS] = values


def timed(label: str, *arguments: object) -> float:
    command = [sys.executable, "-c", "from flows.cli import main; main()", "convert", *map(str, arguments)]
    began = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("the conversion failed")
    cpu, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(f"{label}: {cpu:.1f} s of CPU, {time.monotonic() - began:.1f} s elapsed, peak memory {megabytes:.0f} MB")
    return cpu


def measure(blocks: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        write_file(source := Path(scratch) / "steps.hdf5", blocks)
        return timed(f"{source.stat().st_size / 1e9:.2f} GB, {blocks * BLOCK_ROWS:,} rows", source, f"{scratch}/out")


def measure_append() -> None:
    random = np.random.default_rng(0)
    names = ["episode", *(f"obs_{n}" for n in range(STATES)), *(f"action_{n}" for n in range(ACTIONS)), "reward"]

    def write_log(path: Path, rows: int) -> None:
        values = np.column_stack([np.arange(rows) // 200, random.normal(size=(rows, len(names) - 1))])
        np.savetxt(path, values, fmt="%.6f", delimiter=",", header=",".join(names), comments="")

    with tempfile.TemporaryDirectory() as scratch:
        (logs := Path(scratch) / "logs").mkdir()
        for number in range(50):
            write_log(logs / f"{number}.csv", 10_000)
        timed("500,000 steps in 50 CSV files", logs, f"{scratch}/out")
        write_log(logs / "50.csv", 200)
        timed("one more episode", logs, f"{scratch}/out", "--append")
        timed("nothing new", logs, f"{scratch}/out", "--append")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.15, help="the size of the larger file")
    parser.add_argument("--append", action="store_true", help="measure an append to a store of CSV logs instead")
    if (arguments := parser.parse_args()).append:
        return measure_append()
    blocks = max(1, round(arguments.gigabytes * 1e9 / (10 * BLOCK_ROWS * ROW_BYTES)))
    small, large = measure(blocks), measure(10 * blocks)
    print(f"ten times the rows took {large / small:.1f} times the CPU time")


if __name__ == "__main__":
    main()
