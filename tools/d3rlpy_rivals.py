"""Trains d3rlpy's IQL or BC on a run's store, with the task given one-hot, and writes rows like a run's.

python -m tools.d3rlpy_rivals iql|bc STORE CPU_SECONDS SEED OUT.csv

It needs d3rlpy, whose pins clash with ours: pip install --no-deps d3rlpy, and then the imports that it lacks.
Both keep d3rlpy's default settings, with standardised states and rewards. Evaluation meets the pipeline's starts.
"""

import sys
import time
from pathlib import Path

import d3rlpy
import numpy as np

from dpdt.config.schema import Params, SuiteChoice
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.envs.simulators import Simulators
from dpdt.evaluation.rows import COLUMNS, write_rows
from dpdt.rollout import roll_out
from dpdt.seeding import seed_for

EPISODES = 10


def main(name: str, store: Path, seconds: float, seed: int, out: Path) -> None:
    d3rlpy.seed(seed)
    suite = Store(store).provenance["suite"]
    split = Split(Store(store), SuiteChoice(name=suite), 0)
    tasks, hidden = split.training_tasks, list(Params(suite=suite).suite_params.ignored_dims)

    def told(states: np.ndarray, task: str) -> np.ndarray:
        one_hot = np.tile(np.eye(len(tasks), dtype=np.float32)[tasks.index(task)], (len(states), 1))
        return np.hstack([np.delete(states, hidden, axis=1), one_hot])

    episodes = [
        # BC gets the noise-free labels that we clone; IQL needs the action that earned the reward.
        d3rlpy.dataset.Episode(
            told(e.observations, task),
            e.extras["clean_actions"] if name == "bc" else e.actions,
            e.rewards[:, None],
            e.terminated,
        )
        for task in tasks
        for e in split.usable(task)
    ]
    buffer = d3rlpy.dataset.create_infinite_replay_buffer(episodes)
    scalers = {"observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
    if name == "iql":
        scalers["reward_scaler"] = d3rlpy.preprocessing.StandardRewardScaler()
    rival = {"iql": d3rlpy.algos.IQLConfig, "bc": d3rlpy.algos.BCConfig}[name](**scalers).create(device="cpu:0")
    for scaler in scalers.values():
        scaler.fit_with_transition_picker(buffer.episodes, buffer.transition_picker)
    rival.build_with_dataset(buffer)
    began, steps = time.process_time(), 0
    while time.process_time() - began < seconds:
        rival.update(buffer.sample_transition_batch(rival.batch_size))
        steps += 1

    rows = []
    with Simulators(split.suite, 1) as envs:
        for task in tasks:
            starts = [(task, seed_for("evaluation", seed, task, number)) for number in range(EPISODES)]
            played = roll_out(envs, starts, lambda states, task=task: rival.predict(told(states, task)))
            common = {
                "suite": suite,
                "method": f"d3rlpy_{name}",
                "adaptation": "one_hot",
                "split": "seen",
                "task": task,
            }
            spent = {"seed": seed, "training_steps": steps, "cpu_seconds": seconds, "version": d3rlpy.__version__}
            rows += [common | spent | {"episode": n, "return": each.total_reward} for n, each in enumerate(played)]
    write_rows(out, rows, (*COLUMNS, "training_steps", "cpu_seconds", "version"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]), Path(sys.argv[5]))
