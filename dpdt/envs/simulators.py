"""Steps a batch of environments on every core. Results do not depend on how many cores there are."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Self

import gymnasium
import numpy as np

from dpdt.envs.rendering import prepare_rendering
from dpdt.envs.sensing import Senses, image_from, sensing
from dpdt.envs.suite import Suite
from dpdt.errors import DpdtError

# observation, reward, terminated, truncated, success (None where the task defines none)
Outcome = tuple[np.ndarray, float, bool, bool, bool | None]
# With fewer environments than this, a worker costs more than it saves.
ENVS_A_WORKER = 4
# Enough to keep the matrix products efficient; a Meta-World environment takes 25 MB.
EPISODES_A_BATCH = 50


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _sensing_env(make_env: Callable[..., gymnasium.Env], senses: Senses, task: str) -> gymnasium.Env:
    if not senses.cameras:
        return sensing(make_env(task), senses)
    prepare_rendering(needs_opengl=False)
    try:
        return sensing(make_env(task, "rgb_array"), senses)
    except DpdtError:  # it takes no render_mode, and may give its images in `info`
        return sensing(make_env(task), senses)


def lacks_cameras(suite: Suite, cameras: Mapping[str, Sequence[int]]) -> str | None:
    """Returns why the suite's simulator cannot give images of these heights and widths, or None if it can."""
    assert suite.make_env is not None
    try:
        with _sensing_env(suite.make_env, Senses(cameras=list(cameras)), suite.tasks[0]) as env:
            info = env.reset(seed=0)[1]
            for camera, (height, width) in cameras.items():
                image = image_from(env, info, camera, is_only=len(cameras) == 1)
                if camera not in info and np.shape(image)[:2] != (height, width):
                    return f"the environment draws at another size than {camera} has, and so perhaps another view"
    except DpdtError as error:
        return str(error)
    return None


class _Share:
    """Holds the environments that one process steps."""

    def __init__(self, make_env: Callable[[str], gymnasium.Env]) -> None:
        self.make_env = make_env
        self.envs: list[tuple[str, gymnasium.Env]] = []

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]:
        # Building a Meta-World environment takes as long as half an episode, so they are reused.
        spare: dict[str, list[gymnasium.Env]] = {task: [] for task, _ in starts}
        for task, env in self.envs:
            spare[task].append(env) if task in spare else env.close()
        self.envs = []
        for task, _ in starts:
            self.envs.append((task, spare[task].pop() if spare[task] else self.make_env(task)))
        self.envs += [(task, env) for task, envs in spare.items() for env in envs]
        return [env.reset(seed=seed)[0] for (_, env), (_, seed) in zip(self.envs, starts, strict=False)]

    def step(self, actions: Sequence[np.ndarray | None]) -> list[Outcome | None]:
        return [
            None if action is None else _step(env, action) for (_, env), action in zip(self.envs, actions, strict=False)
        ]


def _step(env: gymnasium.Env, action: np.ndarray) -> Outcome:
    observation, reward, terminated, truncated, info = env.step(action)
    success = info.get("success", info.get("is_success"))
    return observation, float(reward), terminated, truncated, None if success is None else bool(success)


def _serve(make_env: Callable[[str], gymnasium.Env], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    share = _Share(make_env)
    try:
        while True:
            request, items = pipe.recv()
            try:
                reply = getattr(share, request)(items)
            except Exception as error:  # any class may be raised here, and not all can be pickled
                reply = DpdtError(f"the simulator failed in its {request}: {type(error).__name__}: {error}")
            pipe.send(reply)
    except (EOFError, ConnectionError):  # the parent has finished, or was killed
        return


class Simulators:
    batch = EPISODES_A_BATCH

    def __init__(self, suite: Suite, cores: int | None = None, senses: Senses | None = None) -> None:
        if suite.make_env is None or suite.horizon is None:
            raise DpdtError(f"suite {suite.name} has no simulator; declare its env_id")
        self.horizon = suite.horizon
        self._cores = (cores or usable_cores()) if suite.parallel else 1
        self._local = _Share(partial(_sensing_env, suite.make_env, senses or Senses()))
        self._pipes: list[Connection] = []
        self._shares = 1

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]:
        """Begins one episode for each (task, seed)."""
        self._shares = max(1, min(self._cores, len(starts) // ENVS_A_WORKER))
        context = multiprocessing.get_context("spawn")
        while len(self._pipes) < self._shares - 1:
            ours, theirs = context.Pipe()
            context.Process(target=_serve, args=(self._local.make_env, theirs), daemon=True).start()
            theirs.close()
            self._pipes.append(ours)  # type: ignore[arg-type, unused-ignore]
        return self._scatter("reset", starts)

    def step(self, actions: Sequence[np.ndarray | None]) -> list[Outcome | None]:
        """Steps each environment, except those whose action is None."""
        return self._scatter("step", actions)

    def _scatter(self, request: str, items: Sequence[Any]) -> list[Any]:
        shares = self._shares
        pipes = list(enumerate(self._pipes[: shares - 1], start=1))
        for index, pipe in pipes:
            pipe.send((request, items[index::shares]))
        results: list[Any] = [None] * len(items)
        results[::shares] = getattr(self._local, request)(items[::shares])
        for index, pipe in pipes:
            if isinstance(reply := pipe.recv(), DpdtError):
                raise reply
            results[index::shares] = reply
        return results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._local.reset([])
        for pipe in self._pipes:
            pipe.close()


class UntilSuccess(Simulators):
    """Ends each episode `more` steps after its first success, for tasks in which success at any step counts."""

    def __init__(self, suite: Suite, cores: int | None = None, senses: Senses | None = None, more: int = 0) -> None:
        super().__init__(suite, cores, senses)
        self._more, self._since = more, np.zeros(0, int)

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]:
        self._since = np.zeros(len(starts), int)
        return super().reset(starts)

    def step(self, actions: Sequence[np.ndarray | None]) -> list[Outcome | None]:
        outcomes = super().step(actions)
        self._since += (self._since > 0) | np.array([bool(each and each[4]) for each in outcomes])
        ends = (self._since > self._more).tolist()
        return [each and (*each[:3], each[3] or end, each[4]) for each, end in zip(outcomes, ends, strict=True)]


class OneEnv:
    """Presents a user's own environment as a batch that holds one episode."""

    batch = 1

    def __init__(self, env: gymnasium.Env, horizon: int) -> None:
        self.env, self.horizon = env, horizon

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]:
        ((_, seed),) = starts
        return [self.env.reset(seed=seed)[0]]

    def step(self, actions: Sequence[np.ndarray | None]) -> list[Outcome | None]:
        return [None if action is None else _step(self.env, action) for action in actions]
