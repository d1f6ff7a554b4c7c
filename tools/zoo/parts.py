"""What the logs are built from. A log is a class: its simulator, its demonstrator and the layout of its file."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.linalg import norm
from numpy.random import Generator
from numpy.typing import ArrayLike

Array = np.ndarray
Actions = Iterator[ArrayLike]
Script = Callable[[Array, Generator], Actions]


class Episode(NamedTuple):
    states: Array
    actions: Array
    rewards: Array
    success: bool


def reference_data(name: str) -> Path:
    if "DPDT_REFERENCE_DATA" not in os.environ:
        raise SystemExit("set DPDT_REFERENCE_DATA to the folder of third-party dataset files")
    return Path(os.environ["DPDT_REFERENCE_DATA"]) / name


def wrap(angle: Any) -> Any:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def capped(vector: Array, length: float) -> Array:
    return vector * min(1, length / (norm(vector) + 1e-9))


class Person:
    """A model of a person at a control: a pace for each episode, tremor, lag and hesitation. No person was recorded.

    `stride` is how far the robot goes in one step at full deflection.
    """

    def __init__(self, random: Generator, stride: float = 1, tremor: float = 0.1) -> None:
        self.random, self.stride, self.size, self.pace = random, stride, tremor, random.uniform(0.55, 1)
        self.shake, self.hand, self.stalled = np.zeros(()), np.zeros(()), 0

    def does(self, wanted: ArrayLike) -> Array:
        """The control follows the intention late, and shakes."""
        self.shake = 0.8 * self.shake + 0.6 * self.size * self.random.normal(size=np.shape(wanted))
        self.hand = (self.hand + wanted) / 2
        return self.hand + self.shake * (0.3 + min(norm(self.hand), 0.7))

    def towards(self, gap: Array) -> Array:
        """The deflection that closes a gap. Now and then the person stalls."""
        self.stalled = self.random.integers(3, 10) if self.random.random() < 0.015 else max(self.stalled - 1, 0)
        return self.does(capped(0.2 * gap / self.stride, 0 if self.stalled else self.pace))

    def reach(self, here: Array, goal: ArrayLike, near: float, *held: float) -> Actions:
        """Steers until `here`, which is a view of the changing state, is near the goal. `held` ends each action."""
        while norm(goal - here) > near:
            yield [*self.towards(goal - here), *held]

    def rest(self, least: int, most: int, *held: float) -> Actions:
        for _ in range(self.random.integers(least, most + 1)):
            yield [*self.does(0 * self.hand), *held]

    def lead(self, command: Array, goal: ArrayLike, near: float, *held: float) -> Actions:
        """As `reach`, for a control that commands positions. It moves `command` in place."""
        for deflection in self.reach(command, goal, near):
            command += self.stride * np.array(deflection)
            yield [*command, *held]


class Log(gymnasium.Env):
    """A subclass's docstring is its description. By default the simulator is `start` and `move`, on `self.state`."""

    kind, measure, suffix = "manipulation", "success", "csv"
    # These are the step limit, the steps a second, the recorded episodes and the scored ones.
    steps, rate, episodes, starts = 200, 20, 50, 40
    # The columns are named by these words, or else only counted. The file also holds the columns in `extras`.
    states: str | int
    actions: str | int
    extras = ""
    low: ArrayLike = -1
    high: ArrayLike = 1
    # The recording goes on for this many steps after its success.
    tail = 3
    # A log of real people has this in place of a script.
    recorded: Callable[[], list[Episode]] | None = None

    def __init__(self) -> None:
        states, actions = map(len, self.columns())
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, [states])
        self.action_space = gymnasium.spaces.Box(*(np.full(actions, each, "f") for each in (self.low, self.high)))

    @classmethod
    def columns(cls) -> tuple[list[str], list[str]]:
        if isinstance(cls.states, int):
            return [f"obs_{n}" for n in range(cls.states)], [f"action_{n}" for n in range(cls.actions)]
        return [f"state.{word}" for word in cls.states.split()], [f"action.{word}" for word in cls.actions.split()]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.state, self.reward, self.over = np.array(self.start(self.np_random), float), None, False
        return self.state.astype("f"), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        success = bool(self.move(self.state, np.clip(action, self.low, self.high).astype(float)) and not self.over)
        info = {"success": success} if self.measure == "success" else {}
        return self.state.astype("f"), float(success if self.reward is None else self.reward), self.over, False, info

    def start(self, random: Generator) -> ArrayLike:
        """Gives the first state."""
        raise NotImplementedError

    def move(self, s: Array, a: Array) -> Any:
        """Changes the state in place, and says whether the task is done. It sets `over` at a failure that is final."""
        raise NotImplementedError

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        """Demonstrates one episode. It sees only `s`, the logged state, which changes in place after each action."""
        raise NotImplementedError

    @classmethod
    def demonstrator(cls, folder: Path) -> Script:
        return cls.script


