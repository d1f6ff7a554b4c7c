"""Serves one client of the policy server, and tracks its episodes, their history and their task."""

import asyncio
import secrets
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from dpdt.api.agent import Agent
from dpdt.api.validation import by_name, checked_observation, known_keys, unknown_key_notice
from dpdt.controller import Pace
from dpdt.data.columns import ACTION_UNKNOWN
from dpdt.deploy.policy_version import LoadedVersion
from dpdt.deploy.recorder import Log, Recorder, as_bytes
from dpdt.deploy.requests import OWN_KEYS, Dialect, action_in, flag, prompt_in
from dpdt.errors import DpdtError

MOST_NOTICES = 100
# A pause is a silence longer than both this many seconds and this many requests at the data's rate.
PAUSE_SECONDS, PAUSE_STEPS = 1.0, 5
# A change of state is sudden if it is over this many times the previous step's change.
SUDDEN = 4
# Seconds that a step with an outcome waits for the disk, so that its own reply can report a failed write.
DISK_SECONDS = 0.25
NO_ACTION = "a step with `intervention` came with no `action` or later `previous_action`, so it cannot be learned from"
OTHER_EPISODE = "`success` came with a state and another episode's name, and is not stored; send that outcome alone"


@dataclass(frozen=True)
class Candidate:
    version: LoadedVersion
    # The share of episodes that the candidate gets.
    share: float


@dataclass
class _Episode:
    version: LoadedVersion
    agent: Agent
    log: Log | None
    # The outcome that the steps' `success` fields have given so far.
    success: bool | None = None
    # For the last step: how far the state moved, whether a person drove, and whether their action is yet to be sent.
    change: np.ndarray | float = 0
    was_driven: bool = False
    owes_action: bool = False
    was_refused: bool = False


