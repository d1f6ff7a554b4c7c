"""What an adaptation may see of a new task. Each type holds nothing more."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpdt.data.columns import in_demonstrations
from dpdt.data.episodes import Episode, Trajectories
from dpdt.errors import DpdtError
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.spec import ModelSpec
from dpdt.rollout import Act


@dataclass(frozen=True, eq=False)
class States:
    """Episodes laid end to end, with no actions or rewards. Further sensed columns stand to the right of a row."""

    observations: np.ndarray
    episode_ends: np.ndarray

    @staticmethod
    def of(episodes: Sequence[np.ndarray]) -> "States":
        return States(np.concatenate(episodes), np.cumsum([len(states) for states in episodes]))


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """Episodes with their actions."""

    episodes: Sequence[Episode]

    def flat(self) -> Trajectories:
        return Trajectories.of(self.episodes)

    @staticmethod
    def of(episodes: Sequence[Episode]) -> "Demonstrations":
        """Without the columns that no adaptation may see."""
        shown = [{name: v for name, v in episode.extras.items() if in_demonstrations(name)} for episode in episodes]
        return Demonstrations([replace(episode, extras=own) for episode, own in zip(episodes, shown, strict=True)])

    def states(self, spec: ModelSpec | None = None) -> States:
        """With `spec`, all that such a policy senses."""
        return States.of([spec.side_by_side(e.columns) if spec else e.observations for e in self.episodes])


@dataclass(frozen=True)
class Sentence:
    """What to do, in words."""

    text: str


# It is told the reward that follows each action.
Earn = Callable[[float], None]


@dataclass
class Trials:
    """The rewards of the policy's own episodes in the new task, up to a budget."""

    _play: Callable[[Conditioning, range], Sequence[float]]
    budget: int
    _steer: Callable[[Act, Earn], object] | None = None
    # The most steps of an episode.
    horizon: int = 0
    used: int = 0

    def _spend(self, count: int) -> range:
        if self.used + count > self.budget:
            raise DpdtError(f"the adaptation asked for {self.used + count} episodes of a budget of {self.budget}")
        self.used += count
        return range(self.used - count, self.used)

    def returns(self, conditioning: Conditioning) -> np.ndarray:
        """Play one episode with each row of `conditioning`."""
        count = max(map(len, conditioning.tensors().values()), default=1)
        return np.array(self._play(conditioning, self._spend(count)))

    def steer(self, act: Act, earn: Earn) -> None:
        """Play one episode step by step, from the same start at every call."""
        assert self._steer is not None
        self._spend(1)
        self._steer(act, earn)


Evidence = States | Demonstrations | Trials | Sentence | None
