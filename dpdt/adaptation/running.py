"""Runs an adaptation, checks what it gives, and records what it saw."""

from dataclasses import replace

import numpy as np

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations, Evidence
from dpdt.adaptation.gathering import in_words
from dpdt.errors import DpdtError
from dpdt.policy.actor import Actor
from dpdt.policy.origin import Adapted
from dpdt.policy.policy import Policy


def _check_acts(name: str, policy: Policy) -> None:
    actor = Actor(policy, policy.conditioning(), policy.target_return[None], 1)
    try:
        actor.act(policy.scaling.observation_mean.cpu().numpy())
    except DpdtError as error:
        raise DpdtError(f"{name} gave a policy whose actions are not finite; lower its learning rate") from error


def run_adaptation(name: str, adaptation: Adaptation, policy: Policy, evidence: Evidence, occasion: Occasion) -> Policy:
    adapted = adaptation.run(policy, evidence, occasion)
    if adapted is policy:
        adapted = policy.fork()
    _check_acts(name, adapted)
    clipped = 0
    if isinstance(evidence, Demonstrations):
        clipped = adapted.scaling.clipped(np.concatenate([episode.actions for episode in evidence.episodes]))
    saw, settings = in_words(adaptation, occasion.settings, evidence), occasion.settings.model_dump(mode="json")
    # An adaptation may have left a record of what it found; one that it merely inherited is dropped.
    own = adapted.origin.adaptation if adapted.origin.adaptation != policy.origin.adaptation else None
    record = replace(own or Adapted(), name=name, saw=saw, clipped=clipped, settings=settings)
    adapted.origin = replace(policy.origin, adaptation=record)
    return adapted


def clipping_notice(count: int) -> str:
    return (
        f"{count:,} demonstrated action values lie past the policy's bounds, and were clipped; "
        "to reach them, train with wider action_low and action_high"
    )
