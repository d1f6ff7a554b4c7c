"""`explore` needs no data from the task: it searches the learned prompts by the return of the policy's own episodes.

Tasks that behave alike earn similar returns, so a Gaussian process over the training tasks' feature statistics
generalises from a few episodes to many prompts.
"""

from collections.abc import Sequence

import numpy as np
import scipy
import torch

from dpdt.adaptation.base import Adaptation, AdaptationSettings, Occasion
from dpdt.adaptation.evidence import Trials
from dpdt.adaptation.online import adequate_code
from dpdt.adaptation.task_inference import noted
from dpdt.config.base import Count
from dpdt.policy.actor import Actor
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.policy.task_code import TaskCode
from dpdt.training.features import signatures
from dpdt.training.solving import solving_online

# The noise, as a share of the returns' variance, and the UCB bonus, in standard deviations of the posterior.
RETURN_NOISE = 0.01
OPTIMISM = 1.0
# Episodes of one round share a batch. The first round spreads out; later ones close in.
FIRST_ROUND, LATER_ROUNDS = 4, 2
NEIGHBOURS = 3


class ExploreSettings(AdaptationSettings):
    episodes: Count = 10


def likeness(points: np.ndarray) -> np.ndarray:
    """Returns a Matern 3/2 kernel matrix, with the median distance between tasks as its length scale."""
    distances = scipy.spatial.distance.pdist(points)
    scaled = np.sqrt(3) * scipy.spatial.distance.squareform(distances) / (np.median(distances) or 1.0)
    return (1 + scaled) * np.exp(-scaled)


def _influence(kernel: np.ndarray, tried: list[int]) -> np.ndarray:
    return np.linalg.solve(kernel[np.ix_(tried, tried)] + RETURN_NOISE * np.eye(len(tried)), kernel[tried]).T


def expected_returns(kernel: np.ndarray, tried: list[int], returns: np.ndarray) -> np.ndarray:
    """Returns each task's posterior mean return, standardised by the returns seen so far."""
    if not tried:
        return np.zeros(len(kernel))
    return _influence(kernel, tried) @ ((returns - returns.mean()) / (returns.std() or 1.0))


def doubt(kernel: np.ndarray, tried: list[int]) -> np.ndarray:
    if not tried:
        # The first episode goes to the most typical task.
        return kernel.mean(axis=1)
    return np.sqrt(np.maximum(1 - (_influence(kernel, tried) * kernel[:, tried]).sum(axis=1), 0))


class Search:
    """Proposes the tasks or codes to try. The caller plays them, and appends to `returns` in order."""

    def __init__(self, points: np.ndarray, candidates: Sequence[int], hints: Sequence[float] = ()) -> None:
        """`points` places each candidate, and the first trial goes to the one with the highest of any `hints`."""
        self._candidates, self._kernel, self._hints = list(candidates), likeness(points), np.array(hints)
        self._tried: list[int] = []
        self.returns: list[float] = []

    @staticmethod
    def of(policy: Policy, candidates: Sequence[int]) -> "Search":
        if policy.spec.embeds:
            points = signatures(policy.task_features[list(candidates)])
        else:
            points = policy.conditioning(candidates).tensors()["prefix"].flatten(1).cpu().numpy()
        record = policy.origin.adaptation
        described = record.blend if record and record.name == "describe" else {}
        return Search(points, candidates, [described.get(policy.tasks[task], 0) for task in candidates])

    def _expected(self) -> np.ndarray:
        return expected_returns(self._kernel, self._tried, np.array(self.returns))

    def next_round(self, budget: int) -> list[int]:
        """Returns the tasks to try next, or an empty list once `budget` episodes have been proposed."""
        expected, tried, hints = self._expected(), self._tried, self._hints
        for _ in range(min(budget - len(tried), LATER_ROUNDS if tried else FIRST_ROUND)):
            promise = hints if hints.any() and not tried else expected + OPTIMISM * doubt(self._kernel, tried)
            tried.append(int(np.argmax(promise)))
        return [self._candidates[index] for index in tried[len(self.returns) :]]

    def best(self) -> int:
        return self._candidates[np.argmax(self._expected())]


def _tried(policy: Policy, trials: Trials, seed: int) -> float:
    """Plays one episode, from the same start at every call, and gives its return."""
    rewards: list[float] = []
    trials.steer(Actor.of(policy, seed=seed).act, rewards.append)
    return sum(rewards)


def _with_midpoints(codes: torch.Tensor) -> torch.Tensor:
    """Adds the codes half way from each to its nearest neighbours, since a new task mostly lies between known ones."""
    nearest = torch.cdist(codes, codes).argsort(1)[:, : 1 + NEIGHBOURS]
    return ((codes[:, None] + codes[nearest]) / 2).flatten(0, 1).unique(dim=0)


def _by_code(policy: Policy, network: TaskCode, trials: Trials, occasion: Occasion) -> Policy:
    """Tries online inference, which sees new dynamics, and a search by return, which sees new goals. Keeps the best."""
    online, fixed = solving_online(policy, network), policy.with_backbone(network)
    found = _tried(online, trials, occasion.seed)
    codes = _with_midpoints(network.prompts[list(occasion.candidates), 0])
    search, budget = Search(codes.cpu().numpy(), range(len(codes))), trials.budget - trials.used

    def coded(index: int) -> Policy:
        return fixed.fork(Conditioning(codes[index, None, None]))

    while chosen := search.next_round(budget):
        search.returns += [_tried(coded(index), trials, occasion.seed) for index in chosen]
    if found >= max(search.returns, default=found):
        return noted(online, way="online")
    return noted(coded(search.best()), way="a code that was searched for")


@torch.no_grad()
def explore(policy: Policy, trials: Trials, occasion: Occasion) -> Policy:
    if len(occasion.candidates) < 2:
        return policy.fork(policy.conditioning(occasion.candidates) if occasion.candidates else None)
    if network := adequate_code(policy):
        return _by_code(policy, network, trials, occasion)
    search, budget = Search.of(policy, occasion.candidates), trials.budget - trials.used
    while chosen := search.next_round(budget):
        search.returns.extend(trials.returns(policy.conditioning(chosen)))
    return policy.fork(policy.conditioning([search.best()]))


EXPLORE = Adaptation(explore, Trials, ExploreSettings, only_chooses=True)
