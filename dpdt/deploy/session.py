"""One client of the server: its requests, its history and its task."""

import asyncio
import sys
import time
from typing import Any

import numpy as np
import torch

from dpdt.api.agent import Agent
from dpdt.api.validation import known_keys, unknown_key_notice
from dpdt.deploy.policy_version import LoadedVersion
from dpdt.errors import DpdtError
from dpdt.limits import DIMENSIONS, check_limit
from dpdt.policy.guard import Guard

OWN_KEYS = ("prompt", "reset", "reward")
LONGEST_PROMPT, MOST_UNKNOWN_KEYS = 1000, 50
# A pause is a silence of this long, and of this many steps at the data's rate.
PAUSE_SECONDS, PAUSE_STEPS = 1.0, 5
# Times the change of the step before.
SUDDEN = 4


def _checked(request: dict[str, Any]) -> np.ndarray:
    """The state. Sizes are checked before anything is copied."""
    prompt, state = request.get("prompt"), request.get("state")
    if not (prompt is None or (isinstance(prompt, str) and len(prompt) <= LONGEST_PROMPT)):
        raise DpdtError(f"prompt must be a task's name or a sentence, of at most {LONGEST_PROMPT} letters")
    if not isinstance(request.get("reset", False), int):
        raise DpdtError("reset must be true or false")
    if not isinstance(state, list | np.ndarray) or np.ndim(state) != 1:
        raise DpdtError("a request must hold `state`, as one vector")
    check_limit("the number of state values", len(state), DIMENSIONS)
    return np.asarray(state, float)


class Session:
    """openpi's `reset()` sends nothing, so a pause or a jump of the state also begins an episode."""

    def __init__(self) -> None:
        self._agent: Agent | None = None
        self._prompt: str | None = None
        self._digest, self._named = "", set[str]()
        # The state that it last acted in; None once the episode has ended.
        self._state: np.ndarray | None = None
        self._change: np.ndarray | float = 0
        self._answered = time.monotonic()

    async def answer(self, version: LoadedVersion, request: dict[str, Any]) -> dict[str, Any]:
        policy, silence = version.agent.policy, time.monotonic() - self._answered
        state = _checked(request)
        prompt = request.get("prompt", self._prompt) or None
        if request.get("reset") or silence > max(PAUSE_SECONDS, PAUSE_STEPS / (policy.origin.rate or np.inf)):
            self._state = None
        try:
            return await self._step(version, request, prompt, state)
        finally:
            self._answered = time.monotonic()

    async def _step(self, version: LoadedVersion, request: dict, prompt: str | None, state: np.ndarray) -> dict:
        agent, digest, is_jump = self._agent, self._digest, self._is_jump(state)
        # The new episode is kept only once it has an action, so a refused jump leaves the old one as it was.
        if agent is None or self._state is None or is_jump or prompt != self._prompt:
            # A sentence encoder may have to be read, which must not hold up the other clients.
            policy, digest = await asyncio.to_thread(version.policy_for, prompt), version.version.digest
            if prompt != self._prompt:
                self._prompt, self._state, is_jump = prompt, None, False
            agent = (
                agent._next_episode(keep_images=not request.get("reset"))
                if agent and agent.policy is policy
                else Agent(policy)
            )
        keys, began = known_keys(agent.policy), time.perf_counter()
        with torch.inference_mode():
            action = agent.act({key: request[key] for key in keys if key in request}, request.get("reward"))
        if is_jump and self._is_glitch(agent):
            raise DpdtError("the state jumped to far from the training data; if an episode began, send `reset`")
        self._change = 0 if self._state is None else np.abs(state - self._state)
        self._agent, self._digest, self._state = agent, digest, state
        reply = {"actions": action[None], "policy": digest}
        reply |= {} if agent.distance is None else {"distance": float(agent.distance)}
        reply |= {"warnings": notices} if (notices := self._unknown(request, [*keys, *OWN_KEYS])) else {}
        return reply | {"server_timing": {"infer_ms": 1000 * (time.perf_counter() - began)}}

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
        return bool((np.abs(state - self._state) > np.maximum(guard.max_jump.cpu().numpy(), usual)).any())

    def _unknown(self, request: dict[str, Any], known: list[str]) -> list[str]:
        keys = [key for key in request if key not in known and key[:100] not in self._named]
        keys = [key[:100] for key in keys[: MOST_UNKNOWN_KEYS - len(self._named)]]
        self._named.update(keys)
        for notice in (notices := [unknown_key_notice(key, known) for key in keys]):
            print(notice, file=sys.stderr, flush=True)
        return notices
