"""One client of the server: its episodes, their history and their task."""

import asyncio
import secrets
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dpdt.api.agent import Agent
from dpdt.api.validation import known_keys, unknown_key_notice
from dpdt.data.columns import ACTION_UNKNOWN
from dpdt.deploy.policy_version import LoadedVersion
from dpdt.deploy.recorder import Recorder
from dpdt.deploy.requests import OWN_KEYS, Dialect, action_in, checked_state, flag
from dpdt.errors import DpdtError
from dpdt.policy.guard import Guard
from dpdt.sensors import cameras_of

MOST_UNKNOWN_KEYS = 50
# A pause is a silence of this long, and of this many requests at the data's rate.
PAUSE_SECONDS, PAUSE_STEPS = 1.0, 5
# Times the change of the step before.
SUDDEN = 4
NO_ACTION = "a step with `intervention` came with no `action` or later `previous_action`, so it cannot be learned from"


@dataclass(frozen=True)
class Candidate:
    version: LoadedVersion
    # Of the episodes.
    share: float


class Session:
    """openpi's `reset()` sends nothing, so a pause or a jump of the state also begins an episode."""

    def __init__(self, dialect: Dialect | None = None, recorder: Recorder | None = None) -> None:
        self._dialect, self._recorder = dialect or Dialect(), recorder
        self._agent: Agent | None = None
        self._prompt: str | None = None
        self._digest, self._named = "", set[str]()
        # The state that it last acted in; None once the episode has ended.
        self._state: np.ndarray | None = None
        self._change: np.ndarray | float = 0
        self._answered = time.monotonic()
        # The latest recorded episode; and of its last step, whether a person drove, and with an action not yet told.
        self._episode: str | None = None
        self._is_open = self._was_driven = self._owes_action = False

    async def answer(
        self, version: LoadedVersion, request: dict[str, Any], candidate: Candidate | None = None
    ) -> dict[str, Any]:
        request, policy = self._dialect.translated(request), version.agent.policy
        if "state" not in request and (success := flag(request, "success")) is not None:
            return self._label(request, policy.spec.action_dim, success=success)
        state, prompt = checked_state(request), request.get("prompt", self._prompt) or None
        pause = max(PAUSE_SECONDS, PAUSE_STEPS / (policy.origin.rate or np.inf)) * self._dialect.played
        is_helped = bool(self._was_driven or flag(request, "intervention"))
        # A person may take a while to take over, and move the robot fast.
        if flag(request, "reset") or (time.monotonic() - self._answered > pause and not is_helped):
            self._state = None
        try:
            return await self._step(version, candidate, request, prompt, state, not is_helped and self._is_jump(state))
        finally:
            self._answered = time.monotonic()

    def close(self) -> None:
        if self._recorder and self._episode and self._is_open:
            self._recorder.end(self._episode)
        self._is_open = self._was_driven = self._owes_action = False

    def _label(self, request: dict[str, Any], action_dim: int, *, success: bool) -> dict[str, Any]:
        """An outcome with no state is of the named episode, or else ends this client's latest."""
        name = request.get("episode", self._episode)
        if is_own := name == self._episode:
            self._amend(action_in(request, "previous_action", action_dim))
            self.close()
            self._state = None
        if self._recorder:
            self._recorder.label(name, success=success, is_own=is_own)
        return {"episode": name}

    def _amend(self, executed: np.ndarray | None) -> None:
        if self._recorder and self._episode and self._is_open and executed is not None:
            self._recorder.executed(self._episode, executed)
            self._owes_action = False

    async def _step(
        self,
        live: LoadedVersion,
        candidate: Candidate | None,
        request: dict[str, Any],
        prompt: str | None,
        state: np.ndarray,
        is_jump: bool,
    ) -> dict[str, Any]:
        agent, version, size = self._agent, None, live.agent.policy.spec.action_dim
        told, executed = action_in(request, "action", size), action_in(request, "previous_action", size)
        marks = {"success": flag(request, "success"), "intervention": bool(flag(request, "intervention"))}
        # The new episode is kept only once it has an action, so a refused jump leaves the old one as it was.
        if agent is None or self._state is None or is_jump or prompt != self._prompt:
            version = candidate.version if candidate and secrets.SystemRandom().random() < candidate.share else live
            # A sentence encoder may have to be read, which must not hold up the other clients.
            policy = await asyncio.to_thread(version.policy_for, prompt)
            if prompt != self._prompt:
                self._prompt, self._state, is_jump = prompt, None, False
            agent = (
                agent._next_episode(keep_images=not request.get("reset"))
                if agent and agent.policy is policy
                else Agent(policy)
            )
        elif self._was_driven or self._dialect.rows > 1:
            # Its last plan and action say nothing of where the robot is now.
            agent = agent._next_episode(keep_images=True, steps=self._dialect.played)
        keys, began = known_keys(agent.policy), time.perf_counter()
        with torch.inference_mode():
            action = agent.act({key: request[key] for key in keys if key in request}, request.get("reward"))
            actions = agent._planned(action, self._dialect.rows)
        if is_jump and self._is_glitch(agent):
            raise DpdtError("the state jumped to far from the training data; if an episode began, send `reset`")
        timing = {"infer_ms": 1000 * (time.perf_counter() - began)}

        self._amend(executed)
        notices = self._once([NO_ACTION] * self._owes_action)
        if version:
            self._begin(version, agent, live, candidate)
        self._change = 0 if self._state is None else np.abs(state - self._state)
        self._agent, self._state, self._was_driven = agent, state, bool(marks["intervention"])
        reply: dict[str, Any] = {"actions": actions, "policy": self._digest, "server_timing": timing}
        if self._recorder and self._episode:
            self._owes_action, cameras = self._was_driven and told is None, cameras_of(agent.policy)
            columns = {key: request[key] for key in keys if key in request and key not in cameras}
            columns["action"], marks[ACTION_UNKNOWN] = action if told is None else told, self._owes_action
            self._recorder.step(self._episode, columns, {name: request[name] for name in cameras}, marks)
            reply["episode"] = self._episode
        reply |= {} if agent.distance is None else {"distance": float(agent.distance)}
        unknown = [key[:100] for key in request if key not in (*keys, *OWN_KEYS)][:MOST_UNKNOWN_KEYS]
        notices += self._once(
            [unknown_key_notice(key, [*keys, *OWN_KEYS]) for key in unknown if key not in self._named]
        )
        self._named.update(unknown if len(self._named) < 2 * MOST_UNKNOWN_KEYS else ())
        return reply | ({"warnings": notices} if notices else {})

    def _begin(self, version: LoadedVersion, agent: Agent, live: LoadedVersion, candidate: Candidate | None) -> None:
        self.close()
        self._digest, origin, spec = version.version.digest, agent.policy.origin, agent.policy.spec
        if self._recorder:
            self._is_open, self._episode = True, self._recorder.begin(
                policy=self._digest,
                task=version.task_of(agent.policy, self._prompt),
                observation_names=origin.observation_names,
                action_names=origin.action_names,
                sensed=[name for name in spec.sensors if name not in spec.cameras],
                rate=origin.rate,
                trial=candidate and [live.version.digest, candidate.version.version.digest],
                share=candidate and candidate.share,
            )  # fmt: skip

    def _is_glitch(self, after: Agent) -> bool:
        """To begin at one would limit the change from a pose where the robot is not."""
        before, guard = self._agent, after.policy.helper(Guard)
        if not (before and guard and guard.pose_matrix.any()) or before.distance is None or after.distance is None:
            return False
        return float(after.distance) > 2 * max(1, float(before.distance))

    def _is_jump(self, state: np.ndarray) -> bool:
        guard = self._agent and self._agent.policy.helper(Guard)
        if not guard or self._state is None or len(self._state) != len(state):
            return False
        # In a new task, things move that never did in training. Only a pose is held to its old speed.
        usual = 0 if guard.pose_matrix.any() else SUDDEN * self._change
        most = self._dialect.played * guard.max_jump.cpu().numpy()
        return bool((np.abs(state - self._state) > np.maximum(most, usual)).any())

    def _once(self, notices: list[str]) -> list[str]:
        """Those that this client has not had. They go to the log too."""
        new = [each for each in notices if each not in self._named][: max(0, 2 * MOST_UNKNOWN_KEYS - len(self._named))]
        self._named.update(new)
        for notice in new:
            with suppress(OSError):
                print(notice, file=sys.stderr, flush=True)
        return new
