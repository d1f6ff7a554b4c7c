"""`scratch` is the transfer baseline. It adapts nothing: dpdt/experiment/scratch.py trains on the evidence alone."""

from dpdt.adaptation.base import Adaptation, AdaptationSettings, Occasion
from dpdt.adaptation.evidence import Demonstrations
from dpdt.config.base import Count, Positive
from dpdt.errors import DpdtError
from dpdt.policy.policy import Policy


class ScratchSettings(AdaptationSettings):
    episodes: Count = 5
    minutes: Positive = 10


def _refuse(*_: Policy | Demonstrations | Occasion) -> Policy:
    raise DpdtError("scratch is a run's baseline, and does not adapt a policy; give the episodes to dpdt.train")


SCRATCH = Adaptation(_refuse, Demonstrations, ScratchSettings, wherever="match")
