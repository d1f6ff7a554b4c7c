"""Summarises what a store holds, and warns of anything that deserves a second look."""

from typing import Any

import numpy as np

from dpdt.data.reading import Store
from dpdt.data.robot import INTEGER_ACTIONS
from dpdt.data.screening.screened import Screened

MOST_NAMES = 12


def summarise(store: Store, screened: Screened | None = None) -> dict[str, Any]:
    """Summarises the store, which reads and so verifies every array. Without rewards, episode returns are None."""
    by_task: list[dict[str, Any]] = []
    returns, observation_ends, action_ends = [], [], []
    fingerprints = set()
    outside, whole_actions, lengths = 0, True, []
    low, high = store.provenance.get("action_bounds") or (-np.inf, np.inf)
    screened = screened or Screened(store)
    warnings = [*screened.warnings(), *store.provenance.get("notices", ())]
    for task in store.tasks:
        data = store.load(task)
        task_returns = data.returns
        by_task.append({"task": task, "episodes": len(data), "steps": len(data.actions)})
        by_task[-1] |= _outcomes(int((data.success == 1).sum()), int((data.success == 0).sum()))
        for name in ("mean", "std", "min", "max"):
            value = None if task_returns is None else float(getattr(task_returns, name)())
            by_task[-1][f"{name}_return"] = value
        if task_returns is not None:
            returns.append(task_returns)
        observation_ends += [data.observations.min(axis=0), data.observations.max(axis=0)]
        action_ends += [data.actions.min(axis=0), data.actions.max(axis=0)]
        outside += int(np.count_nonzero((data.actions < np.float32(low)) | (data.actions > np.float32(high))))
        lengths += (data.episode_ends - data.episode_starts).tolist()
        for archives in store.archives(task).values():
            for archive in archives:
                archive.verify()
        whole_actions = whole_actions and not any((episode.actions % 1).any() for episode in data)
        fingerprints |= {(task, episode.digest()) for episode in data}

    episodes, steps, successes, failures = (
        sum(row[count] for row in by_task) for count in ("episodes", "steps", "successes", "failures")
    )
    ranges = {
        "observation": _ranges(store.observation_names, observation_ends),
        "action": _ranges(store.action_names, action_ends),
    }
    for field, dims in ranges.items():
        if constant := [each["name"] for each in dims if each["min"] == each["max"]]:
            shown = ", ".join(constant[:MOST_NAMES]) + (", ..." if len(constant) > MOST_NAMES else "")
            warnings.append(f"{len(constant)} of {len(dims)} {field} dimensions are constant: {shown}")
    if outside:
        warnings.append(
            f"{outside:,} of {steps * len(store.action_names):,} action values lie outside their declared bounds, from "
            f"{np.min(action_ends):.4g} to {np.max(action_ends):.4g}; they are stored as recorded, "
            "and training clips them only to bounds that the suite declares"
        )
    if failures and not successes:
        warnings.append("no episode is marked as a success; check that the field was filled in")
    if whole_actions and not store.provenance.get(INTEGER_ACTIONS):
        warnings.append("every action is a whole number; if they are choices, give --action-kinds '*:discrete'")
    if returns and episodes > 1 and np.ptp(np.concatenate(returns)) == 0:
        warnings.append("every episode has the same return, so returns tell the policy nothing")
    if repeats := episodes - len(fingerprints):
        warnings.append(f"{repeats:,} of {episodes:,} episodes repeat another episode of their task")
    return {
        "tasks": len(by_task),
        "episodes": episodes,
        "steps": steps,
        "observation_dim": len(store.observation_names),
        "action_dim": len(store.action_names),
        "mean_return": float(np.concatenate(returns).mean()) if returns else None,
        **_outcomes(successes, failures),
        "episode_lengths": {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)},
        "rate": store.provenance.get("rate"),
        "cameras": store.cameras,
        **{f"{field}_ranges": dims for field, dims in ranges.items()},
        "by_task": by_task,
        "left_out": [
            {"task": each.task, "episode": str(each.name), "why": each.why_left_out}
            for each in screened.all_entries()
            if each.is_left_out
        ],
        "warnings": warnings,
    }


def _outcomes(successes: int, failures: int) -> dict[str, Any]:
    """Returns the counts, and the success rate among episodes with a known outcome (None if there are none)."""
    rate = successes / (successes + failures) if successes + failures else None
    return {"successes": successes, "failures": failures, "success_rate": rate}


def _ranges(names: list[str], ends: list[np.ndarray]) -> list[dict[str, Any]]:
    lows, highs = np.min(ends, axis=0).tolist(), np.max(ends, axis=0).tolist()
    return [{"name": name, "min": low, "max": high} for name, low, high in zip(names, lows, highs, strict=True)]
