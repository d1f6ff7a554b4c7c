"""An adaptation: a trained policy and permitted evidence in, an independent policy out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dpdt.adaptation.evidence import Demonstrations, States, Trials
from dpdt.model.policy import Policy
from dpdt.settings import Count, Settings


class AdaptationSettings(Settings):
    # How many episodes of evidence the adaptation is given.
    episodes: Count = 1


@dataclass(frozen=True)
class Occasion:
    """All that an adaptation is told besides its evidence. It does not say which task this is."""

    settings: Any
    seed: int
    # The training tasks whose conditioning may be used; a task's own is withheld.
    candidates: Sequence[int]
    focus_steps: int | None = None


@dataclass(frozen=True)
class Adaptation:
    """`run` must leave the policy that it is given unchanged: it works on `policy.fork()`."""

    run: Callable[[Policy, Any, Occasion], Policy]
    evidence: type[States] | type[Demonstrations] | type[Trials] | None
    settings: type[AdaptationSettings] = AdaptationSettings
