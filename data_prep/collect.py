"""Collects episodes of each quality from a built-in suite."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import gymnasium
import numpy as np

from data_prep.experts.controllers import Controller, Expert
from dpdt.data.episodes import Episode
from dpdt.data.frames import Frames
from dpdt.envs.rendering import image_of
from dpdt.envs.simulators import Simulators
from dpdt.envs.suite import Suite
from dpdt.rollout import Rollout, roll_out
from dpdt.seeding import generator_for, seed_for

MIXED_CYCLE = ("expert", "medium", "random")
# Medium data lies this far from the random return towards the expert's.
MEDIUM_SHARE = 0.42
# Meta-World's scripts are done within a fifth of an episode, so a filmed one ends this long after its success.
STEPS_AFTER_SUCCESS = 10
CALIBRATION_TASKS, CALIBRATION_EPISODES, CALIBRATION_ROUNDS = 10, 2, 6


@dataclass(frozen=True)
class Job:
    task: str
    # An episode's number in its task; calibration uses negative ones.
    number: int
    # None for uniform actions.
    skill: float | None


@dataclass(frozen=True)
class Collector:
    suite: Suite
    envs: Simulators
    expert: Expert
    seed: int
    action_noise: float
    store_clean_actions: bool
    _drawn: dict[str, gymnasium.Env] = field(default_factory=dict)

    @property
    def action_dim(self) -> int:
        return self.suite.spaces[1].shape[0]

    def jobs(self, quality: str, episodes: int, medium_skill: float | None = None) -> Iterator[Job]:
        skills = {"expert": 1, "medium": medium_skill, "random": None}
        for task in self.suite.tasks:
            for number in range(episodes):
                kind = MIXED_CYCLE[number % len(MIXED_CYCLE)] if quality == "mixed" else quality
                yield Job(task, number, skills[kind])

    def _controller(self, job: Job, random: np.random.Generator) -> Controller:
        if job.skill is None:
            return lambda _: random.uniform(-1, 1, self.action_dim)
        return self.expert.controller(job.task, job.skill, random)

    def _start(self, job: Job) -> int:
        return seed_for("collection", self.seed, job.task, job.number)

    def _drawing(self, task: str) -> gymnasium.Env:
        """Returns the task's rendering environment. The last is cached: building takes longer than filming."""
        assert self.suite.make_env is not None
        if task not in self._drawn:
            while self._drawn:
                self._drawn.popitem()[1].close()
            self._drawn[task] = self.suite.make_env(task, "rgb_array")
        return self._drawn[task]

    def filmed(self, job: Job, episode: Episode, camera: str) -> Episode:
        """Adds images that are rendered on demand by replaying the actions, so that none are held in memory."""

        def read(rows: range) -> Iterator[np.ndarray]:
            env = self._drawing(job.task)
            env.reset(seed=self._start(job))
            for step, action in enumerate(episode.actions[: rows.stop]):
                if step in rows:
                    yield np.ascontiguousarray(image_of(env))
                env.step(action)

        frames = Frames(read, range(len(episode)), lambda rows: f"{job} {episode.digest().hex()} {rows}")
        return replace(episode, images={camera: frames})

    def play(self, jobs: Sequence[Job]) -> list[Rollout]:
        """Plays one episode per job. Each has its own random stream, so it does not depend on its batch."""
        streams = [generator_for("collection noise", self.seed, job.task, job.number) for job in jobs]
        controllers = [self._controller(job, random) for job, random in zip(jobs, streams, strict=True)]
        noise = np.array([[0 if job.skill is None else self.action_noise] for job in jobs])
        clean = []

        def act(observations: np.ndarray) -> np.ndarray:
            clean.append(np.clip([act(seen) for act, seen in zip(controllers, observations, strict=True)], -1, 1))
            drawn = np.array([random.standard_normal(self.action_dim) for random in streams])
            return np.clip(clean[-1] + noise * drawn, -1, 1).astype(np.float32)

        rollouts = roll_out(self.envs, [(job.task, self._start(job)) for job in jobs], act)
        for rollout in rollouts:
            for states in (rollout.episode.observations, rollout.episode.final_observation):
                assert states is not None
                states[..., list(self.suite.hidden_dims)] = 0
        if not self.store_clean_actions:
            return rollouts
        return [
            replace(rollout, episode=replace(rollout.episode, extras={"clean_actions": meant[: len(rollout.episode)]}))
            for rollout, meant in zip(rollouts, np.stack(clean, axis=1), strict=True)
        ]

    def medium_skill(self) -> float:
        """Returns the skill whose mean return is of medium quality, found by bisection on training tasks."""
        seen = [task for task in self.suite.tasks if task not in self.suite.unseen]
        tasks = seen[:: -(-len(seen) // CALIBRATION_TASKS)]
        jobs = [Job(task, -1 - number, None) for task in tasks for number in range(CALIBRATION_EPISODES)]

        def mean_return(skill: float | None) -> float:
            return float(np.mean([r.total_reward for r in self.play([replace(j, skill=skill) for j in jobs])]))

        target = (1 - MEDIUM_SHARE) * mean_return(None) + MEDIUM_SHARE * mean_return(1)
        low, high, misses = 0.0, 1.0, {}
        for _ in range(CALIBRATION_ROUNDS):
            skill = (low + high) / 2
            misses[skill] = mean_return(skill) - target
            low, high = (low, skill) if misses[skill] > 0 else (skill, high)
        return min(misses, key=lambda skill: abs(misses[skill]))
