"""Evaluates in closed loop with no simulator: a policy plays in dynamics that are fitted to the log."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.data.episodes import Episode
from dpdt.data.rotations import wrapped
from dpdt.data.windows import Windows
from dpdt.evaluation.course import Course, Progress, coordinates
from dpdt.evaluation.measures import Case, actor_for
from dpdt.policy.policy import Policy
from dpdt.rollout import Act, Rollout, roll_out
from dpdt.seeding import generator_for, seed_for
from dpdt.training.batches import Batch, torch_generator
from dpdt.training.loop import train
from dpdt.training.phase import Phase

STEPS, ROWS, HIDDEN, RATE, MOST_ROWS = 2000, 256, 160, 0.004, 100_000
# The most noise on the state, in its deviations, and on its last change, in usual changes. The actions get none, so
# the dynamics explain motion by them where they can, and do not drive the robot by themselves.
STATE_BLUR, CHANGE_BLUR = 0.1, 0.4
# A change below this share of the usual change counts as rest.
REST = 1e-3
# One episode in this many is held out from the fit, to test it.
HELD_BACK_EVERY = 4
STARTS, MOST_TASKS = 24, 8
# A policy gets this many times as long as the slower recordings took.
EXTRA_TIME = 1.7
# Shares of episodes that finish. Dynamics are trusted if recorded actions reach WORKS and random ones stay within DEAD.
WORKS, DEAD = 0.5, 0.1


@dataclass(frozen=True)
class Trust:
    """Records how recorded and random actions do in the learned dynamics, from the starts of held-out episodes."""

    episodes: int = 0
    # The shares that finish: with each episode's own recorded actions, and with actions drawn at random from the log.
    replayed: float = 0
    random: float = 0

    @property
    def holds(self) -> bool:
        return self.replayed >= WORKS and self.random <= DEAD


class Dynamics(nn.Module):
    """Predicts whether each dimension moves, and then by how much, so that an object at rest does not creep."""

    def __init__(self, inputs: int, state_dim: int) -> None:
        super().__init__()
        # A wide state passes through a bottleneck, so that the cost does not grow with its square.
        sizes = [inputs, *[HIDDEN] * (state_dim > HIDDEN), state_dim]
        self.linear = nn.Sequential(*itertools.starmap(nn.Linear, itertools.pairwise(sizes)))
        self.deep = nn.Sequential(
            nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, 2 * state_dim)
        )

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        changes, odds = self.deep(inputs).chunk(2, -1)
        return self.linear(inputs) + changes, odds


class LearnedSimulator:
    """Serves `roll_out` as environments that start where recordings do. Each task needs at least two episodes."""

    batch = STARTS

    def __init__(self, policy: Policy, tasks: Mapping[str, Sequence[Episode]], steps: int, seed: int) -> None:
        self.policy, self.seed, self.tasks = policy, seed, list(tasks)
        self._turns = torch.zeros(policy.spec.state_dim, device=policy.device)
        for dim in policy.spec.angle_dims:
            self._turns[dim] = 2 * torch.pi / policy.scaling.observation_gain[dim]
        # By task, the episodes that did not fail. Those that are held back come first.
        self.starts, self.courses, self._held_back, fitted = {}, {}, {}, []
        for index, (task, episodes) in enumerate(tasks.items()):
            good = worth_following(episodes)
            held = self._held_back[task] = good[::-HELD_BACK_EVERY][: -(-STARTS // len(tasks))]
            self.starts[task] = held + [episode for episode in good if episode not in held]
            self.courses[task] = Course(policy, good)
            fitted += [(index, episode) for episode in episodes if episode not in held]
        lengths = [len(episode) for episodes in self.starts.values() for episode in episodes]
        self.horizon = round(EXTRA_TIME * np.quantile(lengths, 0.9))
        self._fit(fitted[:: -(-sum(len(episode) for _, episode in fitted) // MOST_ROWS)], steps)

    def _states(self, episode: Episode) -> Tensor:
        states = self.policy.spec.rotations.unwrapped(self.policy.spec.side_by_side(episode.columns))
        return torch.from_numpy(states).to(self.policy.device)

    def _inputs(self, states: Tensor, actions: Tensor, tasks: Tensor) -> Tensor:
        """Returns the dynamics' inputs except the last change. A commanded position is an offset from the pose."""
        chunking, one_hot = self.policy.chunking, functional.one_hot(tasks, len(self.tasks))
        offsets = actions - chunking.pose(states[:, : self.policy.spec.observation_dim])
        offsets = wrapped(offsets, chunking.turns) if chunking.has_angles else offsets
        return torch.cat([coordinates(self.policy, states), offsets, one_hot], 1)

    def _fit(self, episodes: Sequence[tuple[int, Episode]], steps: int) -> None:
        parts = []
        for task, episode in episodes:
            states = self._states(episode)
            changes = wrapped(states.diff(dim=0, prepend=states[:1]), self._turns)
            tasks = torch.full([len(states)], task, device=states.device)
            inputs = self._inputs(states, states.new_tensor(episode.actions), tasks)
            parts.append((inputs[:-1], changes[:-1], changes[1:]))
        inputs, before, changes = map(torch.cat, zip(*parts, strict=True))
        spread = inputs.std(0, correction=0)
        self._mean, self._gain = inputs.mean(0), torch.where(spread > 1e-6, 1 / spread, 0)
        # States stay in the policy's scale, where a sensor's jitter is not blown up.
        self._gain[: (size := coordinates(self.policy, changes[:1]).shape[1])] = 1
        sizes = changes.abs()
        self._usual = sizes.quantile(0.95, 0).maximum(sizes.square().mean(0).sqrt() / 3).clamp(min=1e-9)
        self._most = sizes.quantile(0.999, 0) / self._usual
        inputs, changes = (inputs - self._mean) * self._gain, changes / self._usual
        before = (before / self._usual).clamp(-self._most, self._most)
        # Half of each batch is drawn by surprise, since the steps where something starts or stops are rare.
        surprise = (changes - before).clamp(-self._most, self._most).square().sum(1).double().cpu().numpy() + 1e-9
        chances = np.cumsum(surprise + surprise.mean())

        blur = torch.cat([torch.zeros_like(inputs[0]), torch.full_like(before[0], CHANGE_BLUR)])
        inputs, blur[:size] = torch.cat([inputs, before], 1), STATE_BLUR

        def batches(random: np.random.Generator) -> Batch:
            rows = torch.from_numpy(np.searchsorted(chances, chances[-1] * random.random(ROWS)))
            generator = torch_generator(random)
            noise = torch.randn(ROWS, len(blur), generator=generator) * torch.rand(ROWS, 1, generator=generator)
            return Batch(Windows((inputs[rows] + blur * noise.to(blur.device))[None], changes[rows][None]))

        def loss(_: Dynamics, batch: Batch) -> Tensor:
            (predicted, odds), true = self.dynamics(batch.windows.observations), batch.windows["actions"]
            moves = (true.abs() > REST).float()
            return ((predicted - true).abs() * moves).mean() + functional.binary_cross_entropy_with_logits(odds, moves)

        torch.manual_seed(seed_for("learned simulator", self.seed))
        self.dynamics = Dynamics(inputs.shape[1], changes.shape[1]).to(inputs.device)
        phase = Phase("dynamics", steps, [(self.dynamics.parameters(), RATE)], batches, {"change": loss})
        train(self.dynamics, phase, self.seed)

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]:
        self._now = torch.stack([self._states(self.starts[task][index])[0] for task, index in starts])
        self._change = torch.zeros_like(self._now)
        self._tasks = torch.tensor([self.tasks.index(task) for task, _ in starts], device=self._now.device)
        return list(self._now.cpu().numpy())

    @torch.no_grad()
    def step(self, actions: Sequence[np.ndarray | None]) -> list:
        inputs = self._inputs(self._now, self._now.new_tensor(np.array(actions)), self._tasks)
        predicted, odds = self.dynamics(torch.cat([(inputs - self._mean) * self._gain, self._change], 1))
        self._change = (predicted * (odds > 0)).nan_to_num().clamp(-self._most, self._most)
        self._now = self._now + self._change * self._usual
        return [(state, 0.0, False, False, None) for state in self._now.cpu().numpy()]

    def _progress(self, starts: Sequence[tuple[str, int]], act: Act) -> list[tuple[Rollout, Progress]]:
        """Rolls out from `starts`, which must be ordered by task, and returns each rollout with its progress."""
        found: list[tuple[Rollout, Progress]] = []
        for task, group in itertools.groupby(zip(starts, roll_out(self, starts, act), strict=True), lambda e: e[0][0]):
            rollouts = [rollout for _, rollout in group]
            found += zip(rollouts, self.courses[task].progress([r.episode.observations for r in rollouts]), strict=True)
        return found

    def trust(self) -> Trust:
        starts = [(task, index) for task, held in self._held_back.items() for index in range(len(held))]
        recorded, clock = [self.starts[task][index].actions for task, index in starts], itertools.count()
        random = generator_for("random actions", self.seed)

        def replay(_: np.ndarray) -> np.ndarray:
            step = next(clock)
            return np.stack([actions[min(step, len(actions) - 1)] for actions in recorded])

        def flail(_: np.ndarray) -> np.ndarray:
            return np.stack([actions[random.integers(len(actions))] for actions in recorded])

        shares = (np.mean([each.finished for _, each in self._progress(starts, act)]) for act in (replay, flail))
        return Trust(len(starts), *map(float, shares))

    def play(self, cases: Sequence[Case]) -> dict[str, list[tuple[Rollout, Progress]]]:
        """Plays each task's policy as it would be deployed. If there are few recordings, their starts are reused."""
        count, played = -(-STARTS // len(self.tasks)), dict[str, list]()
        for _, group in itertools.groupby(cases, lambda case: case.policy):
            together = list(group)
            tasks = [case.task for case in together]
            actor = actor_for(together, count, seed_for("learned simulator", self.seed, tasks[0]))
            starts = [(task, n % len(self.starts[task])) for task in tasks for n in range(count)]
            found = self._progress(starts, actor.act)
            played |= {task: found[index * count :][:count] for index, task in enumerate(tasks)}
        return played


def worth_following(episodes: Sequence[Episode]) -> list[Episode]:
    """Returns the episodes of several steps that are not known failures, if there are the two that a course needs."""
    good = [episode for episode in episodes if episode.success is not False and len(episode) > 1]
    return good if len(good) > 1 else []


def learn_simulator(
    policy: Policy, tasks: Mapping[str, Sequence[Episode]], steps: int, seed: int
) -> LearnedSimulator | None:
    """Fits a simulator to the tasks that have enough good recordings. Returns None if no task has."""
    usable = {task: episodes for task, episodes in tasks.items() if worth_following(episodes)}
    return LearnedSimulator(policy, usable, steps, seed) if usable else None
