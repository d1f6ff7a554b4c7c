"""Phases combine these loss terms."""

from contextlib import nullcontext

import torch
from torch import Tensor

from dpdt.errors import DpdtError
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.heads.base import Targets
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import Demonstrated, demonstration_rows
from dpdt.training.batches import Batch


def conditioning_of(policy: Policy, batch: Batch) -> Conditioning:
    if batch.tasks is None:
        return policy.conditioning()
    if batch.demonstrations is not None and isinstance(policy.conditioner, Demonstrated):
        return policy.conditioner.encode(demonstration_rows(policy.scaling, batch.demonstrations))
    return policy.conditioner(batch.tasks)


def action_loss(policy: Policy, batch: Batch, conditioning: Conditioning | None = None) -> Tensor:
    """Returns the behaviour cloning loss: the head's loss at each step, averaged with the steps' weights."""
    windows = batch.windows
    targets = Targets(policy.targets(windows), windows, batch.generator, batch.share, batch.noise_source)
    features, weights = policy.features(windows, conditioning or conditioning_of(policy, batch)), windows["weights"]
    with policy.hardware.autocast() if policy.head.autocasts else nullcontext():
        losses = policy.head.loss(features, targets)
    if losses.shape != weights.shape:
        raise DpdtError(
            f"a head's loss must have one number a step, of shape {tuple(weights.shape)}, not {tuple(losses.shape)}"
        )
    return (losses * weights).mean()


def distillation_loss(policy: Policy, _: Batch, teachers: Tensor, weight: float = 1) -> Tensor:
    """Returns `||teacher_k - prompt_k||^2` as a mean over tasks and elements, so that lambda suits any size."""
    prompts = policy.conditioner(torch.arange(len(teachers), device=teachers.device)).prefix
    return weight * (teachers - prompts).square().mean()


def alignment_loss(test: Tensor, train: Tensor) -> Tensor:
    """Returns `1/L * sum over blocks of |mean_test - mean_train|_1 + |var_test - var_train|_1`, from (L, 2, width)."""
    return (test - train).abs().sum() / len(test)


# These run the same operations at every step, and never wait for the device, so a CUDA graph can replay them.
REPLAYABLE = (action_loss, distillation_loss)
