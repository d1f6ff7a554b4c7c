"""Adaptations for the methods whose conditioning is read from a demonstration."""

from dataclasses import replace

import torch

from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.finetune import FINETUNE, best_fitting, task_windows, tune
from dpdt.adaptation.seam import Adaptation, Occasion
from dpdt.data.windows import TaskWindows, draw_windows
from dpdt.model.conditioning import Conditioning
from dpdt.model.policy import Policy
from dpdt.prompts.demonstrated import Demonstrated, demonstration_rows
from dpdt.seeding import generator_for

PIECES_TO_TRY = 4


@torch.no_grad()
def telling_piece(policy: Policy, data: TaskWindows, seed: int) -> torch.Tensor:
    """Of a few pieces of the episodes, the one that best explains the rest: (1, steps, fields).

    A piece drawn blindly may show only standing still, which would make a straw man of the method.
    """
    conditioner = policy.conditioner
    assert isinstance(conditioner, Demonstrated)
    windows = draw_windows([data], generator_for("pieces", seed), PIECES_TO_TRY, conditioner.steps)
    pieces = demonstration_rows(policy.scaling, windows.to(policy.device)).split(1)
    options = [conditioner.encode(piece) for piece in pieces]
    best = best_fitting(policy, options, data, seed)
    return next(piece for piece, option in zip(pieces, options, strict=True) if option is best)


def _demonstrated(policy: Policy, data: TaskWindows, seed: int) -> Conditioning:
    assert isinstance(policy.conditioner, Demonstrated)
    return policy.conditioner.encode(telling_piece(policy, data, seed))


def borrow(policy: Policy, _: None, occasion: Occasion) -> Policy:
    """Zero-shot: the demonstration of a training task drawn at random."""
    task = generator_for("borrow", occasion.seed).choice(occasion.candidates or [0])
    return policy.fork(policy.conditioning([int(task)]))


def demonstrate(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    return policy.fork(_demonstrated(policy, task_windows(policy, demonstrations, occasion), occasion.seed))


def demonstrate_and_tune(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    data = task_windows(policy, demonstrations, occasion)
    adapted = policy.fork(_demonstrated(policy, data, occasion.seed))
    return tune(adapted, [(adapted.adapted_parameters(), occasion.settings.lr)], data, occasion)


BORROW = Adaptation(borrow, None)
DEMONSTRATE = replace(FINETUNE, run=demonstrate)
DEMONSTRATE_AND_TUNE = replace(FINETUNE, run=demonstrate_and_tune)
