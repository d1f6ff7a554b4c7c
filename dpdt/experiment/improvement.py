"""Improves a trained policy on the recorded rollouts of its training tasks."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dpdt.data.episodes import Episode
from dpdt.data.recording import logs_in, read_log
from dpdt.data.windows import TaskWindows
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.experiment.plans import ImprovePlan
from dpdt.experiment.split import Split
from dpdt.methods.fitting import PhaseRunner, measure_tasks
from dpdt.offline_rl.improvement import MOST_ROWS, NothingToLearnError, improve
from dpdt.policy.policy import Policy


def _rollouts(folder: Path, policy: Policy) -> tuple[dict[str, list[Episode]], Counter[str]]:
    """Returns the latest rollouts by training task, and counts of the skipped rollouts by reason."""
    found: dict[str, list[Episode]] = {}
    passed, rows, origin, encoder = Counter[str](), 0, policy.origin, policy.image_encoder
    for recorded in filter(None, map(read_log, reversed(logs_in(folder)))):
        header, episode, task = recorded.header, recorded.episode, None
        with suppress(DpdtError):
            task = find_task(header["task"], policy.tasks)
        columns = encoder.columns if encoder else {}
        names = tuple(header["observation_names"]), tuple(header["action_names"])
        lacks = {policy.spec.cameras.get(n, n) for n in policy.spec.sensors} - {*episode.images, *episode.extras}
        if names != (origin.observation_names, origin.action_names) or lacks:
            passed["have other dimensions or cameras than the policy"] += 1
        elif task is None:
            passed["are of no training task"] += 1
        elif recorded.unaided_success is None:
            passed["have no outcome"] += 1
        else:
            seen = {name: encoder.look(camera, episode.images[camera]) for name, camera in columns.items() if encoder}
            found.setdefault(task, []).append(replace(episode, extras={**episode.extras, **seen}))
            if (rows := rows + len(episode)) > MOST_ROWS:
                break
    return {task: episodes[::-1] for task, episodes in sorted(found.items())}, passed


def improve_on_recording(plan: ImprovePlan, policy: Policy, split: Split) -> tuple[Policy, int, list[str]]:
    """Returns the improved policy, the number of rollouts that it learned from, and notices."""
    rollouts, passed = _rollouts(Path(plan.rollouts), policy)
    notices = [f"{count:,} recorded rollouts {why}, and are passed over" for why, count in passed.items()]
    if not rollouts:
        return policy, 0, notices
    by_index: dict[int | None, list[Episode]] = {policy.tasks.index(task): each for task, each in rollouts.items()}
    tasks = enumerate(policy.tasks) if len(policy.tasks) > 1 else ()
    others, seed = {index: TaskWindows(split.to_train_on(task)) for index, task in tasks}, policy.origin.seed
    try:
        improved = improve(policy, by_index, plan.settings, seed, PhaseRunner(seed), others)
    except NothingToLearnError:
        return policy, 0, [*notices, "no recorded rollout succeeded or was corrected, so none is learned from"]
    measure_tasks(improved.policy, list(others.values()) or [TaskWindows(split.usable(*policy.tasks))])
    count = sum(map(len, rollouts.values()))
    return improved.policy, count, [*notices, *(f"of {count:,} rollouts: {line}" for line in improved.notices)]
