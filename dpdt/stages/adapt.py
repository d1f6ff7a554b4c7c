"""Adapts the checkpoint to each new task, every one from the same start."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dpdt.adaptation.base import Adaptation, AdaptationSettings
from dpdt.adaptation.changes import changes, nearest_tasks
from dpdt.adaptation.describe import DESCRIBE
from dpdt.adaptation.evidence import Sentence
from dpdt.adaptation.gathering import Practice, gather
from dpdt.adaptation.running import clipping_notice, run_adaptation
from dpdt.data.split import Split
from dpdt.data.store import group_key
from dpdt.envs.sentences import sentence_of
from dpdt.envs.simulators import Simulators
from dpdt.experiment.plans import AdaptedEntry, AdaptPlan
from dpdt.experiment.workers import side_by_side
from dpdt.files import atomic, write_json
from dpdt.methods import required_adaptation
from dpdt.policy.hardware import divide_threads
from dpdt.policy.policy import Policy
from dpdt.stages.acting import occasion_of, open_policy, open_simulators
from dpdt.stages.inputs import open_evidence
from dpdt.stages.layout import ADAPTED_INDEX, DATA, cell_output, checkpoint_of
from dpdt.stages.runtime import Stage, cell_arguments, say, stage
from dpdt.training.checkpoint import save_changes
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
        if plan.simplify_one_task and adaptation.evidence and len(split.training_tasks) == 1 and not split.suite.unseen:
            say(f"{name} is left out: there is one task, and the policy was trained on it")
            continue
        if adaptation.plays(settings) and not split.simulated:
            say(f"{name} is left out: it needs a simulator")
            continue
        yield Condition(name, adaptation, settings, True)
        for episodes in sorted(set(plan.evidence_curve) - {settings.episodes}):
            if adaptation.counts_episodes:
                yield Condition(name, adaptation, settings.model_copy(update={"episodes": episodes}), False)


def adapt_one(
    run: Stage[AdaptPlan],
    policy: Policy,
    split: Split,
    seed: int,
    task: str,
    condition: Condition,
    base: Base,
    envs: Simulators | None,
) -> dict[str, Any] | None:
    name, adaptation, settings, listed = condition
    stored = adaptation.counts_episodes and not adaptation.plays(settings)
    episodes = split.evidence(task, settings.episodes, seed if run.plan.draws_evidence else None) if stored else []
    if stored and not episodes:
        say(f"{name} is left out for {task}: the data holds no episode of it")
        return None
    practice = Practice(envs, task, seed, run.plan.cached) if envs else None
    sentence = sentence_of(run.plan.suite, task)
    # With its own prompt withheld, one of two tasks could only be given the other's.
    keeps_own = adaptation.only_chooses and len(policy.tasks) <= 2 and task in policy.tasks
    occasion = occasion_of(policy, task, seed, settings, keeps_own=keeps_own)
    start, is_described = policy, run.plan.start is not None and adaptation.counts_episodes
    if is_described:
        described = replace(occasion, settings=DESCRIBE.settings(**run.plan.start or {}))
        start = run_adaptation("describe", DESCRIBE, policy, Sentence(sentence), described)
    evidence = gather(adaptation, settings, start, episodes, practice, sentence)
    adapted = run_adaptation(name, adaptation, start, evidence, occasion)
    folder = f"{name if listed else f'{name}-{settings.episodes}'}/{group_key(task)}"
    save_changes(adapted, changes(policy, adapted), run.resume / folder, base)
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
        nearest=nearest_tasks(adapted),
        clipped=record.clipped,
        notice=record.notice,
        folder=folder,
    ).model_dump()


def main() -> None:
    method, seed = cell_arguments()
    checkpoint, output = checkpoint_of(method, seed), cell_output("adapt", method, seed)
    with stage(f"adapt-{method}", AdaptPlan, [DATA, checkpoint], seed) as run, atomic(output) as draft:
        workers = divide_threads(run.hardware.device)
        policy, split = open_policy(run, checkpoint), open_evidence(run.plan)
        listed = list(conditions(run.plan, method, split))
        work = [(task, condition) for task in split.adapted_tasks for condition in listed]
        base = Base(os.path.relpath(checkpoint, output / "adaptation/task"), read_manifest(checkpoint).tensors_sha256)
        pieces = [partial(adapt_one, run, policy, split, seed, *each, base) for each in work]
        index = side_by_side(run, "adaptation", pieces, partial(open_simulators, split, policy, workers), workers)
        done = [entry for entry in index if entry]
        write_json(draft / ADAPTED_INDEX, done)
        for folder in (AdaptedEntry(**entry).folder for entry in done):
            shutil.copytree(run.resume / folder, draft / folder)


if __name__ == "__main__":
    main()
