"""Times what users wait for, on logs of growing size, and prints a table of CPU seconds and peak memory.

python -m tools.bench_waits FOLDER [LOG ...] [--jobs JOB ...]

Each job is a process of its own on one thread. Each log is a servo that moves six joints to a target, with further
sensors that are mixtures of the joints. Training takes the same 1,000 steps on every log, so a larger log shows what
the rest of `dpdt.train` costs. The logs and policies stay in FOLDER.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

JOINTS, HORIZON, ACTS, ENVS = 6, 200, 1000, 64
# By name: the steps, the tasks and the state's dimensions.
LOGS = {
    "small": (10_000, 1, 20),
    "steps": (1_000_000, 1, 20),
    "steps x10": (10_000_000, 1, 20),
    "tasks": (40_000, 20, 20),
    "tasks x10": (400_000, 200, 20),
    "dims": (10_000, 1, 200),
    "dims x10": (10_000, 1, 2000),
}
SETTINGS = {"train.teacher_steps": 500, "train.student_steps": 500}
DPDT = [sys.executable, "-c", "from flows.cli import main; main()"]


def write_log(path: Path, episodes: int, dims: int, task: int, seed: int) -> None:
    random, mixing = np.random.default_rng([seed, task]), np.random.default_rng(0).normal(size=(JOINTS, dims - JOINTS))
    target, joints = np.random.default_rng(task).uniform(-1, 1, JOINTS), random.uniform(-1, 1, (episodes, JOINTS))
    states, actions = (np.empty((episodes, HORIZON, size), np.float32) for size in (dims, JOINTS))
    for step in range(HORIZON):
        states[:, step] = np.hstack([joints, np.tanh(joints @ mixing)])
        actions[:, step] = np.tanh(target - joints) + random.normal(0, 0.05, joints.shape)
        joints = joints + 0.03 * actions[:, step]
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["observations"], file["actions"] = states.reshape(-1, dims), actions.reshape(-1, JOINTS)
        file["timeouts"] = np.arange(1, episodes * HORIZON + 1) % HORIZON == 0


def _seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def in_python(job: str, folder: Path) -> dict[str, float]:
    """Returns the seconds of each call. Only `train` and `load` include their imports."""
    import dpdt

    if job == "train":
        return {"train": _seconds(lambda: dpdt.train(folder / "store", settings=SETTINGS).save(folder / "policy"))}
    times, base = {"load": _seconds(lambda: dpdt.load(folder / "policy"))}, dpdt.load(folder / "policy")
    with h5py.File(folder / "new/task0.hdf5") as file:
        columns = (np.split(file[key][:], len(file[key]) // HORIZON) for key in ("observations", "actions"))
        shown = [dpdt.Episode(*each, success=n % 2 == 0) for n, each in enumerate(zip(*columns, strict=True))]
    agent, states = base.for_task(base.tasks[0]), np.concatenate([each.observations for each in shown])[:ACTS]
    times["act, ms"] = _seconds(lambda: list(map(agent.act, states))) * 1000 / ACTS
    agent.reset()
    many = np.repeat(states[:, None], ENVS, 1)
    times[f"act in {ENVS}, ms"] = _seconds(lambda: list(map(agent.act, many))) * 1000 / ACTS
    times["adapt"] = _seconds(lambda: base.adapt(episodes=shown[0]))
    times["improve"] = _seconds(lambda: agent.improve(shown))
    return times


def run(job: str, folder: Path) -> tuple[dict[str, float], float]:
    """Returns a job's times, and its peak memory in GB."""
    commands = {
        "convert": [*DPDT, "convert", folder / "logs", folder / "store", "--overwrite"],
        "append": [*DPDT, "convert", folder / "new", folder / "appended", "--append"],
        "view": [*DPDT, "view", folder / "store", "--no-browser"],
    }
    if job == "append":
        shutil.copytree(folder / "store", folder / "appended", dirs_exist_ok=True)
    if job == "train":
        shutil.rmtree(folder / "policy", ignore_errors=True)
    command = commands.get(job, [sys.executable, "-m", __spec__.name, folder, "--child", job])
    env = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    with (folder / f"{job}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=env)
    if job == "view":
        address = next(word for line in process.stdout for word in line.split() if word.startswith("http://"))
        urllib.request.urlopen(address.rstrip(".;,")).read()
        process.terminate()
    printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status and job != "view":
        sys.exit(f"{job} failed; see {folder / job}.log")
    times = {job: usage.ru_utime + usage.ru_stime} if job in commands else json.loads(printed.splitlines()[-1])
    return times, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("logs", nargs="*", default=list(LOGS))
    parser.add_argument("--jobs", nargs="*", default=["convert", "append", "view", "train", "use"])
    parser.add_argument("--child", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        return print(json.dumps(in_python(given.child, given.folder)))
    for name in given.logs:
        (steps, tasks, dims), folder, cells = LOGS[name], given.folder / name.replace(" ", "_"), []
        if not folder.exists():
            # A process that this one starts would inherit its peak memory.
            with ProcessPoolExecutor(1) as pool:
                for task in range(tasks):
                    pool.submit(write_log, folder / f"logs/task{task}.hdf5", steps // tasks // HORIZON, dims, task, 0)
            write_log(folder / "new/task0.hdf5", 10, dims, 0, 1)
        for job in given.jobs:
            times, memory = run(job, folder)
            cells.append(", ".join(f"{call} {seconds:.2f}" for call, seconds in times.items()) + f" ({memory:.2f} GB)")
        print(f"{name}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
