"""Measures each adapted policy, each training task's own prompt, and any snapshots of training."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from dpdt.adaptation.changes import with_changes
from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.match import matched_conditioning
from dpdt.benchmarks.simulators import Simulators
from dpdt.data.split import Split
from dpdt.evaluation.measures import Case, action_error, play, predicted_actions, repeated_actions
from dpdt.files import read_json, write_json
from dpdt.model.hardware import choose_hardware
from dpdt.model.policy import Policy
from dpdt.progress import progress
from dpdt.rollout import EPISODES_A_BATCH
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import ADAPTED_INDEX, DATA, RECORD, SNAPSHOTS, cell_output, checkpoint_of
from dpdt.stages.runtime import Stage, cell_arguments, stage
from dpdt.training.checkpoint import load_checkpoint

NEAREST_TASK_EPISODES = 5


@dataclass(frozen=True)
class Protocol:
    """`labels` go on every row: the adaptation, and the `curve` that it is a point of, if any."""

    labels: dict[str, Any]
    tasks: Sequence[str]
    # None for the yardstick that repeats the last action.
    case: Callable[[str], Case] | None


def own_prompt(policy: Policy, task: str) -> Case:
    index = policy.tasks.index(task)
    return Case(task, policy, policy.conditioning([index]), policy.scaling.task_targets[index])


def nearest_task(policy: Policy, split: Split, task: str) -> Case:
    states = Demonstrations(split.evidence(task, NEAREST_TASK_EPISODES)).states()
    others = [index for index, trained in enumerate(policy.tasks) if trained != task]
    conditioning = matched_conditioning(policy, states, others or [0], neighbours=1)
    return Case(task, policy, conditioning, policy.scaling.target_return)


def protocols(run: Stage, split: Split, method: str, seed: int) -> Iterator[Protocol]:
    hardware = choose_hardware(run.settings["device"], run.settings["precision"])
    load = cache(lambda path: load_checkpoint(path, run.settings["backbone"]).run_on(hardware))
    policy, folder = load(checkpoint_of(method, seed)), cell_output("adapt", method, seed)
    per_task = policy.conditioner.per_task

    def adapted(files: dict[str, str], task: str) -> Case:
        return Case(task, *with_changes(policy, load_file(folder / files[task])), policy.scaling.target_return)

    def snapshot(path: Path, task: str) -> Case:
        earlier = load(path)
        return Case(task, earlier, earlier.conditioning(), earlier.scaling.target_return)

    if per_task and run.settings["own_prompt"]:
        yield Protocol({"adaptation": "own_prompt"}, policy.tasks, partial(own_prompt, policy))
    files: dict[tuple[str, int, bool], dict[str, str]] = {}
    for entry in read_json(folder / ADAPTED_INDEX):
        files.setdefault((entry["adaptation"], entry["budget"], entry["listed"]), {})[entry["task"]] = entry["file"]
    for (name, budget, listed), by_task in files.items():
        labels = {"adaptation": name, "budget": budget, "curve": None if listed else "evidence"}
        yield Protocol(labels, list(by_task), partial(adapted, by_task))
    if not split.simulated:
        yield Protocol({"adaptation": "repeat_last"}, [*split.training_tasks, *split.suite.unseen], None)
        if per_task:
            yield Protocol({"adaptation": "nearest_task"}, split.adapted_tasks, partial(nearest_task, policy, split))
    kept = (cell_output("train", method, seed) / SNAPSHOTS).glob("*")
    for path in sorted(kept, key=lambda path: int(path.name)):
        labels = {"adaptation": "none", "curve": "steps", "step": int(path.name)}
        yield Protocol(labels, split.adapted_tasks, partial(snapshot, path))


@torch.no_grad()
def measure(
    run: Stage, split: Split, envs: Simulators | None, seed: int, protocol: Protocol, tasks: Sequence[str]
) -> list[dict[str, Any]]:
    scores: dict[str, list[dict[str, Any]]] = {}
    if envs and protocol.case:
        cases, cached = [protocol.case(task) for task in tasks], run.settings["actor"] == "cached"
        for task, rollouts in zip(tasks, play(cases, envs, run.settings["episodes"], seed, cached=cached), strict=True):
            scores[task] = [
                {"return": r.total_reward, "success": None if r.success is None else int(r.success)} for r in rollouts
            ]
    else:
        for task in tasks:
            predict = partial(predicted_actions, protocol.case(task)) if protocol.case else repeated_actions
            scores[task] = [{"action_error": action_error(predict(held), held)} for held in split.held_out(task)]
    return [
        {**protocol.labels, "split": split.label(task), "task": task, "episode": number, **score}
        for task, each in scores.items()
        for number, score in enumerate(each)
    ]


def main() -> None:
    method, seed = cell_arguments()
    trained, adapted = cell_output("train", method, seed), cell_output("adapt", method, seed)
    with stage(f"evaluate-{method}", [DATA, trained, adapted], seed) as run:
        split = open_split(run.settings)
        size = max(1, EPISODES_A_BATCH // run.settings["episodes"]) if split.simulated else 1
        work = [
            (protocol, protocol.tasks[first : first + size])
            for protocol in protocols(run, split, method, seed)
            for first in range(0, len(protocol.tasks), size)
        ]
        # Batches of the same tasks follow each other, so that their environments are built once.
        order = sorted(range(len(work)), key=lambda number: work[number][1][0])
        rows = {}
        simulators = Simulators(split.suite) if split.simulated else nullcontext()
        with simulators as envs, progress("evaluation", len(work)) as report:
            for number in order:
                rows[number] = run.once(number, partial(measure, run, split, envs, seed, *work[number]))
                report(len(rows))
        result = {
            "rows": [row for number in sorted(rows) for row in rows[number]],
            "adapted": read_json(adapted / ADAPTED_INDEX),
            "training": read_json(trained / RECORD),
        }
        write_json(cell_output("evaluate", method, seed), result)


if __name__ == "__main__":
    main()
