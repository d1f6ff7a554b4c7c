"""Measures each adapted policy, each training task's own prompt, and any snapshots of training."""

from base64 import b64encode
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
from dpdt.data.frame_archive import encoded
from dpdt.data.robot import pose_matrix
from dpdt.envs.simulators import EPISODES_A_BATCH, Simulators, lacks_cameras
from dpdt.evaluation.course import Course
from dpdt.evaluation.learned_simulator import worth_following
from dpdt.evaluation.measures import Case, action_error, held_chunks, own_prompt, play, predicted_chunks
from dpdt.evaluation.off_policy_evaluation import estimate_returns
from dpdt.evaluation.replay import beside_controllers
from dpdt.evaluation.rows import OFFICIAL_ML, OFFICIAL_MT
from dpdt.evaluation.saliency import saliency
from dpdt.experiment.acting import occasion_of, open_policy, open_simulators
from dpdt.experiment.closed_loop import check_without_simulator
from dpdt.experiment.plans import AdaptedEntry, EvaluatePlan, TrainingRecord
from dpdt.experiment.split import Split
from dpdt.experiment.workers import Job, side_by_side
from dpdt.methods.fitting import PhaseRunner
from dpdt.policy.parts import Helper
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import Demonstrated
from dpdt.progress import say
from dpdt.rollout import Rollout
from dpdt.training.checkpoint import TENSORS
from dpdt.training.manifest import read_manifest

NEAREST_TASK_EPISODES, SHOWN_SIDE = 5, 128
# With 100 episodes, a success rate near 90% is known to some 6 points.
EPISODES_A_TASK, EPISODES_IN_ALL = 10, 100
# With no simulator, action error is measured on about this many steps in all, and on at least one episode of each task.
MEASURED_STEPS = 10_000


@dataclass(frozen=True)
class Subjects:
    """Holds the checkpoints and records to evaluate for one method and seed."""

    checkpoint: Path
    record: TrainingRecord
    # Where the checkpoints of the entries lie.
    adapted: Path
    entries: Sequence[AdaptedEntry]
    snapshots: Sequence[Path]


@dataclass(frozen=True)
class Protocol:
    """Describes one evaluation. `labels` go on every row: the adaptation, and any `curve` that it is a point of."""

    labels: dict[str, Any]
    tasks: Sequence[str]
    # Either a policy for each task, or a baseline's action chunks for an episode.
    case: Callable[[str], Case] | None
    yardstick: Callable[[Episode], np.ndarray] | None = None


def zero_shot(policy: Policy, task: str, seed: int) -> Case:
    """Sets the policy up as `none` does, so that a curve along training ends at the checkpoint's own figure."""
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
    plan: EvaluatePlan, subjects: Subjects, policy: Policy, split: Split, poses: np.ndarray, job: Job
) -> Iterator[Protocol]:
    load, per_task = cache(partial(open_policy, plan, job)), policy.conditioner.per_task

    def adapted(files: dict[str, str], task: str) -> Case:
        path = subjects.adapted / files[task]
        if (manifest := read_manifest(path)).base is None:
            return Case.of(open_policy(plan, job, path), task)
        return Case(task, *with_changes(policy, load_file(path / TENSORS), manifest.aim))

    def snapshot(path: Path, task: str) -> Case:
        earlier = load(path)
        # It acts as the checkpoint does: with the same settings, guard and image encoder.
        earlier.spec = policy.spec
        for name, helper in policy.named_children():
            if isinstance(helper, Helper) and getattr(earlier, name, None) is None:
                setattr(earlier, name, helper)
        return zero_shot(earlier, task, policy.origin.seed)

    if has_own := per_task and plan.own_prompt:
        yield Protocol({"adaptation": "own_prompt"}, policy.tasks, partial(own_prompt, policy))

    files: dict[tuple[str, int, bool], dict[str, str]] = {}
    for entry in subjects.entries:
        files.setdefault((entry.adaptation, entry.budget, entry.listed), {})[entry.task] = entry.folder
    for (name, budget, listed), by_task in files.items():
        # A lone task's shared prompt is its own.
        if not (name == "none" and has_own and split.has_one_task):
            labels = {"adaptation": name, "budget": budget, "curve": None if listed else "evidence"}
            yield Protocol(labels, list(by_task), partial(adapted, by_task))

    if not split.simulated:
        tasks, held = [*split.training_tasks, *split.suite.unseen], partial(held_chunks, policy.spec.chunk)
        yield Protocol({"adaptation": "repeat_last"}, tasks, None, partial(held, None))
        if poses.any():
            yield Protocol({"adaptation": "hold_pose"}, tasks, None, partial(held, poses))
        if per_task and not split.has_one_task:
            yield Protocol({"adaptation": "nearest_task"}, split.adapted_tasks, partial(nearest_task, policy, split))
    for path in sorted(subjects.snapshots, key=lambda path: int(path.name)):
        labels = {"adaptation": "none", "curve": "steps", "step": int(path.name)}
        yield Protocol(labels, split.adapted_tasks, partial(snapshot, path))


