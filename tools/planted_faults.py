"""Plants faults in a tenth of the episodes of real logs, and counts how many the checks name.

python -m tools.planted_faults [SEED]    with DPDT_REFERENCE_DATA set
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.convert import opened
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.screening.comparing import compare, groups_of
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


def main(seed: int) -> None:
    random, lines, by_kind = np.random.default_rng(seed), [], Counter[tuple[str, bool]]()
    for name in LOGS:
        with opened(Path(os.environ["DPDT_REFERENCE_DATA"]) / name, ReadOptions()) as (store, _):
            names, counts, shares = [*store.observation_names, *store.action_names], Counter[str](), []
            for tasks in groups_of({task: store.episodes(task) for task in store.tasks}):
                episodes = [episode for task in tasks for episode in store.load(task)]
                numbers = [number for number, task in enumerate(tasks) for _ in range(store.episodes(task))]
                counts.update(
                    episodes=len(episodes), named=len({each.episode for each in compare(episodes, names, numbers)})
                )
                episodes = [replace(episode, images={}) for episode in episodes]
                for kind in FAULTS if (count := round(SHARE * len(episodes))) else ():
                    chosen = random.choice(len(episodes), count, replace=False).tolist()
                    found = compare(planted(episodes, dict.fromkeys(chosen, kind), random), names, numbers)
                    shares.append(len({each.episode for each in found} & set(chosen)) / count)
                    by_kind.update({(kind, True): shares[-1], (kind, False): 1 - shares[-1]})
        lines.append([name, f"{counts['named']} of {counts['episodes']}", f"{np.mean(shares):.0%}" if shares else ""])
    print(Table(["log", "named, untouched", "planted faults named"], lines).markdown())
    for kind in FAULTS:
        print(f"{kind}: {by_kind[kind, True] / (by_kind[kind, True] + by_kind[kind, False]):.0%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
