"""The paper's few-shot setting: lower the action error on a few labelled episodes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from torch import nn

from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.match import MatchSettings, matched_conditioning
from dpdt.adaptation.seam import Adaptation, Occasion
from dpdt.data.windows import TaskWindows, draw_windows, returns_to_go
from dpdt.model.policy import Policy
from dpdt.settings import AnyCase, Count, Number, Positive
from dpdt.training.batches import Batch
from dpdt.training.choosing import best_fitting
from dpdt.training.loop import train
from dpdt.training.phase import Phase


class FinetuneSettings(MatchSettings):
    episodes: Count = 5
    start: Annotated[Literal["best", "shared"], AnyCase] = "best"
    steps: Count = 50
    windows: Count = 32
    lr: Positive = 1e-2
    lr_weights: Positive = 1e-4
    target_return: Number | None = None


def task_windows(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> TaskWindows:
    data = demonstrations.flat()
    if data.rewards is None:
        # As the actor does when it is given no reward: take the episodes to be on target.
        on_target = float(policy.target_return / policy.scaling.episode_steps)
        data = replace(data, columns={**data.columns, "rewards": np.full(len(data.actions), on_target, np.float32)})
    return TaskWindows(data, occasion.focus_steps)


def aimed(adapted: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    """At the best return that it is shown, with a return token that tells the episodes apart."""
    to_go, target = returns_to_go(data := demonstrations.flat()), occasion.settings.target_return
    if to_go is not None and adapted.spec.returns:
        adapted.scaling.admit_returns(float(to_go.min()), float(to_go.max()))
        target = float(to_go[data.episode_starts].max()) if target is None else target
    return adapted if target is None else adapted.aim_at(target)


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
        starts = [policy.conditioner.shared()]
        if occasion.settings.start == "best" and policy.adapted is not None:
            starts.insert(0, policy.conditioning())
        if occasion.settings.start == "best" and policy.conditioner.per_task:
            states = demonstrations.states(policy.spec)
            starts.append(matched_conditioning(policy, states, occasion.candidates, occasion.settings.neighbours))
        policy = aimed(policy.fork(), demonstrations, occasion)
        adapted = policy.fork(starts[best_fitting(policy, starts, data, occasion.seed) if len(starts) > 1 else 0])
        groups: list = [(adapted.adapted_parameters(), occasion.settings.lr)]
        if weights:
            groups.append(([*adapted.io_parameters(), *adapted.backbone.parameters()], occasion.settings.lr_weights))
        return tune(adapted, groups, data, occasion)

    return run


FINETUNE = Adaptation(_finetune(weights=False), Demonstrations, FinetuneSettings)
FINETUNE_EVERYTHING = replace(FINETUNE, run=_finetune(weights=True))
