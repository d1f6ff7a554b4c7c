"""Infers from a new task's outcomes and rewards which task it is, and whether its actions are worth cloning."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from dpdt.adaptation.base import Occasion
from dpdt.adaptation.evidence import Demonstrations
from dpdt.data.episodes import Trajectories
from dpdt.offline_rl.ranking import in_words, rank, return_scale, why_no_model, worth_cloning
from dpdt.offline_rl.reward_matching import Blend, RewardMatcher
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.origin import Adapted
from dpdt.policy.policy import Policy
from dpdt.policy.world_models import LearnedReward

# A new blend replaces the one that an agent already has only if its error is lower by this much.
CLEARLY_BETTER = 0.01


def noted(fork: Policy, **found: Any) -> Policy:
    """Adds fields to the record of the adaptation in progress, and returns `fork`. The record is named at the end."""
    record = fork.origin.adaptation
    fork.origin = replace(
        fork.origin, adaptation=replace(record if record and not record.name else Adapted(""), **found)
    )
    return fork


def blended(policy: Policy, blend: Blend) -> Conditioning:
    return policy.conditioning(list(blend)).blend(torch.tensor([list(blend.values())]))


@dataclass(frozen=True)
class Inference:
    # The episodes to clone.
    best: Demonstrations
    blend: Blend = field(default_factory=dict)
    notice: str = ""
    # The finished policy, set only where cloning would do harm.
    policy: Policy | None = None

    def noted(self, fork: Policy) -> Policy:
        return noted(fork, blend={fork.tasks[task]: weight for task, weight in self.blend.items()}, notice=self.notice)


def _mean(values: torch.Tensor, blend: Blend) -> float:
    return sum(weight * float(values[task]) for task, weight in blend.items())


def _why_not_clone(
    policy: Policy, model: LearnedReward, best: Trajectories, blend: Blend, tolerance: float
) -> str | None:
    # Returns are compared per step, since the episodes may be of another length than training's.
    steps, assumed = len(best.actions) / len(best), float(model.units.scaling.episode_steps)
    expected = _mean(model.task_returns, blend) * steps / assumed
    if best.columns["rewards"].sum() / len(best) < expected - tolerance * return_scale(best) / 2:
        return "the episodes earn less than training tasks like theirs do"
    if (planner := policy.planner) and planner.is_followed:
        return "the policy was improved in learned dynamics, and a few episodes of another gait would disturb it"
    return None


@torch.no_grad()
def infer_task(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Inference:
    settings, data, model = occasion.settings, demonstrations.flat(), policy.reward_model
    if not settings.use_rewards:
        return Inference(demonstrations)
    ranking = rank(data, settings.tolerance)
    best = worth_cloning(data, ranking)
    # A policy that never saw a reward has no use for one.
    is_plain = model is None and ranking.by == "nothing" and not ranking.outcomes_unknown
    chosen = Inference(Demonstrations(list(best)), notice="" if is_plain else "; ".join(in_words([data], [ranking])))
    if model is None or why_no_model([data]) or not policy.conditioner.per_task or settings.start == "shared":
        return chosen
    matcher = RewardMatcher(model, data)
    if (blend := matcher.best(occasion.candidates)) is None:
        return replace(chosen, notice="its rewards are like no training task's, so its best episodes are cloned")
    # Actions that are known to succeed are always cloned.
    cause = _why_not_clone(policy, model, best, blend, settings.tolerance) if ranking.by == "return" else None
    if cause is None:
        return replace(chosen, blend=blend)
    earlier = policy.origin.adaptation.blend if policy.origin.adaptation else {}
    held = {policy.tasks.index(task): weight for task, weight in earlier.items()}
    if held and matcher.error(held) <= matcher.error(blend) + CLEARLY_BETTER:
        blend, adapted = held, policy.fork()
    else:
        adapted = policy.fork(blended(policy, blend)).aim_at(_mean(policy.scaling.task_targets, blend))
    if settings.target_return is not None:
        adapted.aim_at(settings.target_return)
    notice = f"{cause}, so its actions are not cloned: it takes the prompts of the training tasks with like rewards"
    chosen = replace(chosen, blend=blend, notice=notice)
    return replace(chosen, policy=chosen.noted(adapted))