def episodes_a_task(plan: EvaluatePlan, split: Split) -> int:
    tasks = len(split.training_tasks) + len(split.suite.unseen)
    return plan.episodes or max(EPISODES_A_TASK, -(-EPISODES_IN_ALL // tasks))


def _enough(episodes: Sequence[Episode], tasks: int) -> Sequence[Episode]:
    return episodes[:: sum(map(len, episodes)) * tasks // MEASURED_STEPS or 1]


def _scores(rollout: Rollout) -> dict[str, Any]:
    return {
        "return": rollout.total_reward,
        "success": None if rollout.success is None else int(rollout.success),
        "steps": len(rollout.episode),
        "terminated": rollout.episode.terminated,
        "stopped": rollout.stopped,
    }


def _stops(case: Case, split: Split, rollouts: Sequence[Rollout]) -> dict | None:
    """Returns the stage of the task at which the failed rollouts end, or None if that cannot be measured."""
    failures = [rollout.episode.observations for rollout in rollouts if rollout.success is False]
    is_staged = failures and case.task in split.stored_as and split.has_stages
    if not (is_staged and (recorded := worth_following(list(split.usable(case.task))))):
        return None
    course = Course(case.policy, recorded)
    return course.stops(course.progress(failures))


@torch.no_grad()
def measure(
    plan: EvaluatePlan, split: Split, seed: int, protocol: Protocol, tasks: Sequence[str], envs: Simulators | None
) -> list[dict[str, Any]]:
    scores: dict[str, list[dict[str, Any]]] = {}
    if envs and protocol.case:
        cases = [protocol.case(task) for task in tasks]
        played = play(cases, envs, episodes_a_task(plan, split), seed, cached=plan.cached)
        for task, case, rollouts in zip(tasks, cases, played, strict=True):
            scores[task] = [{"episode": number, **_scores(rollout)} for number, rollout in enumerate(rollouts)]
            scores[task][0]["stops"] = _stops(case, split, rollouts)
    else:
        for task in tasks:
            predict = partial(predicted_chunks, protocol.case(task)) if protocol.case else protocol.yardstick
            assert predict is not None
            scores[task] = [
                {"episode": held.number, "action_error": action_error(predict(held), held)}
                for held in _enough(split.measured(task), len(protocol.tasks))
            ]
    return [
        {**protocol.labels, "split": split.label(task), "task": task, **score}
        for task, each in scores.items()
        for score in each
    ]


@torch.no_grad()
def official(split: Split, policy: Policy, goals: int, seed: int, task: str, _: object) -> list[dict[str, Any]]:
    """Scores a task by Meta-World's protocol. Its row has no return, since episodes end at their first success."""
    from dpdt.experiment.official import meta_learning_success, multi_task_success

    assert split.suite.horizon is not None
    name, score = (OFFICIAL_ML, meta_learning_success) if split.suite.hidden_dims else (OFFICIAL_MT, multi_task_success)
    success = score(policy, task, goals, split.suite.horizon, seed)
    return [{"adaptation": name, "split": split.label(task), "task": task, "episode": 0, "success": success}]


def _batches(
    plan: EvaluatePlan, split: Split, seed: int, listed: Sequence[Protocol]
) -> list[Callable[[Any], list[dict[str, Any]]]]:
    size = max(1, EPISODES_A_BATCH // episodes_a_task(plan, split)) if split.simulated else 1
    batches = [(each, each.tasks[first : first + size]) for each in listed for first in range(0, len(each.tasks), size)]
    # Batches of the same tasks follow each other, so that their environments are built once.
    return [partial(measure, plan, split, seed, *batch) for batch in sorted(batches, key=lambda batch: batch[1][0])]


def _checks(plan: EvaluatePlan, policy: Policy, split: Split, listed: Sequence[Protocol], _: object) -> list[dict]:
    """Runs the closed-loop check on the first protocol (the own prompts, if any) and each adaptation to a new task."""
    scored = [protocol for protocol in listed if protocol.case and not protocol.labels.get("curve")]
    chosen = [p for p in scored if p is scored[0] or ("budget" in p.labels and split.suite.unseen)]
    shipped = {each.labels["adaptation"]: (each.case, each.tasks) for each in chosen if each.case}
    return check_without_simulator(policy, shipped, split, plan.simulator_steps)


def _estimates(plan: EvaluatePlan, record: TrainingRecord, policy: Policy, split: Split) -> dict[str, Any]:
    if plan.dynamics_steps is None:
        return {"estimates": [], "no_estimate": None}
    if record.learned_from_models:
        return {"estimates": [], "no_estimate": "learned models taught this policy, and so cannot judge it"}
    cases = [own_prompt(policy, task) for task in policy.tasks]
    runner = PhaseRunner(policy.origin.seed)
    found = estimate_returns(cases, [split.usable(task) for task in policy.tasks], plan.dynamics_steps, runner)
    if isinstance(found, str):
        say(f"There is no estimate of the policy's return, since {found}")
        return {"estimates": [], "no_estimate": found}
    labels = {"adaptation": "own_prompt" if policy.conditioner.per_task else "none", "split": "seen"}
    return {"estimates": [labels | each for each in found], "no_estimate": None}


def _controllers(plan: EvaluatePlan, policy: Policy, split: Split) -> list[dict[str, Any]]:
    logged = split.logged()
    return beside_controllers(own_prompt(policy, policy.tasks[0]), logged, plan.simulator_steps) if logged else []


def _saliency(policy: Policy, split: Split) -> dict[str, list]:
    """Returns, for each camera, some images of an episode as base64 PNGs, each with its saliency map."""
    if not policy.spec.cameras:
        return {}
    task = policy.tasks[0]
    episode = next(iter(split.measured(task) or split.usable(task)))
    return {
        camera: [[b64encode(encoded(image, SHOWN_SIDE)[1]).decode(), changes.tolist()] for image, changes in maps]
        for camera, maps in saliency(own_prompt(policy, task), episode).items()
    }


def _why_no_cameras(policy: Policy, split: Split) -> str | None:
    """Returns why the policy does not use the data's cameras, or None if it uses one or the data has none."""
    if policy.spec.cameras or not split.store.cameras:
        return None
    return (split.simulated and lacks_cameras(split.suite, split.store.cameras)) or "vision.cameras lists none"


def evaluate(plan: EvaluatePlan, subjects: Subjects, split: Split, job: Job) -> dict[str, Any]:
    """Returns all results of one method and seed. Policies act as on a robot: guarded, and told no reward."""
    cores = job.cores()
    policy = open_policy(plan, job, subjects.checkpoint)
    seed = policy.origin.seed
    poses = pose_matrix(policy.spec.actions, policy.spec.observation_dim)
    listed = list(protocols(plan, subjects, policy, split, poses, job))
    scoring = _batches(plan, split, seed, listed)
    if goals := plan.official_goals:
        tasks = split.suite.unseen if split.suite.hidden_dims else policy.tasks
        scoring += [partial(official, split, policy, goals, seed, task) for task in tasks]
    checks = [] if split.simulated else [partial(_checks, plan, policy, split, listed)]
    simulators = partial(open_simulators, split, policy, job)
    measured = side_by_side(job, "evaluation", [*scoring, *checks], simulators, cores)

    names = [protocol.labels["adaptation"] for protocol in listed] + [OFFICIAL_MT, OFFICIAL_ML]
    rows = [row for batch in measured[: len(scoring)] for row in batch]
    return {
        "rows": sorted(rows, key=lambda row: (names.index(row["adaptation"]), split.suite.tasks.index(row["task"]))),
        "checks": measured[-1] if checks else [],
        **_estimates(plan, subjects.record, policy, split),
        "controllers": _controllers(plan, policy, split),
        "saliency": _saliency(policy, split),
        "no_cameras": _why_no_cameras(policy, split),
        "adapted": [entry.model_dump() for entry in subjects.entries],
        "training": subjects.record.model_dump(mode="json"),
    }
