"""These types hold what an adaptation may see of a new task, and nothing more."""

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
    """Holds episodes' states end to end, with no actions or rewards. Further sensed columns extend each row."""

    observations: np.ndarray
    episode_ends: np.ndarray

    @staticmethod
    def of(episodes: Sequence[np.ndarray]) -> "States":
        return States(np.concatenate(episodes), np.cumsum([len(states) for states in episodes]))


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """Holds episodes with their actions."""

    episodes: Sequence[Episode]

    def flat(self) -> Trajectories:
        return Trajectories.of(self.episodes)

    @staticmethod
    def of(episodes: Sequence[Episode]) -> "Demonstrations":
        """Wraps episodes, and drops the columns that no adaptation may see."""
        shown = [{name: v for name, v in episode.extras.items() if in_demonstrations(name)} for episode in episodes]
        return Demonstrations([replace(episode, extras=own) for episode, own in zip(episodes, shown, strict=True)])

    def states(self, spec: ModelSpec | None = None) -> States:
        """Returns the observations alone, or with `spec` every column that such a policy senses."""
        return States.of([spec.side_by_side(e.columns) if spec else e.observations for e in self.episodes])


@dataclass(frozen=True)
class Sentence:
    """Holds an instruction in words."""

    text: str


# A callback that receives the reward after each action.
Earn = Callable[[float], None]


@dataclass
class Trials:
    """Lets an adaptation play a budget of episodes in the new task, and see their rewards."""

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
        """Plays one episode with each row of `conditioning`, and gives their returns."""
        count = max(map(len, conditioning.tensors().values()), default=1)
        return np.array(self._play(conditioning, self._spend(count)))

    def steer(self, act: Act, earn: Earn) -> None:
        """Plays one episode step by step, from the same start at every call."""
        assert self._steer is not None
        self._spend(1)
        self._steer(act, earn)


Evidence = States | Demonstrations | Trials | Sentence | None
