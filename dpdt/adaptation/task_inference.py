"""What the rewards of a new task's episodes say: which task it is, and whether their actions are worth cloning."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from dpdt.adaptation.base import Occasion
from dpdt.adaptation.evidence import Demonstrations
from dpdt.offline_rl.ranking import best_episodes, return_scale, why_unusable
from dpdt.offline_rl.reward_matching import Blend, RewardMatcher
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.origin import Adapted
from dpdt.policy.policy import Policy
from dpdt.policy.world_models import LearnedReward, ModelBasedPolicy

# A new blend replaces the one that an agent already has only if its error is lower by this much.
CLEARLY_BETTER = 0.01


def noted(fork: Policy, **found: Any) -> Policy:
    """Adds to the record that this adaptation has begun, which has no name until it ends."""
    record = fork.origin.adaptation
    fork.origin = replace(
        fork.origin, adaptation=replace(record if record and not record.name else Adapted(""), **found)
    )
    return fork


def blended(policy: Policy, blend: Blend) -> Conditioning:
    return policy.conditioning(list(blend)).blend(torch.tensor([list(blend.values())]))


@dataclass(frozen=True)
class Verdict:
    # The episodes to clone.
    best: Demonstrations
    blend: Blend = field(default_factory=dict)
    notice: str = ""
    # The result, where cloning would do harm.
    policy: Policy | None = None

    def noted(self, fork: Policy) -> Policy:
        return noted(fork, blend={fork.tasks[task]: weight for task, weight in self.blend.items()}, notice=self.notice)


def _mean(values: torch.Tensor, blend: Blend) -> float:
    return sum(weight * float(values[task]) for task, weight in blend.items())


@torch.no_grad()
def judged(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Verdict:
    settings, data, model = occasion.settings, demonstrations.flat(), policy.helper(LearnedReward)
    if not settings.use_rewards:
        return Verdict(demonstrations)
    if cause := why_unusable([data]):
        # A policy that never saw a reward has no use for one.
        return Verdict(demonstrations, notice=f"{cause}, so every episode is cloned" if model else "")
    best = best_episodes(data, settings.tolerance)
    verdict = Verdict(Demonstrations(list(best)))
    if model is None or not policy.conditioner.per_task or settings.start == "shared":
        return verdict
    recogniser = RewardMatcher(model, data)
    if (blend := recogniser.best(occasion.candidates)) is None:
        return replace(verdict, notice="its rewards are like no training task's, so its best episodes are cloned")

    assert best.returns is not None
    # Step for step, since the episodes may be cut shorter than training's.
    share = min(1.0, len(best.actions) / len(best) / float(model.units.scaling.episode_steps))
    expected = _mean(model.task_returns, blend) * (1 if best.terminated.any() else share)
    is_poor = best.returns.mean() < expected - settings.tolerance * return_scale(best) / 2
    # A policy from imagination has its own gait, which a few episodes of another would only disturb.
    if not is_poor and not ((coach := policy.helper(ModelBasedPolicy)) and coach.is_followed):
        return replace(verdict, blend=blend)

    earlier = policy.origin.adaptation.blend if policy.origin.adaptation else {}
    held = {policy.tasks.index(task): weight for task, weight in earlier.items()}
    if held and recogniser.error(held) <= recogniser.error(blend) + CLEARLY_BETTER:
        blend, adapted = held, policy.fork()
    else:
        adapted = policy.fork(blended(policy, blend)).aim_at(_mean(policy.scaling.task_targets, blend))
    if settings.target_return is not None:
        adapted.aim_at(settings.target_return)
    verdict = replace(verdict, blend=blend)
    return replace(verdict, policy=verdict.noted(adapted))
