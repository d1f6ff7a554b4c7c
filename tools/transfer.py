"""Scores each adaptation on unseen tasks, in closed loop, and writes FOLDER/adaptation.csv.gz.

It calls the pipeline's own steps, on the data that the pipeline would collect. It is quicker, since an episode ends at
its first success. Finished work is kept, and FOLDER may be the gauntlet's.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from data_prep.experts import expert_of
from dpdt.api.training import checked, open_split, train_policy
from dpdt.config.schema import Params
from dpdt.data.reading import Store
from dpdt.data.store import write_store
from dpdt.envs.meta_world import GOAL_DIMS, HORIZON, meta_world_suite
from dpdt.envs.simulators import UntilSuccess
from dpdt.evaluation.measures import Case, own_prompt, play
from dpdt.evaluation.rows import COLUMNS, OFFICIAL_ML, Row, write_rows
from dpdt.experiment.adaptation import adapt
from dpdt.experiment.official import meta_learning_success
from dpdt.experiment.planning import adapt_plan
from dpdt.experiment.plans import Device
from dpdt.experiment.split import Split
from dpdt.experiment.workers import Job
from dpdt.files import read_json, write_json
from dpdt.rollout import Rollout, roll_out
from dpdt.seeding import seed_for
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint
from flows.runs.git import git
from tools import drone
from tools.gauntlet.experts import collected
from tools.gauntlet.logs import LOGS, Episodes

EPISODES, GOALS = 10, 3
# Settings were chosen on these, which are training tasks of ML45.
STAND_INS = (
    "coffee-pull", "faucet-open", "plate-slide-side", "handle-pull", "hammer", "window-close", "push-back",
    "drawer-open", "pick-out-of-hole", "button-press-topdown",
)  # fmt: skip
NEW_SKILLS = [*(f"{task}-v3" for task in STAND_INS), *meta_world_suite("ml45").unseen]
PAPERS = {"recipe": "paper", "train.use_rewards": False, "train.adaptable": False, "suites.mt50.step_scale": 2}
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    # The learners do not compete. The task code and the follower are the same as by default.
    "brief": {"train.learner": "feedback", "train.minutes": 3},
    # One transformer for all tasks, which reads its last 16 states and actions.
    "history": PAPERS | {
        "methods": ["mt_bc"], "model.pretrained": False, "model.width": 64, "model.heads": 2, "model.context": 16,
        "model.past_actions": True, "model.head": "mean_absolute", "batch.windows": 2,
        "train.teacher_steps": 3000, "train.student_steps": 3000, "method_settings.mt_bc.lr": 0.002,
    },
    "paper": PAPERS,
    "paper_shared": PAPERS | {"student.shared_share": 0.5},
    "soft_prompt": PAPERS | {"methods": ["soft_prompt"]},
}  # fmt: skip
# An adaptation, and after a colon its episodes of evidence. `expert`, `own_prompt` and OFFICIAL_ML are parts too.
PARTS = ("none", "online", "imitate:1", "finetune:1", "finetune:5", "follow:1", "follow:5")


def _mt50(folder: Path) -> Episodes:
    whole = LOGS["mt50"].store(folder / "mt50.zarr")
    return {task: list(whole.load(task)) for task in whole.tasks}


def _goals_shown(folder: Path) -> Episodes:
    """A new skill is shown only by episodes that succeed."""
    return {t: [e for e in each if e.success or t not in NEW_SKILLS] for t, each in _mt50(folder).items()}


def _goals_hidden(suite: str, folder: Path) -> Episodes:
    """An episode's start follows from its task and number, so these are MT50's with the goal hidden."""
    tasks = {task: each for task, each in _mt50(folder).items() if task in meta_world_suite(suite).tasks}
    for episode in itertools.chain(*tasks.values()):
        episode.observations[:, GOAL_DIMS] = episode.final_observation[list(GOAL_DIMS)] = 0
    return tasks


def _drones(_: Path) -> Episodes:
    return {task: drone.demonstrations(*each, 20) for task, each in (drone.TRAINING | drone.NEW).items()}


@dataclass(frozen=True)
class Study:
    make: Callable[[Path], Episodes]
    suite: str
    settings: dict[str, Any] = field(default_factory=dict)


STUDIES = {
    "drones": Study(_drones, "custom", {"suites.custom": drone.SUITE | {"unseen": list(drone.NEW)}}),
    "goals_shown": Study(_goals_shown, "mt50", {"tuning_tasks": NEW_SKILLS}),
    **{suite: Study(partial(_goals_hidden, suite), suite) for suite in ("ml45", "ml10")},
    **{s: Study(partial(collected, s, "expert"), s) for s in ("arm_payload", "cheetah_mass", "mt10", "mt50")},
}


def store_of(folder: Path, study: str) -> Store:
    if not (path := folder / "logs" / f"{study}.zarr").exists():
        write_store(path, STUDIES[study].make(path.parent))
    return Store(path)


def trained(folder: Path, study: str, variant: str, seed: int) -> tuple[Params, Split, Path]:
    suite, own = STUDIES[study].suite, STUDIES[study].settings
    params = checked({"suite": suite, f"suites.{suite}.evidence_curve": [], **own, **VARIANTS[variant]}, seed)
    path = folder.resolve() / "checkpoints" / f"{study}-{variant}-{seed}"
    with tempfile.TemporaryDirectory() as scratch:
        split = open_split(params, store_of(folder, study), Path(scratch))
        if not path.exists():
            print(f"Training {path.name}", flush=True)
            save_checkpoint(train_policy(params, split, Path(scratch)).policy, path)
    return params, split, path


def _rows(played: list[Rollout], **labels: Any) -> Iterator[Row]:
    """Where an episode can end at a success, its return means nothing."""
    has_success = any(each.success is not None for each in played)
    for number, each in enumerate(played):
        score = {"success": float(bool(each.success))} if has_success else {"return": each.total_reward}
        yield labels | {"episode": number} | score


def _expert(weights: Path, task: str, envs: UntilSuccess, seed: int) -> list[Rollout]:
    """With no noise, from the starts that the policies get."""
    act = expert_of(weights.stem, weights).controller(task, 1, np.random.default_rng(seed))
    starts = [(task, seed_for("evaluation", seed, task, number)) for number in range(EPISODES)]
    return roll_out(envs, starts, lambda states: np.float32([act(state) for state in states]).clip(-1, 1))


def _scored(params: Params, split: Split, checkpoint: Path, part: str, envs: UntilSuccess) -> Iterator[Row]:
    (seed,), (method,), (name, _, count) = params.seeds, params.methods, part.partition(":")
    if name == OFFICIAL_ML:
        for task in split.suite.unseen:
            success = meta_learning_success(load_checkpoint(checkpoint), task, GOALS, HORIZON, seed)
            yield {"task": task, "episode": 0, "success": success}
        return
    if name == "expert":
        for task in split.suite.unseen:
            weights = checkpoint.parents[1] / "logs" / f"{params.suite}.safetensors"
            yield from _rows(_expert(weights, task, envs, seed), task=task)
        return
    episodes = EPISODES if split.suite.unseen else -(-100 // len(split.suite.tasks))
    if name == "own_prompt":
        policy = load_checkpoint(checkpoint)
        for task in policy.tasks:
            yield from _rows(play([own_prompt(policy, task)], envs, episodes, seed)[0], task=task)
        return
    settings = params.adapt | {name: params.adapt.get(name, {}) | {"episodes": int(count or 1)}}
    plan = adapt_plan(params.model_copy(update={"adaptations": (name,), "adapt": settings}), method)
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(Device(device="cpu", precision="fp32"), Path(scratch), may_fork=False)
        for entry in adapt(plan, checkpoint, split, job, str(checkpoint)):
            policy = load_checkpoint(job.resume / entry.folder)
            case, way = (
                Case(entry.task, policy, policy.conditioning(), policy.target_return),
                policy.origin.adaptation.way,
            )
            yield from _rows(play([case], envs, episodes, seed)[0], task=entry.task, budget=entry.budget, way=way)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--studies", nargs="*", default=["ml45"], choices=STUDIES)
    parser.add_argument("--variants", nargs="+", default=["default"], choices=VARIANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--parts", nargs="*", default=PARTS)
    given = parser.parse_args()
    torch.set_num_threads(1)
    commit = git(Path(__file__).parent, "rev-parse", "--short", "HEAD").strip()
    for study, variant, seed in itertools.product(given.studies, given.variants, given.seeds):
        params, split, checkpoint = trained(given.folder, study, variant, seed)
        about = {"suite": study, "method": params.methods[0], "seed": seed, "variant": variant, "commit": commit}
        with UntilSuccess(split.suite, 1) as envs:
            for part in given.parts:
                if not (path := given.folder / "transfer" / f"{checkpoint.name} {part}.json").exists():
                    rows = list(_scored(params, split, checkpoint, part, envs))
                    named = about | {"adaptation": part.partition(":")[0]}
                    write_json(path, [named | {"split": split.label(row["task"])} | row for row in rows])
                if scores := [row.get("return", row.get("success")) for row in read_json(path)]:
                    print(f"{study}, {variant}, {part}, seed {seed}: {fmean(scores):.3g}", flush=True)
    rows = [row for path in sorted(given.folder.glob("transfer/*.json")) for row in read_json(path)]
    write_rows(given.folder / "adaptation.csv.gz", rows, (*COLUMNS, "budget", "way", "variant", "commit"))


if __name__ == "__main__":
    main()
