"""One learner on one log: its CPU time from episodes to a policy, and a row for each episode that scores it."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dpdt.api.training import checked, open_split, train_policy
from dpdt.data.episodes import Episode
from dpdt.data.reading import Store
from dpdt.data.robot import pose_matrix
from dpdt.envs.simulators import Simulators, UntilSuccess
from dpdt.evaluation.measures import Case, action_error, held_chunks, own_prompt, predicted_chunks
from dpdt.evaluation.rows import OFFICIAL_MT, Row
from dpdt.experiment.official import multi_task_success
from dpdt.experiment.split import Split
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
# Of a replay: the share of the way to each command that a step covers, its length in recordings, and its starts.
LAG, EXTRA_TIME, STARTS = 0.3, 1.5, 8


def _simulated(log: Log, split: Split, seed: int, actors: Callable[[int], Act]) -> Iterator[Row]:
    by_return = log.measure == "return"
    with (Simulators if by_return else UntilSuccess)(split.suite, 1) as envs:
        for index, task in enumerate(split.training_tasks):
            starts = [(task, seed_for("evaluation", seed, task, number)) for number in range(log.episodes)]
            for number, each in enumerate(roll_out(envs, starts, actors(index))):
                success = None if each.success is None else float(each.success)
                earned = each.total_reward if by_return else None
                yield {"task": task, "episode": number, "return": earned, "success": success}


def _motion(case: Case, episode: Episode, poses: np.ndarray, seed: int) -> float:
    """The share of the joints' recorded ranges that the policy passes through, on an arm that lags its commands."""
    actor = Actor(case.policy, case.conditioning, case.target_return[None], 1, seed=seed, stops=True)
    recorded, (state_dims, action_dims) = episode.observations @ poses, poses.nonzero()
    path = [recorded[0]]
    for step in range(round(EXTRA_TIME * len(episode))):
        state = episode.observations[min(step, len(episode) - 1)].copy()
        state[state_dims] = path[-1][action_dims]
        path.append(path[-1] + LAG * np.nan_to_num(actor.act(state)[0] - path[-1]) * poses.sum(0))
    overlap = np.minimum(np.max(path, 0), recorded.max(0)) - np.maximum(np.min(path, 0), recorded.min(0))
    return float(overlap.clip(min=0).sum() / np.ptp(recorded, axis=0).sum())


def _recorded(policy: Policy, split: Split, seed: int) -> Iterator[Row]:
    """Held-out error, beside that of holding the pose; and how smoothly and how far the policy moves."""
    (task,) = split.training_tasks
    case, used, held_out = own_prompt(policy, task), split.usable(task), split.held_out(task)
    poses = pose_matrix(policy.spec.actions, policy.spec.observation_dim)
    motion = [_motion(case, each, poses, seed) for each in [*held_out, *used][:STARTS]]
    for number, each in enumerate(held_out):
        actor = Actor(policy, case.conditioning, case.target_return[None], 1, seed=seed)
        changes = np.linalg.norm(np.diff([actor.act(state)[0] for state in each.observations], axis=0), axis=1)
        plans = np.arange(1, len(each)) % policy.spec.execute == 0
        yield {
            "task": task,
            "episode": number,
            "action_error": action_error(predicted_chunks(case, each), each),
            "holding_error": action_error(held_chunks(policy.spec.chunk, poses, each), each),
            "replanning_step": float(changes[plans].mean() / changes[~plans].mean()) if not plans.all() else 1.0,
            "freezes": sum(share < FROZEN for share in motion),
        }


def _scored(log: Log, policy: Policy, split: Split, seed: int) -> Iterator[Row]:
    def actor(index: int) -> Act:
        target = policy.scaling.task_targets[index, None]
        return Actor(policy, policy.conditioning([index]), target, log.episodes, stops=True, seed=seed).act

    if log.measure == "action_error":
        yield from _recorded(policy, split, seed)
    elif log.is_official:
        for task in policy.tasks:
            success = multi_task_success(policy, task, 50, split.suite.horizon, seed)
            yield {"task": task, "episode": 0, "adaptation": OFFICIAL_MT, "success": success}
    else:
        yield from _simulated(log, split, seed, actor)


def _data_return(split: Split) -> float | None:
    tasks = [split.usable(task) for task in split.training_tasks]
    return None if tasks[0].rewards is None else fmean(task.rewards.sum() / len(task) for task in tasks)


def run(log: Log, store: Store, learner: str, seed: int, seconds: float | None, **settings: Any) -> list[Row]:
    """`seconds` are a peer's; ours take their own time."""
    torch.manual_seed(seed)
    held_out = {"data.held_out": 0.25} if log.measure == "action_error" else {}
    params = checked(log.env | held_out | OURS.get(learner, {}) | settings, seed)
    with tempfile.TemporaryDirectory() as scratch:
        split = open_split(params, store, Path(scratch))
        if learner in PEERS:
            # Only we play recordings faster.
            split.pace = 1
            actors = PEERS[learner]([split.usable(task) for task in split.training_tasks], seconds)
            spent, rows = {"cpu_seconds": seconds}, _simulated(log, split, seed, actors)
        else:
            began = time.process_time()
            trained = train_policy(params, split, Path(scratch))
            spent = {"cpu_seconds": time.process_time() - began, "training_steps": trained.record.steps}
            spent["learner"] = trained.policy.origin.params["learner"]
            rows = _scored(log, trained.policy, split, seed)
        shared = {"method": learner, "adaptation": "own_prompt", "split": "seen", "seed": seed}
        shared |= spent | {"data_return": _data_return(split)}
        return [shared | row for row in rows]
