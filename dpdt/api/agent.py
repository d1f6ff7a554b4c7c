"""Defines `Agent`, through which users run and adapt a trained policy. It needs neither DVC nor Prefect."""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any
from warnings import warn

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from dpdt.adaptation.base import Occasion
from dpdt.adaptation.describe import DESCRIBE, tasks_meant
from dpdt.adaptation.evidence import Demonstrations, Evidence, Sentence, States
from dpdt.adaptation.running import Practice, clipping_notice, gather, run_adaptation
from dpdt.api.validation import (
    by_name,
    checked_episodes,
    checked_observation,
    checked_states,
    contract_of,
    known_keys,
    one_env,
    opened_env,
    rows_to_reset,
    unknown_key_notice,
)
from dpdt.config.base import spelled_plainly, validated
from dpdt.config.schema import ImproveSettings
from dpdt.controller import Contract, Pace, fields_of, places_of
from dpdt.data.episodes import Episode, finite_rows
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.methods import required_adaptation
from dpdt.methods.fitting import PhaseRunner
from dpdt.offline_rl.improvement import improve, sound_episodes
from dpdt.policy.actor import Actor
from dpdt.policy.hardware import choose_hardware
from dpdt.policy.origin import Adapted
from dpdt.policy.policy import Policy
from dpdt.policy.task_code import TaskCode
from dpdt.progress import say
from dpdt.seeding import seed_for
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint

# A state, or a dict of the state (or each of its dimensions), each camera's image and every further sensed column.
Seen = ArrayLike | Mapping[str, Any]
LOG = logging.getLogger("dpdt")
FAR = "a state is far from the training data (distance %.1f, where 1 is the limit); check its units and its order"
JUMP = "the pose jumped, and actions still go on from the last one; if a new episode has begun, call reset()"


def load(
    path: str | PathLike[str], *, device: str = "auto", precision: str = "auto", backbone: str | None = None
) -> Agent:
    """Loads a checkpoint as an agent. `backbone` names GPT-2's folder, if that has moved since training."""
    return Agent(load_checkpoint(Path(path), backbone).run_on(choose_hardware(device, precision)))


def needs_task(policy: Policy) -> bool:
    """Returns whether the policy has a prompt for each of several tasks, and no task has been chosen yet."""
    is_adapted = policy.adapted is not None or policy.origin.adaptation is not None
    return policy.conditioner.per_task and len(policy.tasks) > 1 and not is_adapted


def _is_under(key: object, place: tuple[str, int] | None) -> bool:
    return place is not None and f"{place[0]}/".startswith(f"{key}/")


def _announced(adapted: Policy) -> Agent:
    if (record := adapted.origin.adaptation) and record.clipped:
        warn(clipping_notice(record.clipped), stacklevel=3)
    if record and record.notice:
        LOG.warning("%s: %s", record.name, record.notice)
    return Agent(adapted)


