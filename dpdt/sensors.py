"""What a policy senses besides the state, and so needs of a simulator."""

from copy import deepcopy

from dpdt.envs.sensing import Senses
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.policy import Policy


def cameras_of(policy: Policy) -> list[str]:
    return list(eyes.cameras) if (eyes := policy.helper(ImageEncoder)) else []


def senses_of(policy: Policy) -> Senses:
    spec, eyes = policy.spec, policy.helper(ImageEncoder)
    if eyes is None:
        return Senses(list(spec.sensors))
    # Simulators may run in other processes, on the CPU.
    return Senses(list(spec.sensors), eyes.columns, deepcopy(eyes).cpu().look, spec.context, spec.execute)
