"""`finetune` takes a few labelled episodes, recognises the task by its rewards, and clones the good actions."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch
from torch import nn

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.match import MatchSettings, matched_conditioning
from dpdt.adaptation.task_inference import blended, infer_task, noted
from dpdt.config.base import AnyCase, Count, Index, NonNegative, Number, Positive
from dpdt.data.windows import TaskWindows, returns_to_go
from dpdt.offline_rl.reward_matching import Blend
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.training.batches import Batch, TaskBatches
from dpdt.training.loop import train
from dpdt.training.phase import Phase
from dpdt.training.prompt_selection import best_fitting, cloning_error


class FinetuneSettings(MatchSettings):
    episodes: Count = 5
    start: Annotated[Literal["best", "shared"], AnyCase] = "best"
    steps: Count = 50
    windows: Count = 32
    lr: Positive = 1e-2
    lr_io: NonNegative = 0
    lr_weights: Positive = 1e-4
    adapter_rank: Index = 0
    target_return: Number | None = None
    use_rewards: bool = True
    tolerance: NonNegative = 0.2


def task_windows(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> TaskWindows:
    data = demonstrations.flat()
    if data.rewards is None:
        # As the actor does when it is given no reward: take the episodes to be on target.
        on_target = float(policy.target_return / policy.scaling.episode_steps)
        data = replace(data, columns={**data.columns, "rewards": np.full(len(data.actions), on_target, np.float32)})
    return TaskWindows(data, occasion.focus_steps)


def aimed(adapted: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    """Sets the target to the best demonstrated return, and widens the return token's range to cover the episodes."""
    to_go, target = returns_to_go(data := demonstrations.flat()), occasion.settings.target_return
    if to_go is not None and adapted.spec.returns:
        adapted.scaling.admit_returns(float(to_go.min()), float(to_go.max()))
        target = float(to_go[data.episode_starts].max()) if target is None else target
    return adapted if target is None else adapted.aim_at(target)


def tune(
    adapted: Policy, groups: list[tuple[Iterable[nn.Parameter], float]], data: TaskWindows, occasion: Occasion
) -> Policy:
    """Fine-tunes on the episodes. Returns the original policy if tuning raised the action error."""
    settings, began = occasion.settings, adapted.fork()

    drawn = TaskBatches.like(adapted, [data], tasks=1, windows=settings.windows)

    def batches(random: np.random.Generator) -> Batch:
        return replace(drawn(random), tasks=None)

    train(adapted, Phase("finetune", settings.steps, groups, batches), occasion.seed)
    before, after = (cloning_error(each, each.conditioning(), data, occasion.seed) for each in (began, adapted))
    if settings.use_rewards and before < after:
        return noted(began, notice="tuning fitted the episodes worse than its start did, which is kept")
    return adapted


def _starts(policy: Policy, demonstrations: Demonstrations, occasion: Occasion, blend: Blend) -> list[Conditioning]:
    starts = [policy.conditioner.shared()]
    if occasion.settings.start == "shared":
        return starts
    if policy.adapted is not None:
        starts.insert(0, policy.conditioning())
    if policy.conditioner.per_task and not policy.origin.is_retuned:
        states = demonstrations.states(policy.spec)
        starts.append(matched_conditioning(policy, states, occasion.candidates, occasion.settings.neighbours))
    return [*starts, blended(policy, blend)] if blend else starts


def _with_adapters(start: Conditioning, policy: Policy, occasion: Occasion) -> Conditioning:
    """Adds a low-rank adapter to each block, initialised so that it changes nothing."""
    spec, generator = policy.spec, torch.Generator().manual_seed(occasion.seed)
    adapters = torch.randn(1, spec.blocks, 2, occasion.settings.adapter_rank, spec.width, generator=generator)
    adapters[:, :, 1] = 0
    return Conditioning(**{"adapters": adapters.to(policy.device) / spec.width**0.5} | start.tensors())


def _finetune(*, weights: bool) -> Callable[[Policy, Demonstrations, Occasion], Policy]:
    def run(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
        inferred = infer_task(policy, demonstrations, occasion)
        if inferred.policy:
            return inferred.policy
        data = task_windows(policy, inferred.best, occasion)
        starts = _starts(policy, inferred.best, occasion, inferred.blend)
        policy = inferred.noted(aimed(policy.fork(), inferred.best, occasion))
        start = starts[best_fitting(policy, starts, data, occasion.seed) if len(starts) > 1 else 0]
        settings = occasion.settings
        adapted = policy.fork(_with_adapters(start, policy, occasion) if settings.adapter_rank else start)
        others = settings.lr_weights if weights else 0
        groups: list = [
            (adapted.adapted_parameters(), settings.lr),
            (adapted.backbone.parameters(), others),
            (adapted.io_parameters(), settings.lr_io or others),
        ]
        return tune(adapted, [(parameters, rate) for parameters, rate in groups if rate], data, occasion)

    return run


FINETUNE = Adaptation(_finetune(weights=False), Demonstrations, FinetuneSettings)
FINETUNE_EVERYTHING = replace(FINETUNE, run=_finetune(weights=True))
