"""Scores a policy in a log's simulator, one episode after another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tools.zoo.parts import Array, Episode, Log, Script

Act, Reset = Callable[[Array], ArrayLike], Callable[[], Any]
# Recordings start from the seeds 0, 1, 2 and so on, and scored episodes from this one on.
FIRST_SCORED = 1_900_000_000


def play(env: Log, act: Act, seed: int, *, tail: int = 0, refusals: tuple[type[Exception], ...] = ()) -> Episode:
    """Plays until `tail` steps after a success. One of the `refusals`, or an action that is not finite, ends it."""
    state, steps, last, success = env.reset(seed=seed)[0], [], env.steps, False
    while len(steps) < last and not env.over:
        try:
            action = np.asarray(act(state.copy()), "f")
        except refusals:
            break
        if not np.isfinite(action).all():
            break
        after, reward, _, _, info = env.step(action := action.clip(env.action_space.low, env.action_space.high))
        steps.append((state, action, reward))
        if info.get("success") and not success:
            last, success = len(steps) + tail, True
        state = after
    return Episode(*(np.array([step[column] for step in steps], "f") for column in range(3)), success)


def rollouts(
    log: type[Log], act: Act, reset: Reset, starts: int | None = None, refusals: tuple[type[Exception], ...] = ()
) -> list[Episode]:
    """Plays the log's scored starts, or the first few of them."""
    with log() as env:
        played = []
        for number in range(starts or log.starts):
            reset()
            played.append(play(env, act, FIRST_SCORED + number, refusals=refusals))
        return played


def demonstration(env: Log, script: Script, seed: int) -> Episode:
    """A script that has finished holds its last action."""
    seen, last = np.zeros(env.observation_space.shape), np.zeros(env.action_space.shape)
    actions = script(seen, np.random.default_rng([seed, 1]))

    def act(state: Array) -> Array:
        seen[:] = state
        last[:] = next(actions, last)
        return last

    return play(env, act, seed, tail=env.tail)
