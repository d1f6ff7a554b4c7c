"""Measures each adapted policy, each training task's own prompt, and any snapshots of training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from dpdt.adaptation.base import AdaptationSettings
from dpdt.adaptation.changes import with_changes
from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.match import matched_conditioning
from dpdt.data.episodes import Episode
from dpdt.data.poses import pose_matrix
from dpdt.data.split import Split
from dpdt.envs.simulators import Simulators
from dpdt.evaluation.checks import check_task
from dpdt.evaluation.measures import Case, action_error, held_chunks, play, predicted_chunks
from dpdt.evaluation.off_policy_evaluation import estimated_return, why_no_estimate
from dpdt.evaluation.rows import OFFICIAL_ML, OFFICIAL_MT
from dpdt.experiment.plans import AdaptedEntry, EvaluatePlan
from dpdt.experiment.workers import side_by_side
from dpdt.files import read_json, write_json
from dpdt.policy.hardware import divide_threads
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import Demonstrated
from dpdt.policy.world_models import ModelBasedPolicy
from dpdt.rollout import EPISODES_A_BATCH
from dpdt.stages.acting import occasion_of, open_policy, open_simulators
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import ADAPTED_INDEX, DATA, RECORD, SNAPSHOTS, cell_output, checkpoint_of
from dpdt.stages.runtime import Stage, cell_arguments, stage
from dpdt.training.checkpoint import TENSORS
from dpdt.training.manifest import read_manifest

NEAREST_TASK_EPISODES, MOST_CHECKED_TASKS = 5, 8


@dataclass(frozen=True)
class Protocol:
    """`labels` go on every row: the adaptation, and the `curve` that it is a point of, if any."""

    labels: dict[str, Any]
    tasks: Sequence[str]
    # A policy, or else a yardstick's chunks for an episode.
    case: Callable[[str], Case] | None
    yardstick: Callable[[Episode], np.ndarray] | None = None


def own_prompt(policy: Policy, task: str) -> Case:
    index = policy.tasks.index(task)
    return Case(task, policy, policy.conditioning([index]), policy.scaling.task_targets[index])


def zero_shot(policy: Policy, task: str, seed: int) -> Case:
    """As `none` sets it up, so that a curve along training ends at the checkpoint's own figure."""
    conditioned = policy
    if isinstance(policy.conditioner, Demonstrated):
        from dpdt.adaptation.demonstrate import borrow

        conditioned = borrow(policy, None, occasion_of(policy, task, seed, AdaptationSettings()))
    return Case(task, policy, conditioned.conditioning(), policy.scaling.target_return)


def nearest_task(policy: Policy, split: Split, task: str) -> Case:
    states = Demonstrations(split.evidence(task, NEAREST_TASK_EPISODES)).states(policy.spec)
    others = [index for index, trained in enumerate(policy.tasks) if trained != task]
    conditioning = matched_conditioning(policy, states, others or [0], neighbours=1)
    return Case(task, policy, conditioning, policy.scaling.target_return)


def protocols(
    run: Stage[EvaluatePlan], policy: Policy, split: Split, poses: np.ndarray, method: str, seed: int
) -> Iterator[Protocol]:
    load, folder = cache(partial(open_policy, run)), cell_output("adapt", method, seed)
    per_task = policy.conditioner.per_task

    def adapted(files: dict[str, str], task: str) -> Case:
        path = folder / files[task]
        return Case(task, *with_changes(policy, load_file(path / TENSORS), read_manifest(path).aim))

    def snapshot(path: Path, task: str) -> Case:
        return zero_shot(load(path), task, seed)

    if per_task and run.plan.own_prompt:
        yield Protocol({"adaptation": "own_prompt"}, policy.tasks, partial(own_prompt, policy))
    files: dict[tuple[str, int, bool], dict[str, str]] = {}
    for entry in map(AdaptedEntry.model_validate, read_json(folder / ADAPTED_INDEX)):
        files.setdefault((entry.adaptation, entry.budget, entry.listed), {})[entry.task] = entry.folder
    for (name, budget, listed), by_task in files.items():
        labels = {"adaptation": name, "budget": budget, "curve": None if listed else "evidence"}
        yield Protocol(labels, list(by_task), partial(adapted, by_task))
    if not split.simulated:
        tasks, held = [*split.training_tasks, *split.suite.unseen], partial(held_chunks, policy.spec.chunk)
        yield Protocol({"adaptation": "repeat_last"}, tasks, None, partial(held, None))
        if poses.any():
            yield Protocol({"adaptation": "hold_pose"}, tasks, None, partial(held, poses))
        if per_task:
            yield Protocol({"adaptation": "nearest_task"}, split.adapted_tasks, partial(nearest_task, policy, split))
    kept = (cell_output("train", method, seed) / SNAPSHOTS).glob("*")
    for path in sorted(kept, key=lambda path: int(path.name)):
        labels = {"adaptation": "none", "curve": "steps", "step": int(path.name)}
        yield Protocol(labels, split.adapted_tasks, partial(snapshot, path))


