"""A warm start: a new policy takes what an earlier one learned, with tasks matched by name."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.files import json_digest
from dpdt.policy.policy import Policy
from dpdt.training.prompt_selection import best_fitting

# These describe the new data, or are measured again after training.
FRESH = ("scaling.task_targets", "scaling.episode_steps", "task_features", "episode_noise", "conditioner.examples")
# These change how a policy acts, and none of its tensors.
FREE = ("execute", "blend")
REMEDY = "set params as they were, or train from nothing"


def _check_alike(policy: Policy, start: Policy) -> None:
    ours, theirs = asdict(policy.spec), asdict(start.spec)
    for name in ours:
        if name not in FREE and json_digest(ours[name]) != json_digest(theirs[name]):
            raise DpdtError(f"train.start has {name} {theirs[name]}, but this run has {ours[name]}; {REMEDY}")
    conditioner = policy.conditioner
    if type(conditioner) is not type(start.conditioner):
        raise DpdtError(f"train.start has another kind of prompt than this run; {REMEDY}")
    if conditioner.per_task and conditioner.by_task is None and policy.tasks != start.tasks:
        raise DpdtError(f"{type(conditioner).__name__} declares no by_task, so train.start must have the same tasks")


@torch.no_grad()
def take_over(policy: Policy, start: Policy, data: Sequence[TaskWindows], seed: int) -> None:
    """A new task begins with the prompt of the earlier task that best explains its actions."""
    _check_alike(policy, start)
    options = [start.conditioning([index]) for index in range(len(start.tasks))] if policy.conditioner.by_task else []
    rows = [
        start.tasks.index(task) if task in start.tasks else best_fitting(start, options, own, seed) if options else 0
        for task, own in zip(policy.tasks, data, strict=True)
    ]
    earlier, reached = start.state_dict(), policy.scaling.return_range.tolist()
    for name in policy.conditioner.by_task or ():
        earlier[f"conditioner.{name}"] = earlier[f"conditioner.{name}"][rows]
    for name, value in policy.state_dict().items():
        if name in FRESH:
            continue
        if name not in earlier or earlier[name].shape != value.shape:
            raise DpdtError(f"train.start has no {name} of the shape {list(value.shape)}; {REMEDY}")
        value.copy_(earlier[name])
    policy.scaling.admit_returns(*reached)
    policy.pretrained = start.pretrained
