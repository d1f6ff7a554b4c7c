"""`none` does not adapt: the policy acts with the shared prompt."""

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.policy.policy import Policy


def unadapted(policy: Policy, _: None, occasion: Occasion) -> Policy:
    shared = policy.fork(policy.conditioner.shared())
    shared.aim = None
    return shared


NONE = Adaptation(unadapted, None)
