"""The time of a training step on one device: at the `paper` preset, with the defaults, and with cameras.

python -m tools.bench_device DEVICE [CASE ...]

Speed does not depend on the values, so the weights are random and the episodes are noise. Nothing is fetched.
Run it again with DPDT_CUDA_GRAPHS=0 to see what the graphs gain.
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dpdt.api.training import checked, open_split, train_policy
from dpdt.config.presets import preset_values
from dpdt.data.episodes import Episode
from dpdt.data.reading import Store
from dpdt.data.store import write_store
from dpdt.training.loop import Trainer

TASKS, EPISODES, STEPS, STATE_DIM, ACTION_DIM, SIDE = 8, 3, 200, 20, 6, 96
BRIEF = {"train.teacher_steps": 100, "train.student_steps": 100, "train.use_rewards": False}
# Given, so that noise does not choose the model.
ONE_ACTION = {"model.chunk": 1, "model.state_change": False, "batch.state_noise": 0, "model.head": "mean_absolute"}
CASES: dict[str, dict[str, Any]] = {
    "paper": preset_values("paper") | BRIEF | {"model.pretrained": False},
    "general": BRIEF | ONE_ACTION | {"model.width": 256, "batch.windows": 32},
    "cameras": BRIEF | ONE_ACTION | {"vision.encoder": "learned", "train.minutes": 0.25},
}
PHASES = ("encoder", "teachers", "student")


def noise(random: np.random.Generator, cameras: int) -> Episode:
    images = {f"camera{n}": random.integers(256, size=(STEPS, SIDE, SIDE, 3), dtype=np.uint8) for n in range(cameras)}
    states, actions = random.normal(size=(STEPS, STATE_DIM)), random.uniform(-1, 1, (STEPS, ACTION_DIM))
    return Episode(states, actions, random.random(STEPS), images=images)


def main(device: str, cases: list[str]) -> None:
    torch.set_num_threads(1)
    ends, step = defaultdict[str, list[float]](list), Trainer.step

    def timed(trainer: Trainer) -> None:
        step(trainer)
        if device != "cpu":
            torch.cuda.synchronize()
        ends[trainer.phase.name].append(time.perf_counter())

    Trainer.step = timed
    for case in cases:
        ends.clear()
        random, cameras = np.random.default_rng(0), 2 * (case == "cameras")
        tasks = {f"task{n}": [noise(random, cameras) for _ in range(EPISODES)] for n in range(2 if cameras else TASKS)}
        params = checked(CASES[case] | {"device": device}, 0)
        with tempfile.TemporaryDirectory() as scratch:
            write_store(store := Path(scratch) / "data", tasks)
            train_policy(params, open_split(params, Store(store), Path(scratch)), Path(scratch))
        steps = [f"{name} {1000 * np.median(np.diff(ends[name])):.1f} ms" for name in PHASES if ends[name]]
        if device != "cpu":
            steps.append(f"{torch.cuda.max_memory_allocated() / 1e9:.2f} GB of the GPU at most")
            torch.cuda.reset_peak_memory_stats()
        print(f"{case} on {device}: {', '.join(steps)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or list(CASES))
