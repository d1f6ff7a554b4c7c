"""Checks the data against the suite, and measures the baselines for results: the data, and a random policy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dpdt.data.summary import MOST_NAMES, summarise
from dpdt.envs.simulators import EPISODES_A_BATCH, Simulators
from dpdt.envs.spaces import discrete_dims
from dpdt.evaluation.statistics import sample_of
from dpdt.experiment.split import Split
from dpdt.progress import progress, say
from dpdt.rollout import figures_of, roll_out
from dpdt.seeding import generator_for, seed_for

Once = Callable[[Any, Callable[[], Any]], Any]
# Enough for an interval over the training tasks, and for another over the new ones, however few they are.
RANDOM_EPISODES, LEAST_RANDOM_EPISODES_A_TASK = 50, 2


def _random_samples(split: Split, envs: Simulators, tasks: Sequence[str], episodes: int) -> dict[str, Any]:
    starts = [(task, seed_for("random policy", task, n)) for task in tasks for n in range(episodes)]
    space, random = split.suite.spaces[1], generator_for("random policy", *tasks)
    # An unbounded action has no natural range, so random actions are drawn from [-1, 1].
    low, high = np.where(space.bounded_below, space.low, -1), np.where(space.bounded_above, space.high, 1)
    # Rounding then gives each choice the same chance.
    low, high = low - discrete_dims(space) / 2, high + discrete_dims(space) / 2
    rollouts = roll_out(envs, starts, lambda *_: random.uniform(low, high, (len(starts), len(low))).astype(space.dtype))
    samples = {}
    for index, task in enumerate(tasks):
        played = rollouts[index * episodes : (index + 1) * episodes]
        figures: dict[str, list] = {
            "success": [],
            **figures_of(played),
            "steps": [len(each.episode) for each in played],
        }
        samples[task] = {measure: sample_of(values) for measure, values in figures.items()}
    return samples


def _random_policy(split: Split, once: Once) -> dict[str, Any]:
    samples: dict[str, Any] = {}
    groups = [group for group in (split.training_tasks, split.suite.unseen) if group]
    with Simulators(split.suite) as envs, progress("random policy", sum(map(len, groups))) as report:
        for group in groups:
            episodes = max(LEAST_RANDOM_EPISODES_A_TASK, -(-RANDOM_EPISODES // len(group)))
            size = max(1, EPISODES_A_BATCH // episodes)
            for first in range(0, len(group), size):
                tasks = list(group[first : first + size])
                samples |= once(["random policy", tasks], partial(_random_samples, split, envs, tasks, episodes))
                report(len(samples))
    return samples


def _data_samples(split: Split, task: str) -> dict[str, Any]:
    """Summarises a task's recorded episodes. Returns are summed over as many steps as a policy is given."""
    if task not in split.stored_as:
        return {}
    data, horizon = split.recorded(task), split.suite.horizon
    rewards = [episode.columns["rewards"][:horizon] for episode in data] if split.store.has_rewards else []
    return {
        "return": sample_of([each.sum(dtype=np.float64) for each in rewards]),
        "success": sample_of(data.success[data.success >= 0]),
        "steps": sample_of((data.episode_ends - data.episode_starts).clip(max=horizon or np.inf)),
    }


def _figure(samples: dict[str, Any], measure: str, figure: str = "mean") -> float | None:
    return sample[figure] if (sample := samples.get(measure)) else None


def measure_reference(split: Split, once: Once = lambda _, compute: compute()) -> dict[str, Any]:
    """Returns the contents of reference.json. `once(name, compute)` may cache each piece for a run that resumes."""
    split.check_dimensions()
    summary = summarise(split.store, split.screened)
    for warning in split.screened.warnings():
        say(f"warning: {warning}")
    if left_out := summary["left_out"]:
        say(f"Left out {len(left_out):,} of {summary['episodes']:,} episodes; the report lists them")
    tasks = [*split.training_tasks, *split.suite.unseen]
    held_out = {task: split.held_out(task) for task in tasks if split.holds_out(task)}
    if held_out:
        lines = [
            f"Held out to measure action error: {sum(map(len, held_out.values()))} of {summary['episodes']} episodes"
        ]
        if unmeasured := [task for task in held_out if not held_out[task]]:
            lines.append(
                f"tasks with too few episodes to hold one out are in no mean ({len(unmeasured)} of {len(tasks)}): "
                + ", ".join(unmeasured[:MOST_NAMES])
            )
            summary["warnings"].append(lines[-1])
        say("\n".join(lines))
    random = _random_policy(split, once) if split.simulated else {}
    stored = {entry["task"]: entry["episodes"] for entry in summary.pop("by_task")}
    by_task = {}
    for task in tasks:
        samples = {"data": _data_samples(split, task), "random": random.get(task, {})}
        by_task[task] = {
            "split": split.label(task),
            "episodes": stored.get(split.stored_as.get(task), 0),
            "held_out": len(held_out.get(task, ())),
            **{f"{whose}_{name}": _figure(samples[whose], name) for whose in samples for name in ("success", "return")},
            "data_best": _figure(samples["data"], "return", "best"),
            "samples": samples,
        }
    return {
        "data": summary,
        "tasks": by_task,
        "reference_returns": split.store.provenance.get("reference_returns"),
    }
