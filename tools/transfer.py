"""New skills on Meta-World's unseen tasks: each adaptation beside `scratch`, and the official protocol.

It calls the pipeline's own steps, on the data that the pipeline would collect, and writes FOLDER/transfer.csv.gz. It is
quicker, since an episode ends at its first success. Finished work is kept, and FOLDER may be the gauntlet's.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from dpdt.api.training import checked, open_split, train_policy
from dpdt.config.schema import Params
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.data.store import write_store
from dpdt.envs.meta_world import GOAL_DIMS, HORIZON, meta_world_suite
from dpdt.envs.simulators import UntilSuccess
from dpdt.evaluation.measures import Case, play
from dpdt.evaluation.official import meta_learning_success
from dpdt.evaluation.rows import COLUMNS, OFFICIAL_ML, Row, write_rows
from dpdt.experiment.adaptation import adapt
from dpdt.experiment.planning import adapt_plan
from dpdt.experiment.plans import Device
from dpdt.experiment.workers import Job
from dpdt.files import read_json, write_json
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint
from flows.runs.git import git
from tools.gauntlet.logs import LOGS

BRIEF = {"train.minutes": 1.5, "adapt.finetune.steps": 200, "adapt.finetune.adapter_rank": 8}
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "no_teachers": {"student.distill": False},
    "gpt2": BRIEF | {"model.pretrained": True},
    "random_gpt2": BRIEF | {"model.heads": 12, "model.width": 768},
}
# An adaptation, and after a colon its episodes of evidence.
PARTS = ("none", "align:1", "match:1", "imitate:1", "finetune:1", "finetune:5", "scratch:1", "scratch:5", OFFICIAL_ML)
EPISODES, GOALS = 10, 3


def store_of(folder: Path, suite: str) -> Store:
    """An episode's start follows from its task and number, so these are MT50's with the goal hidden."""
    if not (path := folder / "logs" / f"{suite}.zarr").exists():
        whole = LOGS["mt50"].store(folder / "logs" / "mt50.zarr")
        tasks = {task: whole.load(task) for task in meta_world_suite(suite).tasks}
        for data in tasks.values():
            data.observations[:, GOAL_DIMS] = data.final_observations[:, GOAL_DIMS] = 0
        write_store(path, tasks)
    return Store(path)


def trained(folder: Path, suite: str, variant: str, seed: int) -> tuple[Params, Split, Path]:
    params = checked({"suite": suite, f"suites.{suite}.evidence_curve": [], **VARIANTS[variant]}, seed)
    path = folder.resolve() / "checkpoints" / f"{suite}-{variant}-{seed}"
    with tempfile.TemporaryDirectory() as scratch:
        split = open_split(params, store_of(folder, suite), Path(scratch))
        if not path.exists():
            print(f"Training {path.name}", flush=True)
            save_checkpoint(train_policy(params, split, Path(scratch)).policy, path)
    return params, split, path


def _scored(params: Params, split: Split, checkpoint: Path, part: str, envs: UntilSuccess) -> Iterator[Row]:
    (seed,), (name, _, count) = params.seeds, part.partition(":")
    if name == OFFICIAL_ML:
        for task in split.suite.unseen:
            success = meta_learning_success(load_checkpoint(checkpoint), task, GOALS, HORIZON, seed)
            yield {"adaptation": name, "task": task, "episode": 0, "success": success}
        return
    settings = params.adapt | {name: params.adapt.get(name, {}) | {"episodes": int(count or 1)}}
    plan = adapt_plan(params.model_copy(update={"adaptations": (name,), "adapt": settings}), "dpdt")
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(Device(device="cpu", precision="fp32"), Path(scratch), may_fork=False)
        for entry in adapt(plan, checkpoint, split, job, str(checkpoint)):
            policy = load_checkpoint(job.resume / entry.folder)
            (played,) = play(
                [Case(entry.task, policy, policy.conditioning(), policy.target_return)], envs, EPISODES, seed
            )
            for number, each in enumerate(played):
                labels = {"adaptation": name, "budget": entry.budget, "task": entry.task}
                yield labels | {"episode": number, "success": float(bool(each.success))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suites", nargs="*", default=["ml45"], choices=["ml45", "ml10"])
    parser.add_argument("--variants", nargs="+", default=["default"], choices=VARIANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--parts", nargs="*", default=PARTS)
    given = parser.parse_args()
    torch.set_num_threads(1)
    commit = git(Path(__file__).parent, "rev-parse", "--short", "HEAD").strip()
    for suite, variant, seed in itertools.product(given.suites, given.variants, given.seeds):
        params, split, checkpoint = trained(given.folder, suite, variant, seed)
        about = {
            "suite": suite,
            "method": "dpdt",
            "split": "unseen",
            "seed": seed,
            "variant": variant,
            "commit": commit,
        }
        with UntilSuccess(split.suite, 1) as envs:
            for part in given.parts:
                if not (path := given.folder / "transfer" / f"{checkpoint.name} {part}.json").exists():
                    write_json(path, [about | row for row in _scored(params, split, checkpoint, part, envs)])
                rates = [row["success"] for row in read_json(path)]
                print(f"{suite}, {variant}, {part}, seed {seed}: {sum(rates) / len(rates):.0%}", flush=True)
    rows = [row for path in sorted(given.folder.glob("transfer/*.json")) for row in read_json(path)]
    write_rows(given.folder / "transfer.csv.gz", rows, (*COLUMNS, "budget", "variant", "commit"))


if __name__ == "__main__":
    main()
