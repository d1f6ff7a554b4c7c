"""The paper's few-shot setting: lower the action error on a few labelled episodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch
from torch import nn

from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.match import MatchSettings, matched_conditioning
from dpdt.adaptation.seam import Adaptation, AdaptationSettings, Occasion
from dpdt.data.windows import TaskWindows, draw_windows
from dpdt.model.conditioning import Conditioning
from dpdt.model.policy import Policy
from dpdt.seeding import generator_for
from dpdt.settings import AnyCase, Count, Positive
from dpdt.training.batches import Batch
from dpdt.training.loop import train
from dpdt.training.losses import action_loss
from dpdt.training.phase import Phase

WINDOWS_TO_COMPARE = 128


class FinetuneSettings(AdaptationSettings):
    episodes: Count = 5
    start: Annotated[Literal["best", "shared"], AnyCase] = "best"
    steps: Count = 50
    windows: Count = 32
    lr: Positive = 1e-2
    lr_weights: Positive = 1e-4


def task_windows(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> TaskWindows:
    data = demonstrations.flat()
    if data.rewards is None:
        # As the actor does when it is given no reward: take the episodes to be on target.
        on_target = float(policy.scaling.target_return / policy.scaling.episode_steps)
        data = replace(data, rewards=np.full(len(data.actions), on_target, dtype=np.float32))
    return TaskWindows(data, occasion.focus_steps)


@torch.no_grad()
def best_fitting(policy: Policy, options: Sequence[Conditioning], data: TaskWindows, seed: int) -> Conditioning:
    """The option with the least action error on `data`."""
    windows = draw_windows([data], generator_for("compare", seed), WINDOWS_TO_COMPARE, policy.spec.context)
    batch = Batch(windows).to(policy.device)
    return min(options, key=lambda option: float(action_loss(policy.fork(option), batch)))


def tune(
    adapted: Policy, groups: list[tuple[Iterable[nn.Parameter], float]], data: TaskWindows, occasion: Occasion
) -> Policy:
    settings = occasion.settings

    def batches(random: np.random.Generator) -> Batch:
        return Batch(draw_windows([data], random, settings.windows, adapted.spec.context))

    train(adapted, Phase("finetune", settings.steps, groups, batches), occasion.seed)
    return adapted


def _finetune(*, weights: bool) -> Callable[[Policy, Demonstrations, Occasion], Policy]:
    def run(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
        data = task_windows(policy, demonstrations, occasion)
        start = policy.conditioner.shared()
        if occasion.settings.start == "best" and policy.conditioner.per_task:
            neighbours = MatchSettings().neighbours
            matched = matched_conditioning(policy, demonstrations.states(), occasion.candidates, neighbours)
            start = best_fitting(policy, [start, matched], data, occasion.seed)
        adapted = policy.fork(start)
        groups: list = [(adapted.adapted_parameters(), occasion.settings.lr)]
        if weights:
            groups.append(([*adapted.io_parameters(), *adapted.backbone.parameters()], occasion.settings.lr_weights))
        return tune(adapted, groups, data, occasion)

    return run


FINETUNE = Adaptation(_finetune(weights=False), Demonstrations, FinetuneSettings)
FINETUNE_EVERYTHING = replace(FINETUNE, run=_finetune(weights=True))
