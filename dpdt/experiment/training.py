"""Trains one recipe on the run's training tasks, and writes its checkpoint."""

import math
import shutil
from pathlib import Path

from safetensors.torch import load_file

from dpdt.data.scaling import Declared
from dpdt.data.split import Split
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.experiment.plans import TrainingPlan, TrainingRecord
from dpdt.files import read_json
from dpdt.methods import METHODS
from dpdt.methods.fitting import PhaseRunner, describe_tasks, fit, ready_copy
from dpdt.methods.recipe import Setup
from dpdt.offline_rl.data_selection import DataSelection, Findings
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.hardware import Hardware, divide_threads, processor_name
from dpdt.policy.origin import Origin
from dpdt.policy.policy import Policy
from dpdt.stages.curves import curves
from dpdt.stages.inputs import about_eyes, open_split
from dpdt.stages.layout import EYES_TENSORS, RECORD, SNAPSHOTS, cell_output
from dpdt.stages.runtime import Stage
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint
from dpdt.training.guarding import add_guard, declared_change


def declared(plan: TrainingPlan, split: Split) -> Declared:
    low, high, store, key = plan.action_low, plan.action_high, split.store, f"suites.{split.suite.name}"
    if low is None and split.simulated and split.suite.spaces[1].is_bounded():
        low, high = split.suite.spaces[1].low.tolist(), split.suite.spaces[1].high.tolist()
    if low and len(low) != len(store.action_names):
        raise DpdtError(f"{key}.action_low needs one bound for each of the {len(store.action_names)} action dimensions")
    pose = plan.object_pose or ()
    for name, dims in (("ignored_dims", plan.ignored_dims), ("angle_dims", plan.angle_dims), ("object_pose", pose)):
        if any(index >= len(store.observation_names) for index in dims):
            raise DpdtError(f"{key}.{name} must be below {len(store.observation_names)}, the size of a state")
    hidden = [*plan.ignored_dims, *split.suite.hidden_dims]
    # What is hidden from the policy must not reach it by way of the object's frame.
    shown_pose = () if set(pose) & set(hidden) else pose
    return Declared(low, high, plan.return_scale, plan.target_return, hidden, sorted(set(plan.angle_dims)), shown_pose)


def training_hardware(run: Stage[TrainingPlan]) -> Hardware:
    """Lanes divide only the transformer's work, so they are for one that has most of it."""
    device, model = run.hardware.device, run.plan.model
    is_large = model.blocks * model.width**2 > model.io_hidden**2
    return Hardware(device, run.hardware.precision, divide_threads(device) if is_large else 1)


def start_of(plan: TrainingPlan, split: Split) -> Policy | None:
    if plan.start is None:
        return None
    start, store = load_checkpoint(plan.start.unchanged(), plan.model.backbone), split.store
    names = start.origin.observation_names, start.origin.action_names
    if names != (tuple(store.observation_names), tuple(store.action_names)):
        raise DpdtError("train.start was trained on other dimensions than the data has, or in another order")
    if leaked := [task for task in split.suite.unseen if task in start.tasks]:
        raise DpdtError(f"train.start was trained on {leaked[0]}, which this run calls unseen; train from nothing")
    if not split.simulated and start.origin.held_out != plan.held_out:
        raise DpdtError(f"train.start held out other episodes; set data.held_out to {start.origin.held_out}, as it was")
    return start


def run_recipe(run: Stage[TrainingPlan], part: str, name: str, seed: int, output: Path) -> TrainingRecord:
    hardware, plan, split = training_hardware(run), run.plan, open_split(run.plan)
    split.check_dimensions()
    declared_change(plan.guard.max_change if plan.guard else None, len(split.store.action_names))
    if not (steps := plan.steps if len(split.training_tasks) > 1 else plan.steps_for_one_task):
        return TrainingRecord(notices=("there is one task, so there are no teachers and nothing to distil",))
    recipe = METHODS[name] if part == "train" else METHODS[name].teachers
    assert recipe is not None
    taught = cell_output("teachers", name, seed)
    earlier = TrainingRecord(**read_json(taught / RECORD)) if part == "train" else TrainingRecord()
    teachers = load_checkpoint(taught / "checkpoint") if earlier.steps else None
    data = [TaskWindows(split.usable(task), plan.focus_steps) for task in split.training_tasks]
    steps = math.ceil(steps * min(1, sum(len(task.actions) for task in data) / plan.enough_data))
    found, runner = Findings(data, data), PhaseRunner(seed, run.resume / "study")
    if plan.rewards:
        study = DataSelection(data, declared(plan, split), plan.rewards, seed, hardware, runner, teachers)
        found = study.findings(with_dynamics=plan.with_dynamics)
    setup = Setup(
        split.training_tasks,
        found.lessons,
        declared(plan, split),
        plan.model,
        plan.batch,
        plan.prompt_len,
        steps,
        recipe.settings(**plan.own),
        teachers,
        plan.patience,
        start_of(plan, split),
    )
    origin = Origin(
        method=name,
        seed=seed,
        observation_names=tuple(split.store.observation_names),
        action_names=tuple(split.store.action_names),
        rate=split.rate,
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

    with curves(f"{name}-{seed}") as draw:
        fitted = fit(recipe, setup, seed, hardware, run.resume, snapshot, draw)
    if part == "train":
        describe_tasks(fitted.policy, setup, seed, run.resume, found.best)
    fitted.policy.origin = origin
    if about := about_eyes(plan):
        found.helpers["eyes"] = ImageEncoder(**about["config"])
        found.helpers["eyes"].load_state_dict(load_file(EYES_TENSORS))
    for attribute, helper in found.helpers.items():
        setattr(fitted.policy, attribute, helper)
    if plan.guard and plan.guard.enabled:
        found.notices += add_guard(fitted.policy, data, plan.guard.max_change)
    save_checkpoint(fitted.policy, output / "checkpoint")
    inherited = (taught / SNAPSHOTS).glob("*") if part == "train" else ()
    for kept in (*inherited, *(run.resume / SNAPSHOTS).glob("[0-9]*")):
        shutil.copytree(kept, output / SNAPSHOTS / kept.name)
    clipped = sum(fitted.policy.scaling.clipped(task.actions) for task in data)
    notices = [f"{clipped:,} action values lie outside the suite's bounds, and were clipped"] if clipped else []
    if fitted.spared:
        notices.append(
            f"it began to do worse on held-out episodes, so {part} took {steps - fitted.spared:,} of {steps:,} steps"
        )
    return TrainingRecord(
        steps=earlier.steps + steps - fitted.spared,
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
