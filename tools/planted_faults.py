"""Counts the episodes of sound logs that screening names, then plants faults in a tenth and counts those that it finds.

python -m tools.planted_faults [PATH...] [--seed N]

Each path is anything that `dpdt convert` reads. With none, they are the logs in DPDT_REFERENCE_DATA.
"""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.convert import opened
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.screening.comparing import compare, groups_of
from dpdt.data.screening.screened import Screened
from dpdt.report.tables import Table

LOGS = (
    "pusht/pusht_cchi_v7_replay.zarr", "minari", "lerobot/so101_cloth", "lerobot/so101_pick_cube", "mtdiff", "d4rl",
    "prompt_dt/cheetah_vel", "prompt_dt/cheetah_dir", "meta_dt",
)  # fmt: skip
SHARE = 0.1
Random = np.random.Generator
# From states, actions and another episode to the faulty states and actions.
Fault = Callable[[np.ndarray, np.ndarray, Episode, Random], tuple[np.ndarray, np.ndarray]]


def _one(change: Callable[[np.ndarray, Random], np.ndarray], side: int) -> Fault:
    """On one dimension that moves, of the state (0) or the action (1)."""

    def fault(states: np.ndarray, actions: np.ndarray, _: Episode, random: Random) -> tuple[np.ndarray, np.ndarray]:
        values = (states, actions)[side]
        dim = random.choice(np.flatnonzero(values.std(0) >= np.median(values.std(0))))
        values[:, dim] = change(values[:, dim], random)
        return states, actions

    return fault


def _swapped(values: np.ndarray, random: Random) -> np.ndarray:
    pair = random.choice(np.argsort(-values.std(0))[: max(2, values.shape[1] // 2)], 2, replace=False)
    values[:, pair] = values[:, pair[::-1]]
    return values


def _steps(values: np.ndarray) -> np.ndarray:
    return np.arange(len(values))


def _stretched(values: np.ndarray, length: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, length).astype(int)]


FAULTS: dict[str, Fault] = {
    "actions 5 steps late": lambda s, a, *_: (s, a[np.maximum(_steps(a) - 5, 0)]),
    "another episode's actions": lambda s, a, other, _: (s, _stretched(other.actions, len(a))),
    "actions of zero": lambda s, a, *_: (s, 0 * a),
    "two actions swapped": lambda s, a, _, random: (s, _swapped(a, random)),
    "two states swapped": lambda s, a, _, random: (_swapped(s, random), a),
    "played backwards": lambda s, a, *_: (s[::-1], a[::-1]),
    "two rows in three lost": lambda s, a, *_: (s[::3], a[::3]),
    "states updated every fourth step": lambda s, a, *_: (s[_steps(s) // 4 * 4], a),
    "joined to another episode": lambda s, a, o, _: (np.vstack([s, o.observations]), np.vstack([a, o.actions])),
    "noisy states": lambda s, a, _, random: (s + 0.3 * s.std(0) * random.normal(size=s.shape), a),
    "an action's sign flipped": _one(lambda v, _: -v, 1),
    "an action tripled": _one(lambda v, _: 3 * v, 1),
    "a sensor's sign flipped": _one(lambda v, _: -v, 0),
    "a sensor stuck half way": _one(lambda v, _: v[np.minimum(_steps(v), len(v) // 2)], 0),
    "a sensor that spikes": _one(lambda v, random: v + 10 * v.std() * (_steps(v) == random.integers(len(v))), 0),
    "a sensor that drifts": _one(lambda v, _: v + 10 * v.std() * _steps(v) / len(v), 0),
}


def planted(episodes: Sequence[Episode], kinds: Mapping[int, str], random: Random) -> list[Episode]:
    """`kinds` names the fault of each episode that is to have one."""
    spoiled = list(episodes)
    for place, kind in kinds.items():
        own, other = episodes[place], episodes[(place + random.integers(1, len(episodes))) % len(episodes)]
        states, actions = FAULTS[kind](own.observations.copy(), own.actions.copy(), other, random)
        rewards = None if own.rewards is None else _stretched(own.rewards, len(states))
        spoiled[place] = replace(own, observations=states, actions=actions, rewards=rewards, extras={}, images={})
    return spoiled


def main(paths: Sequence[Path], seed: int) -> None:
    random, lines, totals = np.random.default_rng(seed), [], Counter[str]()
    # A share for each time that a fault was planted.
    by_kind: dict[str, list[float]] = {kind: [] for kind in FAULTS}
    by_log = []
    for path in paths:
        with opened(path, ReadOptions(image_size=64)) as (store, _):
            entries, shares = list(Screened(store).all_entries()), []
            counts = Counter(episodes=len(entries), named=sum(bool(each.findings) for each in entries))
            counts["left out"] = sum(each.is_left_out for each in entries)
            names = [*store.observation_names, *store.action_names]
            # One action cannot be swapped with another.
            kinds = [kind for kind in FAULTS if len(store.action_names) > 1 or kind != "two actions swapped"]
            for tasks in groups_of({task: store.episodes(task) for task in store.tasks}):
                episodes = [replace(episode, images={}) for task in tasks for episode in store.load(task)]
                numbers = [number for number, task in enumerate(tasks) for _ in range(store.episodes(task))]
                for kind in kinds if (count := round(SHARE * len(episodes))) else ():
                    chosen = random.choice(len(episodes), count, replace=False).tolist()
                    found = compare(planted(episodes, dict.fromkeys(chosen, kind), random), names, numbers)
                    shares.append(len({each.episode for each in found} & set(chosen)) / count)
                    by_kind[kind].append(shares[-1])
        totals += counts
        by_log += [np.mean(shares)] if shares else []
        share = f"{np.mean(shares):.0%}" if shares else ""
        lines.append([path.name, f"{counts['named']} of {counts['episodes']}", str(counts["left out"]), share])
    named = f"{totals['named']} of {totals['episodes']} ({totals['named'] / totals['episodes']:.1%})"
    lines.append(["all", named, str(totals["left out"]), f"{np.mean(by_log):.1%}" if by_log else ""])
    print(Table(["log", "named, untouched", "left out", "planted faults named"], lines).markdown())
    print(*(f"{kind}: {np.mean(shares):.0%}" for kind, shares in by_kind.items() if shares), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    main(given.paths or [Path(os.environ["DPDT_REFERENCE_DATA"]) / name for name in LOGS], given.seed)
