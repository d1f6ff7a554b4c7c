"""The memory that training takes on two cameras, how long it waits for images, and the time of a chunk.

python -m tools.pixels.scale STEPS

The data is `so101_cloth`, repeated with noise on its numbers. The repeats share their images' files, which are then
encoded once; training treats them as it would any others. It needs DPDT_REFERENCE_DATA, and idle cores.
"""

import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import dpdt
from data_prep.convert import convert
from dpdt.config.schema import ReadOptions
from dpdt.training.loop import Trainer

CHUNKS = 200


def repeated(episodes: list[dpdt.Episode], steps: int) -> Iterator[dpdt.Episode]:
    random = np.random.default_rng(0)
    for each in itertools.cycle(episodes):
        if (steps := steps - len(each)) <= -len(each):
            return
        offset = random.normal(0, 0.02, each.actions.shape[1]) * each.observations.std(0)
        yield replace(each, observations=each.observations + offset, actions=each.actions + offset, number=None)


def write(folder: Path, steps: int) -> None:
    convert([Path(os.environ["DPDT_REFERENCE_DATA"]) / "lerobot/so101_cloth"], folder / "real", ReadOptions())
    # The first has a black camera.
    _, *episodes = next(iter(dpdt.read_store(folder / "real").values()))
    dpdt.write_store(folder / "data", {"cloth": repeated(episodes, steps)})


def timed(name: str, seconds: dict[str, float]) -> None:
    """Adds up the time in a method of the trainer, where it reads images."""
    inner = getattr(Trainer, name)

    def outer(trainer: Trainer) -> object:
        began, result = time.perf_counter(), inner(trainer)
        seconds[name] = seconds.get(name, 0) + (time.perf_counter() - began) * trainer.phase.reads_files
        return result

    setattr(Trainer, name, outer)


def main(steps: int) -> None:
    torch.set_num_threads(1)
    timed("step", seconds := dict[str, float]())
    timed("_batch", seconds)
    with tempfile.TemporaryDirectory() as scratch:
        (writer := multiprocessing.get_context("spawn").Process(target=write, args=(Path(scratch), steps))).start()
        writer.join()
        agent = dpdt.train(Path(scratch) / "data", settings={"train.minutes": 0.3})
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        episode = next(iter(dpdt.read_store(Path(scratch) / "real").values()))[1]
        seen = {"state": episode.observations[0]} | {camera: frames[0] for camera, frames in episode.images.items()}
    times = []
    for _ in range(CHUNKS):
        agent.reset()
        began = time.perf_counter()
        agent.act(seen)
        times.append(1000 * (time.perf_counter() - began))
    print(f"{steps:,} steps: {peak / 1e9:.2f} GB at most; {seconds['_batch'] / seconds['step']:.1%} spent waiting")
    print(f"A chunk: median {np.median(times):.1f} ms, 99th percentile {np.percentile(times, 99):.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
