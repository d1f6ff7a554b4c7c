"""One learner on one log: its CPU time from episodes to a policy, and its score."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dpdt.api.training import checked, open_split, train_policy
from dpdt.data.poses import pose_matrix
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.envs.simulators import Simulators
from dpdt.evaluation.checks import check_task
from dpdt.evaluation.measures import action_error, held_chunks, predicted_chunks
from dpdt.evaluation.official import multi_task_success
from dpdt.experiment.evaluation import own_prompt
from dpdt.experiment.reference import measure_reference
from dpdt.policy.actor import Actor
from dpdt.policy.policy import Policy
from dpdt.rollout import Act, roll_out
from dpdt.seeding import seed_for
from tools.gauntlet.logs import Log
from tools.gauntlet.peers import PEERS

# By learner, its overrides of the defaults.
OURS: dict[str, dict[str, Any]] = {"dpdt": {}, "dpdt_gpt2": {"model.pretrained": True}, "quick": {"recipe": "paper"}}
# Of the recorded range: a replay that covers less has frozen.
FROZEN = 0.5


def _simulated(log: Log, split: Split, seed: int, actors: Callable[[int], Act]) -> dict[str, float]:
    played = []
    with Simulators(split.suite, 1) as envs:
        for index, task in enumerate(split.training_tasks):
            starts = [(task, seed_for("evaluation", seed, task, number)) for number in range(log.episodes)]
            played += roll_out(envs, starts, actors(index))
    found = {"return": fmean(each.total_reward for each in played), "stopped": fmean(each.stopped for each in played)}
    if any(each.success is not None for each in played):
        found["success"] = fmean(bool(each.success) for each in played)
    return found | {"score": found["return" if log.measure == "return" else "success"]}


def _recorded(policy: Policy, split: Split, seed: int) -> dict[str, float]:
    """The score is the held-out error as a share of holding the pose's."""
    (task,) = split.training_tasks
    case, used, held_out = own_prompt(policy, task), split.usable(task), split.held_out(task)
    poses, steps = pose_matrix([used]), []
    ours = fmean(action_error(predicted_chunks(case, each), each) for each in held_out)
    held = fmean(action_error(held_chunks(policy.spec.chunk, poses, each), each) for each in held_out)
    for each in held_out:
        actor = Actor(policy, case.conditioning, case.target_return[None], 1, seed=seed)
        changes = np.linalg.norm(np.diff([actor.act(state)[0] for state in each.observations], axis=0), axis=1)
        steps += [(step % policy.spec.execute == 0, change) for step, change in enumerate(changes, 1)]
    jump = fmean(change for plans, change in steps if plans) / fmean([change for plans, change in steps if not plans] or [np.nan])
    motion = check_task(case, list(used), held_out, poses, seed)["motion"]
    return {"score": ours / held, "replanning_step": jump, "freezes": sum(share < FROZEN for share in motion)}


def run(log: Log, store: Store, learner: str, seed: int, seconds: float | None, **settings: Any) -> dict[str, Any]:
    """With no `seconds`, ours take their own time."""
    torch.manual_seed(seed)
    budget = {"train.minutes": seconds / 60} if seconds else {}
    params = checked(log.env | OURS.get(learner, {}) | budget | settings, seed)
    with tempfile.TemporaryDirectory() as scratch:
        split = open_split(params, store, Path(scratch))
        if learner == "yardsticks":
            known = [measure_reference(split)["tasks"][task] for task in split.training_tasks[:1]]
            return {key: fmean(each[key] for each in known) for key in ("data_return", "random_return") if known[0][key]}
        if learner in PEERS:
            # Only we play recordings faster.
            split.pace = 1
            actors = PEERS[learner]([split.usable(task) for task in split.training_tasks], seconds)
            return {"cpu_seconds": seconds, **_simulated(log, split, seed, actors)}
        began = time.process_time()
        trained = train_policy(params, split, Path(scratch))
    policy, spent = trained.policy, {"cpu_seconds": time.process_time() - began, "steps": trained.record.steps}
    if log.measure == "error":
        return spent | _recorded(policy, split, seed)
    if log.measure == "official":
        rates = {task: multi_task_success(policy, task, 50, split.suite.horizon, seed) for task in policy.tasks}
        print({task: rate for task, rate in rates.items() if rate < 0.9})
        return spent | dict.fromkeys(("score", "success"), fmean(rates.values()))

    def actor(index: int) -> Act:
        target = policy.scaling.task_targets[index, None]
        return Actor(policy, policy.conditioning([index]), target, log.episodes, stops=True, seed=seed).act

    return spent | _simulated(log, split, seed, actor)