class Session:
    """Splits a client's steps into episodes. A client that signals them, by `reset` or an outcome, is believed.

    openpi's `reset()` sends nothing, so for any other client a pause or a jump of the state begins an episode.
    """

    def __init__(self, dialect: Dialect | None = None, recorder: Recorder | None = None) -> None:
        self._dialect, self._recorder = dialect or Dialect(), recorder
        self._episode: _Episode | None = None
        self._prompt: str | None = None
        self._signals, self._answered, self._pace = False, time.monotonic(), Pace()
        # The logs that may still turn out to be incomplete, and the notices that the client has had.
        self._logs, self._said = list[Log](), set[str]()

    async def answer(
        self, live: LoadedVersion, request: dict[str, Any], candidate: Candidate | None = None
    ) -> dict[str, Any]:
        request = self._dialect.translated(request)
        if "state" not in request and (success := flag(request, "success")) is not None:
            reply, notices = await self._label(request, success=success), list[str]()
        else:
            try:
                reply, notices = await self._step(live, candidate, request)
            except Exception:
                if self._episode:
                    self._episode.was_refused = True
                raise
            finally:
                self._answered = time.monotonic()
        notices = [each for each in notices if each not in self._said][: max(0, MOST_NOTICES - len(self._said))]
        self._said.update(notices)
        notices += self._losses()
        for notice in notices:
            # The log may lie on a full disk.
            with suppress(OSError):
                print(notice, file=sys.stderr, flush=True)
        return reply | ({"warnings": notices} if notices else {})

    def close(self, *, told: bool) -> None:
        """Ends the running episode. With no success it is a failure only if the client `told` of the end."""
        if self._episode and self._episode.log:
            self._episode.log.add({"end" if told else "closed": True})
        self._episode = None

    def _losses(self) -> list[str]:
        notices, running = [], self._episode and self._episode.log
        for log in list(self._logs):
            if (log.written.done() and log is not running) or log.loss:
                self._logs.remove(log)
                if log.loss:
                    notices.append(f"episode {log.name} is not recorded in full, and may lack its outcome: {log.loss}")
        return notices

    def _amend(self, request: dict[str, Any]) -> None:
        if (episode := self._episode) and episode.log and request.get("previous_action") is not None:
            executed = action_in(request, "previous_action", episode.agent.policy.spec.action_dim)
            episode.log.add({"executed": as_bytes(executed)})
            episode.owes_action = False

    async def _label(self, request: dict[str, Any], *, success: bool) -> dict[str, Any]:
        """Stores an outcome sent with no state, for the named episode, or else for the running one, which ends."""
        episode = self._episode
        running = episode.log.name if episode and episode.log else None
        name = request.get("episode", running)
        # A refusal after a success may have been the first step of an episode that the client did not signal.
        is_unsure = episode and episode.success and episode.was_refused and not (success or "episode" in request)
        try:
            if self._recorder:
                if name is None or is_unsure:
                    raise DpdtError("the outcome is not stored, since its episode is unclear; give it an `episode`")
                await self._recorder.label(name, success=success)
        finally:
            if name == running:
                self._signals = True
                try:
                    self._amend({} if is_unsure else request)
                finally:
                    self.close(told=False)
        return {"episode": name}

    async def _end_if_told(self, request: dict[str, Any]) -> str | None:
        """Ends the episode on a `reset` or a new prompt, and returns the prompt.

        The episode ends even if the step is then refused, so that a later outcome is not attributed to it.
        """
        self._signals |= request.get("reset") is not None
        episode, prompt = self._episode, self._prompt
        try:
            prompt = prompt_in(request, prompt)
            self._amend(request)
        finally:
            if flag(request, "reset") or prompt != self._prompt:
                self.close(told=True)
        if episode and episode.success is False and not self._episode:
            await _on_disk(episode.log)
        return prompt

    async def _begin(self, prompt: str | None, live: LoadedVersion, candidate: Candidate | None) -> _Episode:
        """Begins an episode. With a `candidate`, its policy is drawn at random, and it counts in the trial."""
        version = candidate.version if candidate and secrets.SystemRandom().random() < candidate.share else live
        # A task's policy may have to be made, which must not hold up the other clients.
        policy, log = await asyncio.to_thread(version.policy_for, prompt), None
        if self._recorder:
            log = Log(
                self._recorder,
                policy=version.version.digest,
                task=version.task_of(policy, prompt),
                rate=policy.origin.rate,
                trial=candidate and [live.version.digest, candidate.version.version.digest],
                share=candidate and candidate.share,
            )
            self._logs.append(log)
        self._episode, self._prompt = _Episode(version, Agent(policy), log), prompt
        return self._episode

    async def _step(
        self, live: LoadedVersion, candidate: Candidate | None, request: dict[str, Any]
    ) -> tuple[dict[str, Any], list[str]]:
        now, played, contract = time.monotonic(), self._dialect.played, live.contract
        prompt, request = await self._end_if_told(request), self._dialect.checked_step(request, contract.cameras)
        episode = self._episode or await self._begin(prompt, live, candidate)
        agent, before = episode.agent, episode.agent._states
        named, is_single = checked_observation(agent.policy, contract, request)
        if not is_single:
            raise DpdtError("a request must hold one `state`, and not a batch")
        told, success = action_in(request, "action", len(contract.action_names)), flag(request, "success")
        is_driven, states = bool(flag(request, "intervention")), named["observations"]

        def act(by: Agent) -> np.ndarray:
            with torch.inference_mode():
                is_named = by_name(contract, request) is not None
                action = by._act(named, request.get("reward"), is_single=True, is_named=is_named)
                return by._planned(action, self._dialect.rows)

        # A person may take a while to take over, and move the robot fast.
        is_alone = bool(before.size) and not (is_driven or episode.was_driven)
        pause = max(PAUSE_SECONDS, PAUSE_STEPS / (contract.rate or np.inf)) * played
        paused = is_alone and not self._signals and now - self._answered > pause
        # In a new task, things move that never did in training. Only a pose is held to its speed in training.
        usual = 0 if agent._commands_poses else np.inf if self._signals else SUDDEN * episode.change
        jumped = is_alone and bool(agent._jumps(states, played, usual)[0])
        if jumped and not paused and agent._commands_poses:
            # Continuing from a sensor glitch would limit the action's change around a pose where the robot is not.
            act(probe := agent._afresh(played))
            if float(probe.distance or 0) > 2 * max(1, float(agent.distance or 0)):
                raise DpdtError("the state jumped to far from the training data; if an episode began, send `reset`")
        if paused or (jumped and not self._signals):
            self.close(told=False)
            # A pause alone may be a stall in mid-motion, where a trial must not change the policy.
            offered = (episode.version, None) if candidate and not jumped else (live, candidate)
            episode = await self._begin(prompt, *offered)
            agent = episode.agent = agent._afresh(1) if episode.agent.policy is agent.policy else episode.agent
        elif jumped or episode.was_driven or self._dialect.rows > 1:
            # The agent's last action chunk and action say nothing about where the robot is now.
            agent = agent._afresh(played)

        began, actions = time.perf_counter(), act(agent)
        timing = {"infer_ms": 1000 * (time.perf_counter() - began)}
        commands = actions.round().astype(np.int64) if contract.is_discrete else actions
        reply: dict[str, Any] = {"actions": commands, "policy": episode.version.version.digest, "server_timing": timing}
        reply |= {} if agent.distance is None else {"distance": float(agent.distance)}
        known = [*known_keys(agent.policy), *OWN_KEYS]
        unknown = [key[:100] for key in request if key not in known][:MOST_NOTICES]
        notices = [_unknown_key_notice(key, *known) for key in unknown] + [NO_ACTION] * episode.owes_action
        notices += self._pace.notices(contract.rate and contract.rate / played, now)
        episode.change = np.abs(states - before) if before.size else 0
        episode.agent, episode.was_driven, episode.was_refused = agent, is_driven, False
        if log := episode.log:
            if success is not None and request.get("episode", log.name) != log.name:
                success, notices = None, [*notices, OTHER_EPISODE]
            reply["episode"], episode.owes_action = log.name, is_driven and told is None
            step = {"state": states, "action": actions[0] if told is None else told}
            step |= {name: named[name] for name in contract.columns}
            marks = {"success": success, "intervention": is_driven, ACTION_UNKNOWN: episode.owes_action}
            images = {name: request[name] for name in contract.cameras}
            log.add({key: as_bytes(values) for key, values in step.items()} | marks | {"images": images})
            if success is not None and not episode.success:
                episode.success = success
                await _on_disk(log if success else None)
        return reply, notices


@lru_cache(MOST_NOTICES)
def _unknown_key_notice(key: str, *known: str) -> str:
    """Caches the notice, since a client sends the same keys at every step, and finding a similar key is slow."""
    return unknown_key_notice(key, list(known))


async def _on_disk(log: Log | None) -> None:
    if log:
        await asyncio.wait([asyncio.wrap_future(log.written)], timeout=DISK_SECONDS)
