"""With no simulator, the verdict rests on this check: each policy that could be shipped plays in learned dynamics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from dpdt.evaluation.checks import check_task, line
from dpdt.evaluation.learned_simulator import MOST_TASKS, Trust, learn_simulator
from dpdt.evaluation.measures import Case
from dpdt.experiment.split import Split
from dpdt.policy.policy import Policy


def check_without_simulator(
    policy: Policy, shipped: Mapping[str, tuple[Callable[[str], Case], Sequence[str]]], split: Split, steps: int
) -> list[dict[str, Any]]:
    """Returns a check for each adaptation and task. `shipped` maps an adaptation to its case builder and its tasks."""
    checks = []
    # New tasks have dynamics of their own, so that the training tasks' figures do not depend on them.
    for group in (split.training_tasks, split.suite.unseen):
        wanted = [
            task for task in group if any(task in tasks for _, tasks in shipped.values()) and split.measured(task)
        ]
        recorded = {task: list(split.episodes(task)) for task in wanted[:MOST_TASKS]}
        simulator = learn_simulator(policy, recorded, steps, policy.origin.seed) if split.has_stages else None
        trust = simulator.trust() if simulator else Trust()
        for adaptation, (case_of, tasks) in shipped.items():
            cases = [case_of(task) for task in recorded if task in tasks]
            plays = simulator.play([c for c in cases if c.task in simulator.tasks]) if simulator and trust.holds else {}
            for case in cases:
                held_out = split.held_out(task := case.task)
                trained_on = list(split.usable(task)) if held_out and task in split.training_tasks else []
                check = check_task(case, trained_on, split.measured(task))
                check |= {"adaptation": adaptation, "trust": asdict(trust), "finished": [], "stuck": 0, "stops": None}
                if simulator and (played := plays.get(task)):
                    failures = [progress for _, progress in played if not progress.finished]
                    check["finished"] = [progress.finished for _, progress in played]
                    check["stuck"] = sum(progress.is_stuck for progress in failures)
                    check["stops"] = simulator.courses[task].stops(failures) if failures else None
                    start, actions = simulator.starts[task][0], played[0][0].episode.actions
                    check["replay"] = {"recorded": [line(start.actions)], "replayed": [line(actions)]}
                checks.append(check)
    return checks
