"""The paper's test-time adaptation tunes the shared prompt until new states' features match those of training."""

from typing import Annotated, Literal

from dpdt.adaptation.base import Adaptation, AdaptationSettings, Occasion
from dpdt.adaptation.evidence import States
from dpdt.config.base import AnyCase, Count, Positive
from dpdt.policy.policy import Policy
from dpdt.training.batches import Batch
from dpdt.training.features import feature_statistics, pooled, state_windows, training_statistics
from dpdt.training.loop import train
from dpdt.training.losses import alignment_loss
from dpdt.training.phase import Phase


class AlignSettings(AdaptationSettings):
    states: Annotated[Literal["stored", "rollouts"], AnyCase] = "stored"
    steps: Count = 5
    lr: Positive = 1e-4


def align(policy: Policy, states: States, occasion: Occasion) -> Policy:
    adapted = policy.fork()
    target = pooled(training_statistics(policy))
    batch = Batch(state_windows(policy.spec, states.observations, states.episode_ends))
    phase = Phase(
        "align",
        occasion.settings.steps,
        [(adapted.adapted_parameters(), occasion.settings.lr)],
        lambda _: batch,
        {"alignment": lambda p, b: alignment_loss(feature_statistics(p, b.windows, p.conditioning()), target)},
    )
    train(adapted, phase, occasion.seed)
    return adapted


ALIGN = Adaptation(align, States, AlignSettings)
