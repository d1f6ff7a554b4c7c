"""The logs. Each is files and at most an environment: nothing else is told to any learner."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from data_prep.convert import convert
from dpdt.config.schema import META_WORLD, ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.reading import Store
from dpdt.data.store import write_store
from dpdt.envs.meta_world import HORIZON, SeededGoal
from tools.gauntlet import experts
from tools.gauntlet.spoiling import SPOILS, spoiled, spoiled_env
from tools.zoo.square import SOURCE

Episodes = dict[str, list[Episode]]
gymnasium.register("gauntlet/MetaWorld-v0", partial(SeededGoal, show_goal=True), max_episode_steps=HORIZON)
CHEETAH_UNSEEN = (2, 7, 15, 23, 26)


@dataclass(frozen=True)
class Log:
    what: str
    make: Callable[[Path], Episodes]
    # Keys of params.yaml that name the environment.
    env: dict[str, Any] = field(default_factory=dict)
    measure: str = "return"
    # Of evaluation, for each task.
    episodes: int = 20
    # Whether we are scored by Meta-World's protocol. Peers play fresh goals.
    is_official: bool = False

    def store(self, path: Path) -> Store:
        if not path.exists():
            write_store(path, self.make(path.parent))
        return Store(path)


def _all(store: Store) -> Episodes:
    return {task: list(store.load(task)) for task in store.tasks}


def _files(name: str, pick: Callable[[Episodes], Episodes] = dict) -> Callable[[Path], Episodes]:
    def make(folder: Path) -> Episodes:
        if not (path := folder / f"{name.replace('/', '-')}.whole").exists():
            convert([Path(os.environ["DPDT_REFERENCE_DATA"]) / name], path, ReadOptions(), cameras=())
        return pick(_all(Store(path)))

    return make


def _env(env_id: str, **by_task: dict[str, Any]) -> dict[str, Any]:
    return {"suites": {"custom": {"env_id": env_id, "env_args": by_task}}}


def _seen(tasks: Episodes) -> Episodes:
    return {task: each for task, each in tasks.items() if int(task.rpartition("-")[2]) not in CHEETAH_UNSEEN}


def _arm(task: str) -> Log:
    files = _files("mtdiff", lambda tasks: {task: tasks[f"{task}-v2"]})
    env = _env("gauntlet/MetaWorld-v0", **{task: {"task": f"{task}-v3"}})
    return Log(f"MTDiff's 10 episodes of {task}", files, env, "success", 40)


def _collected(suite: str, quality: str) -> Log:
    what = f"20 collected {quality} episodes a task"
    return Log(what, partial(experts.collected, suite, quality), {"suite": suite}, "success", 10, suite in META_WORLD)


SPEEDS = _env("dpdt/CheetahVel-v0", **_seen({f"cheetah_vel-{n}": {"task": n} for n in range(40)}))
LOGS = {
    "pusht": Log("People's 206 episodes", _files("pusht/pusht_cchi_v7_replay.zarr"), {"suite": "pusht"}, episodes=100),
    "square": Log("A person's 200 episodes", _files(SOURCE), _env("tools.zoo.logs:zoo/Square-v0"), "success", 50),
    "door": Log("People's 25 episodes", _files("minari"), {"suite": "door"}, episodes=100),
    "so101_cube": Log("A person's 4 episodes on a real arm", _files("lerobot/so101_pick_cube"), measure="action_error"),
    "so101_cloth": Log(
        "A person's 25 episodes on two real arms", _files("lerobot/so101_cloth"), measure="action_error"
    ),
    "cheetah": Log(
        "2 of Prompt-DT's episodes of running backwards",
        _files("prompt_dt/cheetah_dir", lambda tasks: {"cheetah": tasks["cheetah_dir-1"][:2]}),
        _env("dpdt/CheetahDir-v0", cheetah={"task": 1}),
    ),
    "ant": Log("2 episodes of a PPO expert", experts.ant, _env("dpdt/AntDir-v0", **{"ant_dir-0": {"task": 0}})),
    "hopper": Log(
        "2 episodes of a PPO expert", partial(experts.ppo, "hopper", "Hopper-v5", 500_000), _env("Hopper-v5")
    ),
    "walker": Log(
        "2 episodes of a PPO expert", partial(experts.ppo, "walker", "Walker2d-v5", 1_000_000), _env("Walker2d-v5")
    ),
    "assembly": _arm("assembly"),
    "reach": _arm("reach"),
    "speeds": Log("Prompt-DT's 5 episodes of 35 speeds", _files("prompt_dt/cheetah_vel", _seen), SPEEDS, episodes=5),
    "speeds_medium": Log(
        "20 medium episodes of 35 speeds",
        lambda folder: _seen(experts.collected("cheetah_vel", "medium", folder)),
        SPEEDS,
        episodes=5,
    ),
    "detour": _collected("detour", "expert"),
    "pendulum": Log("10 swings up by a script, with the speed left out", experts.pendulum, _env("gauntlet/Swing-v0")),
    "mt10": _collected("mt10", "expert"),
    "mt50": _collected("mt50", "expert"),
    "mt50_mixed": _collected("mt50", "mixed"),
}


def _spoil(name: str, how: str, horizon: int) -> Log:
    log, custom = LOGS[name], LOGS[name].env.get("suites", {}).get("custom", {})

    def make(folder: Path) -> Episodes:
        return {name: spoiled(*_all(log.store(folder / f"{name}.zarr")).values(), how)}

    inner = {
        "suite": log.env.get("suite", "custom"),
        "env_id": custom.get("env_id"),
        "env_args": custom.get("env_args", {}),
    }
    env = _env(env_id := f"gauntlet/{name}-{how}-v0")
    gymnasium.register(
        env_id, partial(spoiled_env, how, name, **inner), max_episode_steps=horizon, disable_env_checker=True
    )
    return Log(
        f"{name}, with {SPOILS[how]}",
        make,
        log.env if how in ("noise", "pause", "faults") else env,
        log.measure,
        log.episodes,
    )


HORIZONS = {"walker": 1000, "assembly": HORIZON, "door": 200, "pusht": 300}
LOGS |= {f"{name}+{how}": _spoil(name, how, horizon) for name, horizon in HORIZONS.items() for how in SPOILS}
