"""What an adaptation may see of a new task. Each type holds nothing more."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dpdt.data.columns import in_demonstrations
from dpdt.data.episodes import Episode, Trajectories
from dpdt.errors import DpdtError
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.spec import ModelSpec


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


class Trials:
    """The returns of the policy's own episodes in the new task, up to a budget."""

    def __init__(self, play: Callable[[Conditioning, range], Sequence[float]], budget: int) -> None:
        self._play = play
        self.budget = budget
        self.used = 0

    def returns(self, conditioning: Conditioning) -> np.ndarray:
        """Play one episode with each row of `conditioning`."""
        count = max(map(len, conditioning.tensors().values()), default=1)
        if self.used + count > self.budget:
            raise DpdtError(f"the adaptation asked for {self.used + count} episodes of a budget of {self.budget}")
        self.used += count
        return np.array(self._play(conditioning, range(self.used - count, self.used)))


Evidence = States | Demonstrations | Trials | Sentence | None
