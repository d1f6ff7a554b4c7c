"""Trains one recipe on the run's training tasks, and writes its checkpoint."""

import shutil
from pathlib import Path

from dpdt.data.scaling import Declared
from dpdt.data.split import Split
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.files import read_json
from dpdt.methods import METHODS
from dpdt.methods.fitting import PhaseRunner, describe_tasks, fit, ready_copy
from dpdt.methods.recipe import Setup
from dpdt.model.hardware import Hardware, divide_threads
from dpdt.model.origin import Origin
from dpdt.model.policy import Policy
from dpdt.model.processor import processor_name
from dpdt.rewards.study import Findings, Study
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import RECORD, SNAPSHOTS, cell_output
from dpdt.stages.plans.training import TrainingPlan, TrainingRecord
from dpdt.stages.runtime import Stage
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint


def declared(plan: TrainingPlan, split: Split) -> Declared:
    low, high, store, key = plan.action_low, plan.action_high, split.store, f"suites.{split.suite.name}"
    if low is None and split.simulated and split.suite.spaces[1].is_bounded():
        low, high = split.suite.spaces[1].low.tolist(), split.suite.spaces[1].high.tolist()
    if low and len(low) != len(store.action_names):
        raise DpdtError(f"{key}.action_low needs one bound for each of the {len(store.action_names)} action dimensions")
    if any(index >= len(store.observation_names) for index in plan.ignored_dims):
        raise DpdtError(f"{key}.ignored_dims must be below {len(store.observation_names)}, the size of a state")
    return Declared(low, high, plan.return_scale, plan.target_return, [*plan.ignored_dims, *split.suite.hidden_dims])


def run_recipe(run: Stage[TrainingPlan], part: str, name: str, seed: int, output: Path) -> TrainingRecord:
    hardware = Hardware(run.hardware.device, run.hardware.precision, divide_threads(run.hardware.device))
    plan, split = run.plan, open_split(run.plan)
    split.check_dimensions()
    recipe = METHODS[name] if part == "train" else METHODS[name].teachers
    assert recipe is not None
    taught = cell_output("teachers", name, seed)
    earlier = TrainingRecord(**read_json(taught / RECORD)) if part == "train" else TrainingRecord()
    teachers = load_checkpoint(taught / "checkpoint") if earlier.steps else None
    data = [TaskWindows(split.usable(task), plan.focus_steps) for task in split.training_tasks]
    found, runner = Findings(data, data), PhaseRunner(seed, run.resume / "study")
    if plan.rewards:
        study = Study(data, declared(plan, split), plan.rewards, seed, hardware, runner, teachers)
        found = study.findings(with_dynamics=plan.with_dynamics)
    setup = Setup(
        split.training_tasks,
        found.lessons,
        declared(plan, split),
        plan.model,
        plan.batch,
        plan.prompt_len,
        plan.steps,
        recipe.settings(**plan.own),
        teachers,
    )
    origin = Origin(
        method=name,
        seed=seed,
        observation_names=tuple(split.store.observation_names),
        action_names=tuple(split.store.action_names),
        suite=plan.suite.model_dump(mode="json"),
        held_out=plan.held_out,
        focus_steps=plan.focus_steps,
        params=plan.model_dump(mode="json") | run.hardware.model_dump(),
        teacher_params=earlier.params,
    )

    def snapshot(policy: Policy, done: int) -> None:
        if (step := earlier.steps + done) in plan.snapshot_steps:
            copy = ready_copy(policy, setup, seed)
            copy.origin = origin
            save_checkpoint(copy, run.resume / SNAPSHOTS / str(step))

    fitted = fit(recipe, setup, seed, hardware, run.resume, snapshot)
    if part == "train":
        describe_tasks(fitted.policy, setup, seed, run.resume, found.best)
    fitted.policy.origin = origin
    for attribute, helper in found.helpers.items():
        setattr(fitted.policy, attribute, helper)
    save_checkpoint(fitted.policy, output / "checkpoint")
    inherited = (taught / SNAPSHOTS).glob("*") if part == "train" else ()
    for kept in (*inherited, *(run.resume / SNAPSHOTS).glob("[0-9]*")):
        shutil.copytree(kept, output / SNAPSHOTS / kept.name)
    clipped = sum(fitted.policy.scaling.clipped(task.actions) for task in data)
    notices = [f"{clipped:,} action values lie outside the suite's bounds, and were clipped"] if clipped else []
    return TrainingRecord(
        steps=earlier.steps + setup.steps,
        losses=earlier.losses | fitted.losses,
        study_losses=earlier.study_losses | runner.losses,
        processor=processor_name(hardware.device),
        trained_parameters=fitted.trained_parameters,
        all_parameters=sum(
            p.numel() for name, p in fitted.policy.named_parameters() if name.split(".")[0] not in found.helpers
        ),
        precision=run.hardware.precision,
        notices=(*found.notices, *notices),
        params=dict(origin.params),
    )