class Borrowed(Log):
    """A registered simulator of another package. A goal that it holds apart goes at the end of the state."""

    source: str
    arguments: Mapping[str, Any] = {}

    def __init__(self) -> None:
        super().__init__()
        self.inner = self.simulator()

    @classmethod
    def simulator(cls) -> Any:
        return gymnasium.make(cls.source, disable_env_checker=True, **cls.arguments).unwrapped

    def flat(self, seen: Any) -> Array:
        return np.r_[seen["observation"], seen["desired_goal"]] if isinstance(seen, dict) else seen

    def start(self, random: Generator) -> Array:
        return self.flat(self.inner.reset(seed=int(random.integers(2**31)))[0])

    def move(self, s: Array, a: Array) -> Any:
        seen, self.reward, self.over, _, info = self.inner.step(a)
        s[:] = self.flat(seen)
        return info.get("success", info.get("is_success"))


class MetaWorld(Borrowed):
    """A task of Meta-World with its goal shown. The state is the hand, its opening, the object and the goal."""

    states, actions = "hand_x hand_y hand_z opening part_x part_y part_z goal_x goal_y goal_z", "dx dy dz grip"
    rate, starts = 80, 30

    @classmethod
    def simulator(cls) -> Any:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE

        sawyer = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{cls.source}-v3-goal-observable"](seed=0)
        sawyer._freeze_rand_vec, sawyer.seeded_rand_vec = False, True
        return sawyer

    def flat(self, seen: Any) -> Array:
        return np.r_[seen[:7], seen[-3:]]

    def start(self, random: Generator) -> Array:
        self.inner.seed(int(random.integers(2**31)))
        return self.flat(self.inner.reset()[0])


class Fetch(Borrowed):
    """A task of the Fetch arm, whose block starts well away from its goal."""

    steps, rate = 120, 25

    def start(self, random: Generator) -> Array:
        while norm((s := super().start(random))[3:6] - s[-3:]) < 0.1:
            pass
        return s


class Gait(Borrowed):
    """A walking robot, whose expert is trained here by PPO. Its sampling noise is added to its clipped mean action."""

    kind, measure, steps, starts = "gait", "return", 1000, 10
    training_steps = 1_000_000
    # These arguments of the simulator hold only while the expert is trained.
    shaping: Mapping[str, Any] = {}

    @classmethod
    def demonstrator(cls, folder: Path) -> Script:
        import torch
        from stable_baselines3 import PPO
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.vec_env import VecNormalize

        if not (path := folder / "expert.zip").exists():
            envs = make_vec_env(lambda: gymnasium.make(cls.source, **cls.arguments, **cls.shaping), 32, seed=0)
            envs = VecNormalize(envs)
            shape = {"net_arch": [128, 128], "activation_fn": torch.nn.ELU, "log_std_init": -1.0}
            model = PPO("MlpPolicy", envs, lambda left: 1e-3 * left, 128, 512, 5, policy_kwargs=shape, seed=0)
            model.learn(cls.training_steps)
            model.seen = envs.obs_rms.mean, np.sqrt(envs.obs_rms.var + 1e-8)
            model.save(path)
        expert = PPO.load(path, device="cpu")
        (mean, scale), spread = expert.seen, expert.policy.log_std.exp().detach().numpy()

        def script(s: Array, random: Generator) -> Actions:
            while True:
                yield random.normal(expert.predict(((s - mean) / scale).clip(-10, 10), deterministic=True)[0], spread)

        return script
