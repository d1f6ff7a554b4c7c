"""In a warm start, a new policy takes the weights of an earlier one, with tasks matched by name."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from dpdt.data.held_out import short_digest
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.files import json_digest
from dpdt.policy.encoders.keypoints import KeypointEncoder
from dpdt.policy.policy import Policy
from dpdt.training.checkpoint import load_checkpoint, tensor_bytes
from dpdt.training.prompt_selection import best_fitting

if TYPE_CHECKING:
    from dpdt.experiment.split import Split

# These describe the new data, or are measured again after training.
FRESH = (
    "scaling.action_low", "scaling.action_high", "scaling.task_targets", "scaling.episode_steps",
    "task_features", "episode_noise", "conditioner.examples",
)  # fmt: skip
# These change how a policy acts, and none of its tensors.
FREE = ("execute", "blend", "fade")


class UnfitStartError(DpdtError):
    """Says why a checkpoint cannot be a warm start. The message continues a sentence that begins with its name."""


def open_start(path: Path, split: "Split", backbone: str | None = None, method: str | None = None) -> Policy:
    """Loads the checkpoint to start from. Refuses one that is unfit, or that saw this run's evaluation data."""
    try:
        start = load_checkpoint(path, backbone)
    except DpdtError as error:
        raise UnfitStartError(f"does not load ({error})") from error
    origin, store = start.origin, split.store
    if method not in (None, origin.method):
        raise UnfitStartError(f"is a checkpoint of {origin.method}")
    if not start.spec.embeds:
        raise UnfitStartError("acts by a task code or a demonstration, and no longer holds the trained network")
    if (origin.observation_names, origin.action_names) != (tuple(store.observation_names), tuple(store.action_names)):
        raise UnfitStartError("was trained on other dimensions than the data has, or in another order")
    if leaked := [task for task in split.suite.unseen if task in start.tasks]:
        raise UnfitStartError(f"was trained on {leaked[0]}, which this run calls unseen")
    held = {short_digest(episode) for task in split.stored_as for episode in split.held_out(task)}
    if held and (origin.trained_on is None or held.intersection(origin.trained_on)):
        raise UnfitStartError("may have been trained on episodes that this run holds out")
    return start


def is_same_encoder(start: Policy, encoder: KeypointEncoder) -> bool:
    """Returns whether `start` has this very encoder. Another's features have the same size but other meanings."""
    own = start.image_encoder
    return own is not None and tensor_bytes(own.state_dict()) == tensor_bytes(encoder.state_dict())


def _check_alike(policy: Policy, start: Policy) -> None:
    if policy.spec.actions != start.spec.actions:
        raise UnfitStartError("has actions of other kinds or levels than this run")
    ours, theirs = asdict(policy.spec), asdict(start.spec)
    for name in ours:
        if name not in FREE and json_digest(ours[name]) != json_digest(theirs[name]):
            raise UnfitStartError(f"has {name} {theirs[name]}, where this run has {ours[name]}")
    if policy.scaling.ignored_dims != start.scaling.ignored_dims:
        raise UnfitStartError("has other ignored_dims than this run")
    conditioner = policy.conditioner
    if type(conditioner) is not type(start.conditioner):
        raise UnfitStartError("has another kind of prompt than this run")
    if conditioner.per_task and conditioner.by_task is None and policy.tasks != start.tasks:
        raise UnfitStartError(f"has other tasks, and {type(conditioner).__name__} declares no by_task")


@torch.no_grad()
def take_over(policy: Policy, start: Policy, data: Sequence[TaskWindows], seed: int) -> None:
    """Copies the start's weights. A new task takes the prompt of the earlier task that best explains its actions."""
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
            raise UnfitStartError(f"has no {name} of the shape {list(value.shape)}")
        value.copy_(earlier[name])
    policy.scaling.admit_returns(*reached)
    policy.pretrained = start.pretrained
