"""An adaptation takes a trained policy and the evidence that it may see, and returns an independent policy."""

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
    """Holds all that an adaptation is told besides its evidence. It does not say which task this is."""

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
    # If set, the adaptation serves only the methods that have the adaptation named here.
    wherever: str | None = None

    @property
    def counts_episodes(self) -> bool:
        return self.evidence not in (None, Sentence)

    def plays(self, settings: AdaptationSettings) -> bool:
        """Returns whether the adaptation needs a simulator under these settings."""
        chosen = self.playing_settings()
        return self.evidence is Trials or (bool(chosen) and all(dict(settings)[key] == chosen[key] for key in chosen))

    def playing_settings(self) -> dict[str, Any]:
        """Returns the settings that make the adaptation play, for when an environment is the only evidence."""
        return dict(self.plays_when) if self.plays_when.keys() <= self.settings.model_fields.keys() else {}
