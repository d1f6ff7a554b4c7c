"""Adapts the checkpoint to each new task, one task at a time and from the same start."""

import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

from dpdt.adaptation.changes import changes, nearest_tasks
from dpdt.adaptation.gathering import Practice, describe, episodes_in, gather, needs_simulator
from dpdt.adaptation.seam import Adaptation, AdaptationSettings, Occasion
from dpdt.benchmarks.simulators import Simulators
from dpdt.data.split import Split
from dpdt.files import atomic, write_json
from dpdt.methods import adaptation_of
from dpdt.model.hardware import choose_hardware
from dpdt.model.policy import Policy
from dpdt.progress import progress
from dpdt.seeding import seed_for
from dpdt.stages.inputs import open_evidence
from dpdt.stages.layout import ADAPTED_INDEX, DATA, cell_output, checkpoint_of
from dpdt.stages.runtime import Stage, cell_arguments, say, stage
from dpdt.training.checkpoint import load_checkpoint, tensor_bytes

# name, adaptation, settings, and whether these are the listed settings or a point of the evidence curve
Condition = tuple[str, Adaptation, AdaptationSettings, bool]


def conditions(run: Stage, method: str, split: Split) -> Iterator[Condition]:
    for name, values in run.settings["adaptations"].items():
        adaptation = adaptation_of(method, name)
        assert adaptation is not None
        settings = adaptation.settings(**values)
        if needs_simulator(adaptation, settings) and not split.simulated:
            say(f"{name} is left out: it needs a simulator")
            continue
        yield name, adaptation, settings, True
        for episodes in sorted(set(run.settings["evidence_curve"]) - {settings.episodes}):
            if adaptation.evidence is not None:
                yield name, adaptation, settings.model_copy(update={"episodes": episodes}), False


def adapt_one(
    run: Stage,
    policy: Policy,
    split: Split,
    envs: Simulators | None,
    seed: int,
    task: str,
    condition: Condition,
    file: str,
) -> dict[str, Any] | None:
    name, adaptation, settings, listed = condition
    stored = adaptation.evidence is not None and not needs_simulator(adaptation, settings)
    episodes = split.evidence(task, settings.episodes) if stored else []
    if stored and not episodes:
        say(f"{name} is left out for {task}: the data holds no episode of it")
        return None
    practice = Practice(envs, task, seed, run.settings["actor"] == "cached") if envs else None
    evidence = gather(adaptation, settings, policy, episodes, practice)
    candidates = [index for index, trained in enumerate(policy.tasks) if trained != task]
    occasion = Occasion(settings, seed_for("adaptation", seed, task), candidates, run.settings["focus_steps"])
    adapted = adaptation.run(policy, evidence, occasion)
    (run.resume / file).write_bytes(tensor_bytes(changes(policy, adapted)))
    return {
        "adaptation": name,
        "listed": listed,
        "task": task,
        "budget": settings.episodes if adaptation.evidence else 0,
        "evidence": describe(adaptation, settings, episodes_in(evidence)),
        "nearest": nearest_tasks(adapted),
        "file": file,
    }


def main() -> None:
    method, seed = cell_arguments()
    checkpoint, output = checkpoint_of(method, seed), cell_output("adapt", method, seed)
    with stage(f"adapt-{method}", [DATA, checkpoint], seed) as run, atomic(output) as draft:
        hardware = choose_hardware(run.settings["device"], run.settings["precision"])
        policy = load_checkpoint(checkpoint, run.settings["backbone"]).run_on(hardware)
        split = open_evidence(run.settings)
        listed = list(conditions(run, method, split))
        work = [(task, condition) for task in split.adapted_tasks for condition in listed]
        index = []
        simulators = Simulators(split.suite) if split.simulated else nullcontext()
        with simulators as envs, progress("adaptation", len(work)) as report:
            for number, (task, condition) in enumerate(work):
                file = f"{number}.safetensors"
                index.append(
                    run.once(number, partial(adapt_one, run, policy, split, envs, seed, task, condition, file))
                )
                report(number + 1)
        done = [entry for entry in index if entry]
        write_json(draft / ADAPTED_INDEX, done)
        for entry in done:
            shutil.copy(run.resume / entry["file"], draft)


if __name__ == "__main__":
    main()
