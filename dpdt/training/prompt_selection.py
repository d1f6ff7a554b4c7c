"""Chooses among conditionings by how well each predicts the actions of some episodes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dpdt.data.windows import TaskWindows, draw_windows
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.heads.base import Targets
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import Demonstrated, demonstration_rows
from dpdt.seeding import generator_for

WINDOWS_TO_COMPARE = 128
PIECES_TO_TRY = 4


@torch.no_grad()
def cloning_error(policy: Policy, conditioning: Conditioning, data: TaskWindows, seed: int) -> float:
    """Returns the behaviour cloning loss. For one seed, every policy meets the same windows and the same noise."""
    windows = policy.draw([data], generator_for("compare", seed), WINDOWS_TO_COMPARE)
    targets = Targets(policy.targets(windows), windows, torch.Generator().manual_seed(seed))
    return float((policy.head.loss(policy.features(windows, conditioning), targets) * windows["weights"]).mean())


def best_fitting(policy: Policy, options: Sequence[Conditioning], data: TaskWindows, seed: int) -> int:
    return min(range(len(options)), key=lambda index: cloning_error(policy, options[index], data, seed))


@torch.no_grad()
def telling_piece(policy: Policy, conditioner: Demonstrated, data: TaskWindows, seed: int) -> Tensor:
    """Draws a few segments of the episodes, and returns the one that best explains the rest, (1, steps, fields).

    A single random segment may show only standing still, which would be unfair to the method.
    """
    windows = draw_windows([data], generator_for("pieces", seed), PIECES_TO_TRY, conditioner.steps)
    pieces = demonstration_rows(policy.scaling, windows.to(policy.device)).split(1)
    return pieces[best_fitting(policy, [conditioner.encode(piece) for piece in pieces], data, seed)]