class Agent:
    """Runs a trained policy, and keeps the history of the running episodes. `dpdt.load` makes an agent.

    Each thread needs an agent of its own, because of that history.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._actor: Actor | None = None
        self._seed: int | None = None
        # The latest states; and for each row of the batch, the steps since that row alone was reset.
        self._states, self._since_reset = np.zeros(0), np.zeros(0)
        self._is_single = True
        self._pace, self._said = Pace(), set[str]()
        # The report as an HTML page, on an agent that `dpdt.train` returned.
        self.report: str | None = None

    @cached_property
    def _contract(self) -> Contract:
        return contract_of(self.policy)

    @property
    def distance(self) -> np.ndarray | None:
        """Returns the last states' distance from the training data. Values above 1 are out of distribution.

        The distance is None if the policy has no guard, and after `reset()`.
        """
        if self._actor is None or self._actor.distance is None:
            return None
        distance = self._actor.distance.cpu().numpy()
        return distance[0] if self._is_single else distance

    @property
    def tasks(self) -> tuple[str, ...]:
        """Returns the names of the training tasks."""
        return self.policy.tasks

    @property
    def observation_names(self) -> tuple[str, ...]:
        """Returns the names of the state's dimensions, in the order that `act` takes them."""
        return self.policy.origin.observation_names

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.policy.origin.action_names

    def for_task(self, task: str) -> Agent:
        """Returns an agent that uses a training task's own prompt and target return."""
        index = self.tasks.index(name := find_task(task, self.tasks))
        policy = self.policy.fork(self.policy.conditioning([index]))
        policy.aim_at(float(policy.scaling.task_targets[index]))
        policy.origin = replace(policy.origin, adaptation=Adapted("own_prompt", task=name, blend={name: 1}))
        return Agent(policy)

    def for_instruction(self, text: str, *, guess: bool = False, settings: dict[str, Any] | None = None) -> Agent:
        """Returns an agent for the training task that a sentence asks for, and refuses any other sentence.

        With `guess`, any sentence gets a blend of the most similar tasks, by the `settings` of `adapt.describe`.
        """
        if not isinstance(text, str) or not text.strip():
            raise DpdtError("an instruction is a sentence, such as 'open the drawer'")
        if not self.policy.conditioner.per_task:
            raise DpdtError(f"the method {self.policy.origin.method} has no prompt for each task to choose among")
        chosen = {**self.policy.origin.adapt_settings.get("describe", {}), **(settings or {})}
        meant = self.tasks if guess else tasks_meant(text, self.policy, self.tasks)
        occasion = Occasion(validated(DESCRIBE.settings, chosen, "describe."), 0, list(map(self.tasks.index, meant)))
        return _announced(run_adaptation("describe", DESCRIBE, self.policy, Sentence(text), occasion))

    def reset(
        self, envs: Sequence[int] | Sequence[bool] | np.ndarray | None = None, *, seed: int | None = None
    ) -> None:
        """Begins new episodes in every environment, or in the rows that `envs` gives as indices or as a mask.

        A policy that samples its actions draws new noise in every run, unless a `seed` fixes it from here on.
        """
        if seed is not None:
            if envs is not None:
                raise DpdtError("a seed goes with a reset of every environment")
            self._seed = seed
        elif self._seed is not None and self._actor and envs is None:
            self._seed = seed_for("next episode", self._seed)
        if envs is None:
            self._actor = None
        elif self._actor:
            self._actor.restart(rows := rows_to_reset(envs, self._actor.rows))
            self._since_reset[rows] = 0

    def _afresh(self, steps: int) -> Agent:
        """Returns an agent that continues `steps` later with no history, but can still detect a frozen camera."""
        agent = Agent(self.policy)
        if self._actor:
            agent._contract, agent._actor = self._contract, agent._new_actor(1)
            agent._actor.camera_memory, agent._actor.elapsed = self._actor.camera_memory, steps
        return agent

    def _jumps(self, states: np.ndarray, steps: int = 1, usual: np.ndarray | float = 0) -> np.ndarray:
        """Returns which rows' states moved farther than the training data does in `steps`, and than `usual`."""
        if (guard := self.policy.guard) is None or self._states.shape != states.shape:
            return np.zeros(len(states), bool)
        return (np.abs(states - self._states) > np.maximum(steps * guard.max_jump.cpu().numpy(), usual)).any(1)

    @property
    def _commands_poses(self) -> bool:
        return bool((guard := self.policy.guard) and guard.pose_matrix.any())

    def _planned(self, action: np.ndarray, rows: int) -> np.ndarray:
        """Returns the action that `act` has just given, followed by the next actions of its action chunk."""
        assert self._actor is not None
        return np.vstack([action, self._actor.planned(rows - 1)[:, 0]]) if rows > 1 else action[None]

    def act(self, observation: Seen, reward: ArrayLike | None = None, *, goal: ArrayLike | None = None) -> np.ndarray:
        """Returns the action, in your units, for one state or for a batch with one row for each environment.

        `reward` is what the previous action earned, if the policy reads returns. `goal` is for a policy that was
        trained to reach goals. A step that is refused raises an error, and leaves the history as it was.
        """
        named, is_single = checked_observation(self.policy, self._contract, observation, goal)
        jumps = self._jumps(named["observations"])
        notices = []
        if self._actor and jumps.any():
            # By default a Gymnasium vector environment ends a row with its last state, and begins anew a step later.
            if (is_late := jumps & (self._since_reset == 1)).any():
                self._actor.restart(np.flatnonzero(is_late))
            notices = [JUMP] * bool(self._commands_poses and (jumps & (self._since_reset > 1)).any())
        is_named = by_name(self._contract, observation) is not None
        actions = self._act(named, reward, is_single=is_single, is_named=is_named)

        if (distance := self.distance) is not None and np.any(distance > 1) and FAR not in self._said:
            LOG.warning(FAR, distance.max())
            self._said.add(FAR)
        if isinstance(observation, Mapping):
            known = known_keys(self.policy) + self._contract.observation_names * ("state" not in observation)
            places = places_of(self._contract.observation_names, fields_of(observation)) if is_named else []
            unread = {key for key in observation.keys() - known if not any(_is_under(key, each) for each in places)}
            notices += [unknown_key_notice(key, known) for key in unread - self._said]
            self._said |= unread
        # A batch of environments is simulated, and has no rate to keep.
        notices += self._pace.notices(self._contract.rate if is_single else None, time.monotonic())
        for notice in set(notices) - self._said:
            LOG.warning("%s", notice)
        self._said.update(notices)
        return self._contract.as_commanded(actions)

    def _act(self, named: dict[str, np.ndarray], reward: Any, *, is_single: bool, is_named: bool) -> np.ndarray:
        if needs_task(self.policy):
            raise DpdtError(
                f"this policy has {len(self.tasks)} tasks, and none is chosen; use for_task({self.tasks[0]!r}), "
                "for_instruction or adapt"
            )
        rows = len(states := named["observations"])
        if self._actor and rows != self._actor.rows:
            raise DpdtError(f"these are {rows} states for {self._actor.rows} running episodes; call reset()")
        rewards = None if reward is None else finite_rows("reward", np.reshape(reward, -1))
        if rewards is not None and len(rewards) != rows:
            raise DpdtError(f"there are {len(rewards)} rewards for {rows} states; give one each")
        for state in () if self._actor or is_named else states:
            self._contract.check_order(state)
        actor = self._actor or self._new_actor(rows)
        actions = actor.act(named, rewards)
        self._actor, self._states, self._is_single = actor, states, is_single
        self._since_reset += 1
        return actions[0] if is_single else actions

    def _new_actor(self, rows: int) -> Actor:
        seed = secrets.randbits(63) if self._seed is None else seed_for("act", self._seed)
        self._since_reset = np.full(rows, np.inf)
        return Actor.of(self.policy, rows, seed=seed, stops=False)

    def adapt(
        self,
        *,
        episodes: Iterable[Episode] | Episode | None = None,
        states: Iterable[Seen] | None = None,
        env: gymnasium.Env | str | None = None,
        how: str | None = None,
        seed: int = 0,
        settings: dict[str, Any] | None = None,
    ) -> Agent:
        """Returns a new agent, adapted to a new task from one kind of evidence. This agent is unchanged.

        By default `episodes` are used to `follow`, or with `settings` to `finetune`; `states` (one array an episode)
        to `imitate`; and `env` to `explore`. `settings` takes the keys of `adapt.<how>` in params.yaml; the others are
        as in the policy's run. Two choices of `how` take no evidence: `online` infers the task from its own steps as
        it acts, and `none` gives the prompt that the training tasks share.
        """
        policy = self.policy
        by_default = {
            "follow" if policy.helper(TaskCode) and not settings else "finetune": episodes,
            "imitate" if policy.inverse_dynamics else "match": states,
            "explore": env,
        }
        given = [default for default, value in by_default.items() if value is not None]
        if len(given) != 1 and (given or spelled_plainly(how) not in ("none", "online")):
            raise DpdtError('give exactly one of episodes, states and env, or else how="online"')
        name = spelled_plainly(how) or given[0]
        adaptation = required_adaptation(policy.origin.method, name)
        if adaptation.evidence is Sentence:
            raise DpdtError(
                f"{name} needs a sentence; use for_instruction, or the --instruction of export, record and evaluate"
            )
        if adaptation.only_chooses and len(self.tasks) < 2:
            raise DpdtError(f"{name} chooses among the training tasks, and this policy has only one; use finetune")
        labelled, left_out = sound_episodes(policy, [] if episodes is None else checked_episodes(policy, episodes))
        for notice in left_out:
            say(notice)
        seen = [] if states is None else [checked_states(policy, each) for each in states]
        count = len(labelled) or len(seen)
        implied = adaptation.playing_settings() if env is not None else {"episodes": count} if count else {}
        # The arguments, and not the saved settings, decide whether the evidence comes from an environment.
        scored = {k: v for k, v in policy.origin.adapt_settings.get(name, {}).items() if k not in adaptation.plays_when}
        chosen = validated(adaptation.settings, scored | implied | (settings or {}), f"{name}.")
        if adaptation.plays(chosen):
            if env is None:
                raise DpdtError(f"{name} tries the task out, so it needs an environment")
        elif adaptation.evidence is Demonstrations and not labelled:
            raise DpdtError(f"{name} needs episodes with actions")
        elif adaptation.evidence is States and not count:
            raise DpdtError(f"{name} needs states")

        occasion = Occasion(chosen, seed, range(len(self.tasks)), policy.origin.focus_steps)
        with opened_env(policy, env) as simulator:
            practice = None if simulator is None else Practice(one_env(policy, simulator), "", seed)
            evidence: Evidence
            if seen and adaptation.evidence is States:
                evidence = States.of(seen[: chosen.episodes])
            else:
                evidence = gather(adaptation, chosen, policy, labelled, practice)
            adapted = run_adaptation(name, adaptation, policy, evidence, occasion)
        return _announced(adapted)

    def improve(
        self, episodes: Iterable[Episode] | Episode, *, seed: int = 0, settings: dict[str, Any] | None = None
    ) -> Agent:
        """Returns a new agent, trained on this agent's rollouts with their `success` and any `intervention`.

        This agent is unchanged. `settings` takes the keys of `improve` in params.yaml.
        """
        if needs_task(self.policy):
            raise DpdtError(f"improve the agent that played the episodes, such as for_task({self.tasks[0]!r})")
        if isinstance(episodes, Mapping) and len(episodes) == 1:
            (episodes,) = episodes.values()
        if not (rollouts := checked_episodes(self.policy, episodes)):
            raise DpdtError("there are no episodes to improve on")
        chosen = validated(ImproveSettings, settings or {}, "improve.")
        improved = improve(self.policy, {None: rollouts}, chosen, seed, PhaseRunner(seed))
        for notice in improved.notices:
            say(notice)
        return Agent(improved.policy)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        save_checkpoint(self.policy, Path(path), overwrite=overwrite)