@torch.no_grad()
def measure(
    plan: EvaluatePlan, split: Split, seed: int, protocol: Protocol, tasks: Sequence[str], envs: Simulators | None
) -> list[dict[str, Any]]:
    scores: dict[str, list[dict[str, Any]]] = {}
    if envs and protocol.case:
        played = play([protocol.case(task) for task in tasks], envs, plan.episodes, seed, cached=plan.cached)
        for task, rollouts in zip(tasks, played, strict=True):
            scores[task] = [
                {"episode": n, "return": r.total_reward, "success": None if r.success is None else int(r.success)}
                for n, r in enumerate(rollouts)
            ]
    else:
        for task in tasks:
            predict = partial(predicted_chunks, protocol.case(task)) if protocol.case else protocol.yardstick
            assert predict is not None
            scores[task] = [
                {"episode": held.number, "action_error": action_error(predict(held), held)}
                for held in split.held_out(task)
            ]
    return [
        {**protocol.labels, "split": split.label(task), "task": task, **score}
        for task, each in scores.items()
        for score in each
    ]


@torch.no_grad()
def official(split: Split, policy: Policy, goals: int, seed: int, task: str, _: object) -> dict[str, Any]:
    """One row a task, with no return: Meta-World gives rates, and ends an episode at its first success."""
    from dpdt.evaluation.official import meta_learning_success, multi_task_success

    assert split.suite.horizon is not None
    name, score = (OFFICIAL_ML, meta_learning_success) if split.suite.hidden_dims else (OFFICIAL_MT, multi_task_success)
    success = score(policy, task, goals, split.suite.horizon, seed)
    return {"adaptation": name, "split": split.label(task), "task": task, "episode": 0, "success": success}


def estimate(split: Split, seed: int, protocol: Protocol, task: str, _: object) -> dict[str, Any] | None:
    assert protocol.case is not None
    episodes = list(split.usable(task)) if task in split.stored_as else []
    found = estimated_return(protocol.case(task), episodes, seed) if episodes else None
    return found and {**protocol.labels, "split": split.label(task), "task": task, **found}


def check(split: Split, poses: np.ndarray, seed: int, protocol: Protocol, task: str, _: object) -> dict[str, Any]:
    assert protocol.case is not None
    used = list(split.usable(task)) if task in split.training_tasks else []
    return protocol.labels | check_task(protocol.case(task), used, split.held_out(task), poses, seed)


def main() -> None:
    method, seed = cell_arguments()
    trained, adapted = cell_output("train", method, seed), cell_output("adapt", method, seed)
    with stage(f"evaluate-{method}", EvaluatePlan, [DATA, trained, adapted], seed) as run:
        workers = divide_threads(run.hardware.device)
        split, policy = open_split(run.plan), open_policy(run, checkpoint_of(method, seed))
        size = max(1, EPISODES_A_BATCH // run.plan.episodes) if split.simulated else 1
        poses = np.empty(0) if split.simulated else pose_matrix([split.usable(task) for task in split.training_tasks])
        listed = list(protocols(run, policy, split, poses, method, seed))
        scored = [protocol for protocol in listed if protocol.case and not protocol.labels.get("curve")]
        work = [
            (protocol, protocol.tasks[first : first + size])
            for protocol in listed
            for first in range(0, len(protocol.tasks), size)
        ]
        # Batches of the same tasks follow each other, so that their environments are built once.
        order = sorted(range(len(work)), key=lambda number: work[number][1][0])
        pieces: list[Callable[[Any], Any]] = [
            partial(measure, run.plan, split, seed, *work[number]) for number in order
        ]
        if goals := run.plan.official_goals:
            tasks = split.suite.unseen if split.suite.hidden_dims else policy.tasks
            pieces += [partial(official, split, policy, goals, seed, task) for task in tasks]
        played = len(pieces)
        # The first is the training tasks' own prompts, where there are any.
        for first in () if split.simulated else scored[:1]:
            held = [task for task in first.tasks if split.held_out(task)][:MOST_CHECKED_TASKS]
            pieces += [partial(check, split, poses, seed, first, task) for task in held]
        checked = len(pieces)
        no_estimate = why_no_estimate(policy) if run.plan.estimates else None
        if run.plan.estimates and not no_estimate:
            pieces += [partial(estimate, split, seed, each, task) for each in scored for task in each.tasks]
        measured = side_by_side(run, "evaluation", pieces, partial(open_simulators, split, policy, workers), workers)
        rows = dict(zip(order, measured, strict=False))
        result = {
            "rows": [row for number in sorted(rows) for row in rows[number]] + measured[len(order) : played],
            "checks": measured[played:checked],
            "estimates": [each for each in measured[checked:] if each],
            "no_estimate": no_estimate,
            "is_imagined": bool((coach := policy.helper(ModelBasedPolicy)) and coach.is_followed),
            "adapted": read_json(adapted / ADAPTED_INDEX),
            "training": read_json(trained / RECORD),
        }
        write_json(cell_output("evaluate", method, seed), result)


if __name__ == "__main__":
    main()
