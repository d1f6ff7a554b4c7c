"""Adapts the checkpoint to each new task, starting from the same weights every time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dpdt.adaptation.base import Adaptation, AdaptationSettings
from dpdt.adaptation.changes import changes, nearest_tasks
from dpdt.adaptation.describe import DESCRIBE
from dpdt.adaptation.evidence import Sentence
from dpdt.adaptation.online import adequate_code
from dpdt.adaptation.running import Practice, clipping_notice, gather, run_adaptation
from dpdt.data.store import group_key
from dpdt.envs.sentences import sentence_of
from dpdt.envs.simulators import Simulators
from dpdt.experiment.acting import occasion_of, open_policy, open_simulators
from dpdt.experiment.plans import AdaptedEntry, AdaptPlan
from dpdt.experiment.scratch import train_from_scratch
from dpdt.experiment.split import Split
from dpdt.experiment.workers import Job, side_by_side
from dpdt.methods import required_adaptation
from dpdt.policy.policy import Policy
from dpdt.progress import say
from dpdt.training.checkpoint import save_changes, save_checkpoint
from dpdt.training.manifest import Base, read_manifest

TOO_FEW_TASKS = ", and its own prompt: with so few tasks there is nothing to blend, only a choice"


class Condition(NamedTuple):
    name: str
    adaptation: Adaptation
    settings: AdaptationSettings
    listed: bool


def conditions(plan: AdaptPlan, method: str, split: Split) -> Iterator[Condition]:
    for name, values in plan.adaptations.items():
        adaptation = required_adaptation(method, name)
        settings = adaptation.settings(**values)
        # A lone task leaves nothing to adapt to. `none` stays, for methods that have no own prompt to evaluate.
        if plan.simplify_one_task and name != "none" and split.has_one_task:
            continue
        if name == "scratch" and (split.has_cameras or not split.suite.unseen):
            say(f"scratch is left out: it needs {'a policy with no cameras' if split.has_cameras else 'unseen tasks'}")
            continue
        if adaptation.plays(settings) and not split.simulated:
            say(f"{name} is left out: it needs a simulator")
            continue
        yield Condition(name, adaptation, settings, True)
        for episodes in sorted(set(plan.evidence_curve) - {settings.episodes}):
            if adaptation.counts_episodes:
                yield Condition(name, adaptation, settings.model_copy(update={"episodes": episodes}), False)


def adapt_one(
    plan: AdaptPlan,
    job: Job,
    policy: Policy,
    split: Split,
    task: str,
    condition: Condition,
    base: Base,
    envs: Simulators | None,
) -> dict[str, Any] | None:
    (name, adaptation, settings, listed), seed = condition, policy.origin.seed
    stored = adaptation.counts_episodes and not adaptation.plays(settings)
    episodes = split.evidence(task, settings.episodes, seed if plan.draws_evidence else None) if stored else []
    if stored and not episodes:
        say(f"{name} is left out for {task}: the data holds no episode of it")
        return None
    if name == "online" and not adequate_code(policy):
        say(f"online is left out for {task}: no task code describes these tasks")
        return None
    practice = Practice(envs, task, seed, plan.cached) if envs else None
    sentence = sentence_of(plan.suite, task)
    # With its own prompt withheld, one of two tasks could only be given the other's.
    keeps_own = adaptation.only_chooses and len(policy.tasks) <= 2 and task in policy.tasks
    occasion = occasion_of(policy, task, seed, settings, keeps_own=keeps_own)
    start, is_described = policy, plan.start is not None and adaptation.counts_episodes and name != "scratch"
    if is_described:
        described = replace(occasion, settings=DESCRIBE.settings(**plan.start or {}))
        start = run_adaptation("describe", DESCRIBE, policy, Sentence(sentence), described)
    folder = f"{name if listed else f'{name}-{settings.episodes}'}/{group_key(task)}"
    if plan.scratch and name == "scratch":
        adapted = train_from_scratch(plan.scratch, task, episodes, policy, job)
    else:
        evidence = gather(adaptation, settings, start, episodes, practice, sentence)
        adapted = run_adaptation(name, adaptation, start, evidence, occasion)
    if name == "scratch" or adapted.spec != policy.spec:
        save_checkpoint(adapted, job.resume / folder)
    else:
        save_changes(adapted, changes(policy, adapted), job.resume / folder, base)
    record = adapted.origin.adaptation
    assert record is not None
    if record.clipped and listed:
        say(f"{name} on {task}: {clipping_notice(record.clipped)}")
    if record.notice and listed:
        say(f"{name} on {task}: {record.notice}")
    return AdaptedEntry(
        adaptation=name,
        listed=listed,
        task=task,
        budget=settings.episodes if adaptation.counts_episodes else 0,
        evidence=record.saw + (" and its sentence" if is_described else "") + (TOO_FEW_TASKS if keeps_own else ""),
        nearest=nearest_tasks(adapted) if adapted.tasks == policy.tasks else [],
        clipped=record.clipped,
        notice="; ".join(filter(None, [record.way and f"it took {record.way}", record.notice])),
        folder=folder,
    ).model_dump()


def adapt(plan: AdaptPlan, checkpoint: Path, split: Split, job: Job, base_path: str = "") -> list[AdaptedEntry]:
    """Runs each adaptation on each task. The checkpoints go in the job's folder, and name `base_path` as their base."""
    cores = job.cores()
    policy, base = open_policy(plan, job, checkpoint), Base(base_path, read_manifest(checkpoint).tensors_sha256)
    listed = list(conditions(plan, policy.origin.method, split))
    pieces = [
        partial(adapt_one, plan, job, policy, split, task, condition, base)
        for task in split.adapted_tasks
        for condition in listed
    ]
    done = side_by_side(job, "adaptation", pieces, partial(open_simulators, split, policy, job), cores)
    return [AdaptedEntry(**entry) for entry in done if entry]
