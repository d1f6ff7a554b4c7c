"""`chain` finds a new skill from rewards alone: it switches prompts within an episode, and clones the best route.

Every episode has the same start. A search episode replays the best route up to its highest reward, then tries other
prompts, each until the reward stops rising. The last episodes test a policy that has cloned that route.
"""

from dataclasses import dataclass, field

import numpy as np
import torch

from dpdt.adaptation.base import Adaptation, AdaptationSettings, Occasion
from dpdt.adaptation.evidence import Trials
from dpdt.adaptation.explore import Search
from dpdt.adaptation.route import Route, learn_route
from dpdt.config.base import Count
from dpdt.policy.actor import Actor
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.seeding import generator_for

# Shares of the episodes: those that begin with a training task's prompt, and those that test.
FRESH, TESTING = 0.3, 0.3
# Shares of an episode: how long a first prompt and a later one may gain nothing, and the longest replay.
FIRST_PATIENCE, PATIENCE, LONGEST_REPLAY = 0.16, 0.05, 0.7
# Shares of the range of rewards: the least rise that counts as a gain, and how far a clone may fall short.
GAIN, SHORTFALL = 0.001, 0.01


class ChainSettings(AdaptationSettings):
    episodes: Count = 10
    steps: Count = 250


@dataclass
class _Episode:
    actor: Actor
    # The prompt of each step to replay, or None where a clone is tested.
    replay: list[Conditioning] | None
    route: Route = field(default_factory=Route)
    # The highest reward under the present prompt, and its step.
    top: float = -np.inf
    top_step: int = 0


class Chain:
    """Call `begin` before each episode, and then `act` and `earn` at each step."""

    def __init__(self, policy: Policy, occasion: Occasion, horizon: int) -> None:
        self.policy, self.occasion, self.horizon = policy, occasion, horizon
        self._random, budget = generator_for("chain", occasion.seed), occasion.settings.episodes
        candidates = list(occasion.candidates) or [0]
        self._prompts = [policy.conditioning([task]) for task in candidates]
        fresh = (
            Search.of(policy, candidates).next_round(max(1, round(FRESH * budget))) if candidates[1:] else candidates
        )
        self._fresh = [self._prompts[candidates.index(task)] for task in fresh]
        self._searches = budget - int(TESTING * budget)
        self._played: list[_Episode] = []
        # The rewards so far span this much.
        self._range = 0.0
        # A route that earns as much as any step of training did needs no more search.
        model = policy.reward_model
        self._ceiling = float(model.to_user_units(model.moments[2])) if model else np.inf

    def _best_route(self) -> Route:
        return max((each.route for each in self._played if each.replay is not None), key=Route.merit)

    def _tests(self) -> list[_Episode]:
        return [each for each in self._played if each.replay is None]

    def _reaches(self, route: Route, reward: float) -> bool:
        return max(route.rewards) >= reward - SHORTFALL * self._range

    @property
    def is_done(self) -> bool:
        """Says, between episodes, whether a clone has done as well as its route."""
        return any(self._reaches(each.route, max(self._best_route().rewards)) for each in self._tests())

    def _clone(self) -> Policy:
        route, tests = self._best_route(), self._tests()
        start = tests[-1].actor.policy if tests else self.policy.fork(route.prompts[0])
        if not tests and all(prompt is route.prompts[0] for prompt in route.prompts[: route.peak + 1]):
            return start
        visited = [each.route.states for each in tests]
        return learn_route(self.policy, start, route, visited, self.occasion.settings.steps, self.occasion.seed)

    def begin(self) -> None:
        number, policy = len(self._played), self.policy
        replay: list[Conditioning] | None = self._fresh[number : number + 1]
        if number >= self._searches or (number and self._reaches(self._best_route(), self._ceiling)):
            policy, replay = self._clone(), None
        elif not replay:
            route = self._best_route()
            replay = route.prompts[: route.peak + 1]
            if len(replay) > LONGEST_REPLAY * self.horizon:
                replay = replay[: 1 + int(self._random.uniform(0.1, 0.6) * self.horizon)]
        conditioning = replay[0] if replay else policy.conditioning()
        actor = Actor(policy, conditioning, policy.target_return[None], 1, seed=self.occasion.seed, stops=True)
        self._played.append(_Episode(actor, replay))

    def _another(self, prompt: Conditioning) -> Conditioning:
        """Draws a training task's prompt, or moves `prompt` by the difference of two, which leads beyond any blend."""
        first, second = (self._prompts[index] for index in self._random.integers(len(self._prompts), size=2))
        if self._random.random() < 0.5:
            return first
        size = self._random.choice([0.5, 1.0])
        return Conditioning.join([prompt, first, second]).blend(torch.tensor([[1, size, -size]]))

    def _prompt(self, episode: _Episode, replay: list[Conditioning]) -> Conditioning:
        route, step = episode.route, len(episode.route.prompts)
        if step < len(replay):
            return replay[step]
        is_fresh = len(self._played) <= len(self._fresh)
        may_change = step > FIRST_PATIENCE * self.horizon if is_fresh else True
        if may_change and (step == len(replay) or step - episode.top_step > PATIENCE * self.horizon):
            episode.top, episode.top_step = route.rewards[-1], step
            return self._another(route.prompts[-1])
        return route.prompts[-1]

    def act(self, observations: np.ndarray) -> np.ndarray:
        episode = self._played[-1]
        if episode.replay is not None:
            prompt = self._prompt(episode, episode.replay)
            if episode.route.prompts and prompt is not episode.route.prompts[-1]:
                episode.actor.switch(prompt)
            episode.route.prompts.append(prompt)
        episode.route.states.append(np.array(observations[0], np.float32))
        return episode.actor.act(observations)

    def earn(self, reward: float) -> None:
        episode = self._played[-1]
        episode.route.rewards.append(reward)
        self._range = max(self._range, abs(reward - episode.route.rewards[0]))
        if reward > episode.top + GAIN * self._range:
            episode.top, episode.top_step = reward, len(episode.route.rewards)

    def result(self) -> Policy:
        """Returns the clone that did best in its test."""
        tests = self._tests()
        return max(tests, key=lambda each: each.route.merit()).actor.policy if tests else self._clone()


def chain(policy: Policy, trials: Trials, occasion: Occasion) -> Policy:
    search = Chain(policy, occasion, trials.horizon)
    while trials.used < trials.budget and not search.is_done:
        search.begin()
        trials.steer(search.act, search.earn)
    return search.result()


CHAIN = Adaptation(chain, Trials, ChainSettings, wherever="explore")
