"""Checks the data against the suite, and measures what results are set beside: the data, and chance."""

from functools import partial

import numpy as np

from dpdt.data.split import Split
from dpdt.data.summary import MOST_NAMES, summarise
from dpdt.envs.sentences import check_sentences
from dpdt.envs.simulators import Simulators
from dpdt.errors import DpdtError
from dpdt.experiment.plans import SplitPlan
from dpdt.files import write_json
from dpdt.progress import progress
from dpdt.rollout import EPISODES_A_BATCH, roll_out
from dpdt.seeding import generator_for, seed_for
from dpdt.stages.inputs import about_eyes, open_split
from dpdt.stages.layout import REFERENCE, TRAIN_STORE, TRAINING_DATA
from dpdt.stages.runtime import Stage, say, stage

RANDOM_EPISODES = 2


def random_returns(split: Split, envs: Simulators, tasks: list[str]) -> dict[str, float]:
    starts = [(task, seed_for("random policy", task, n)) for task in tasks for n in range(RANDOM_EPISODES)]
    space, random = split.suite.spaces[1], generator_for("random policy", *tasks)
    # Where an action is unbounded, chance has no natural range; it gets the unit one.
    low, high = np.where(space.bounded_below, space.low, -1), np.where(space.bounded_above, space.high, 1)
    rollouts = roll_out(envs, starts, lambda *_: random.uniform(low, high, (len(starts), len(low))).astype(space.dtype))
    means = np.reshape([rollout.total_reward for rollout in rollouts], (-1, RANDOM_EPISODES)).mean(axis=1)
    return dict(zip(tasks, means.tolist(), strict=True))


def measure_chance(run: Stage, split: Split, tasks: list[str]) -> dict[str, float]:
    returns: dict[str, float] = {}
    size = EPISODES_A_BATCH // RANDOM_EPISODES
    with Simulators(split.suite) as envs, progress("random policy", len(tasks)) as report:
        for first in range(0, len(tasks), size):
            returns |= run.once(first, partial(random_returns, split, envs, tasks[first : first + size]))
            report(len(returns))
    return returns


def data_returns(split: Split, task: str) -> dict[str, float | None]:
    """Over as many steps as a policy is given."""
    if task not in split.stored_as or not split.store.has_rewards:
        return {"data_return": None, "data_best": None}
    episodes = split.store.load(split.stored_as[task])
    returns = [episode.columns["rewards"][: split.suite.horizon].sum(dtype=np.float64) for episode in episodes]
    return {"data_return": float(np.mean(returns)), "data_best": float(max(returns))}


def main() -> None:
    with stage("reference", SplitPlan, [TRAIN_STORE]) as run:
        split = open_split(run.plan)
        split.check_dimensions()
        check_sentences(run.plan.suite, split.suite.tasks)
        summary, provenance = summarise(split.store), split.store.provenance
        tasks = [*split.training_tasks, *split.suite.unseen]
        held_out = {task: 0 if split.simulated else len(split.held_out(task)) for task in tasks}
        if not split.simulated:
            if not any(held_out.values()):
                raise DpdtError("no episode is held out to measure action error on; a task needs two different ones")
            say(f"{sum(held_out.values())} of {summary['episodes']} episodes are held out to measure action error")
            if unmeasured := [task for task in tasks if not held_out[task]]:
                summary["warnings"].append(
                    f"{len(unmeasured)} of {len(tasks)} tasks have too few episodes to hold one out, and are in "
                    f"no mean: {', '.join(unmeasured[:MOST_NAMES])}"
                )
                say(summary["warnings"][-1])
        chance = measure_chance(run, split, tasks) if split.simulated else {}
        stored = {entry["task"]: entry for entry in summary.pop("by_task")}
        by_task = {
            task: {
                "split": split.label(task),
                "episodes": stored.get(split.stored_as.get(task), {}).get("episodes", 0),
                "held_out": held_out[task],
                **data_returns(split, task),
                "data_success": (provenance.get("success") or {}).get(task),
                "random_return": chance.get(task),
            }
            for task in tasks
        }
        scores = provenance.get("reference_returns")
        write_json(REFERENCE, {"data": summary, "tasks": by_task, "reference_returns": scores})
        store = split.store
        digests = {task: store.digest(split.stored_as[task]) for task in split.training_tasks}
        names = [store.observation_names, store.action_names]
        write_json(TRAINING_DATA, {"names": names, "rate": split.rate, "tasks": digests, "eyes": about_eyes(run.plan)})


if __name__ == "__main__":
    main()
