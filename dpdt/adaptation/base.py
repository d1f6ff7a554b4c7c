"""An adaptation: a trained policy and permitted evidence in, an independent policy out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dpdt.adaptation.evidence import Demonstrations, Sentence, States, Trials
from dpdt.config.base import Count, Settings
from dpdt.policy.policy import Policy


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
    evidence: type[States] | type[Demonstrations] | type[Trials] | type[Sentence] | None
    settings: type[AdaptationSettings] = AdaptationSettings
    # Whether all that it does is choose among, or blend, the training tasks' conditionings.
    only_chooses: bool = False
    # The settings, if it has them, under which its states come from the policy's own episodes.
    plays_when: Mapping[str, Any] = field(default_factory=lambda: {"states": "rollouts"})
    # It serves only the methods that have this other adaptation.
    wherever: str | None = None

    @property
    def counts_episodes(self) -> bool:
        return self.evidence not in (None, Sentence)

    def plays(self, settings: AdaptationSettings) -> bool:
        """Whether it needs a simulator."""
        chosen = self.playing_settings()
        return self.evidence is Trials or (bool(chosen) and all(dict(settings)[key] == chosen[key] for key in chosen))

    def playing_settings(self) -> dict[str, Any]:
        """Those that make it play, for when an environment is all the evidence there is."""
        return dict(self.plays_when) if self.plays_when.keys() <= self.settings.model_fields.keys() else {}
