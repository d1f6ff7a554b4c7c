"""The logs by name, with their files and scores. A script can use these, which import nothing of dpdt:

act, reset = fit(episodes(folder, name))
print(score(folder, name, act, reset))
"""

import csv
import json
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
import pyarrow.csv
import pyarrow.parquet
from filelock import FileLock

from tools.zoo import open_half, sealed_half
from tools.zoo.parts import Array, Episode, Log, reference_data
from tools.zoo.playing import FIRST_SCORED, Act, Reset, demonstration, play, rollouts
from tools.zoo.square import SOURCE, Square

DRAW_SEED = 20240
HALVES = {"open": open_half.LOGS, "sealed": sealed_half.LOGS, "neither": (Square,)}
LOGS: dict[str, type[Log]] = {log.__name__.lower(): log for logs in HALVES.values() for log in logs}
HALF = {log.__name__.lower(): half for half, logs in HALVES.items() for log in logs}

for _log in LOGS.values():
    gymnasium.register(f"zoo/{_log.__name__}-v0", _log, max_episode_steps=_log.steps, disable_env_checker=True)


def draw(kinds: dict[str, str]) -> set[str]:
    """Gives the names that are sealed, half of each kind. It was drawn once, when all the logs were fixed."""
    random = np.random.default_rng(DRAW_SEED)
    groups = [sorted(name for name in kinds if kinds[name] == kind) for kind in sorted(set(kinds.values()))]
    return {str(name) for group in groups for name in random.permutation(group)[: len(group) // 2]}


def names(half: str = "open") -> list[str]:
    return [name for name in LOGS if HALF[name] == half]


def env_id(name: str) -> str:
    return f"tools.zoo.logs:zoo/{LOGS[name].__name__}-v0"


def _file(folder: Path, name: str) -> Path:
    return Path(folder) / "logs" / HALF[name] / name / f"{name}.{LOGS[name].suffix}"


def _write(log: type[Log], recorded: list[Episode], file: Path) -> None:
    lengths, (states, actions) = [len(each.states) for each in recorded], log.columns()
    values = np.vstack([np.hstack([each.states, each.actions]) for each in recorded]).astype("f")
    extras = {
        "reward": np.concatenate([each.rewards for each in recorded]).astype("f"),
        "success": np.repeat([each.success for each in recorded], lengths),
    }
    table = {
        "episode": np.repeat(np.arange(len(recorded)), lengths),
        "timestamp": np.concatenate([np.arange(length) / log.rate for length in lengths]).round(4),
        **dict(zip(states + actions, values.T, strict=True)),
        **{key: extras[key] for key in log.extras.split()},
    }
    if log.suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.table(table), file)
    else:
        with file.open("w", newline="") as text:
            csv.writer(text).writerows([table, *zip(*(map(str, column) for column in table.values()), strict=True)])


def _mean(log: type[Log], played: list[Episode]) -> float:
    return fmean(each.success if log.measure == "success" else each.rewards.sum() for each in played)


def _record(log: type[Log], file: Path) -> dict[str, Any]:
    """Writes the file, and scores the demonstrator and random actions on the scored starts."""
    if log is Square:
        return {"episodes": len(Square.recorded()), "demonstrator": 1.0, "random": 0.0}
    random, recorded = np.random.default_rng(0), log.recorded() if log.recorded else []
    with log() as env:
        scored, own = range(FIRST_SCORED, FIRST_SCORED + log.starts), recorded
        if not recorded:
            script = log.demonstrator(file.parent)
            own, tries = [demonstration(env, script, seed) for seed in scored], range(100 * log.episodes)
            # Failures and falls are thrown away, unless the file has a column that marks them.
            made = (demonstration(env, script, seed) for seed in tries)
            good = (e for e in made if e.success or (log.measure == "return" and len(e.states) == log.steps))
            recorded = [next(made if "success" in log.extras else good) for _ in range(log.episodes)]
        low, high = env.action_space.low, env.action_space.high
        blind = [play(env, lambda _: random.uniform(low, high), seed) for seed in scored]
    _write(log, recorded, file)
    found = {"demonstrator": _mean(log, own), "random": _mean(log, blind), "recorded": _mean(log, recorded)}
    return {"episodes": len(recorded), **found}


def about(folder: Path, name: str) -> dict[str, Any]:
    """Gives a log's metadata, and records the log first if the folder lacks it."""
    log, file = LOGS[name], _file(folder, name)
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        if not (kept := file.with_name("about.json")).exists():
            given = {"description": log.__doc__, "kind": log.kind, "measure": log.measure, "env_id": env_id(name)}
            kept.write_text(json.dumps(given | _record(log, file), indent=1))
        return json.loads(kept.read_text())


def path(folder: Path, name: str) -> Path:
    """Gives what `dpdt.train` takes."""
    about(folder, name)
    return reference_data(SOURCE) if LOGS[name] is Square else _file(folder, name)


def episodes(folder: Path, name: str) -> list[tuple[Array, Array]]:
    """Gives the states and actions of each episode in the file, but for those that are marked as failures."""
    if (log := LOGS[name]) is Square:
        return [(each.states, each.actions) for each in Square.recorded()]
    table = (pyarrow.csv.read_csv if log.suffix == "csv" else pyarrow.parquet.read_table)(path(folder, name))
    table = table.filter(table["success"]) if "success" in log.extras else table
    ends = np.flatnonzero(np.diff(table["episode"])) + 1
    blocks = (np.column_stack([table[key] for key in keys]).astype("f") for keys in log.columns())
    return list(zip(*(np.split(block, ends) for block in blocks), strict=True))


def normalised(found: dict[str, Any], success: float, earned: float) -> float:
    """A success is its own score. A return is 0 at that of random actions and 1 at the demonstrator's, unclipped.

    An expert that sometimes falls does better in its log, which has no falls, and then the log's return is 1.
    """
    if found["measure"] == "success":
        return float(success)
    return float((earned - found["random"]) / (max(found["demonstrator"], found["recorded"]) - found["random"]))


def score(folder: Path, name: str, act: Act, reset: Reset, **options: Any) -> float:
    """Gives the mean normalised score. `act` takes one state, and the options are those of `rollouts`."""
    found, played = about(folder, name), rollouts(LOGS[name], act, reset, **options)
    return fmean(normalised(found, each.success, each.rewards.sum()) for each in played)
