"""Trains one recipe on the training tasks, and packages the result for acting."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from safetensors.torch import load_file

from dpdt.data.held_out import short_digest
from dpdt.data.scaling import Declared
from dpdt.data.split import Split
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.experiment.inputs import ENCODER_TENSORS, about_encoder
from dpdt.experiment.plans import SNAPSHOTS, PackagePlan, TrainingPlan, TrainingRecord
from dpdt.experiment.workers import Job
from dpdt.methods import METHODS
from dpdt.methods.fitting import Fitted, PhaseRunner, describe_tasks, fit, ready_copy
from dpdt.methods.recipe import Setup
from dpdt.offline_rl.data_selection import DataSelection, Selected
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.hardware import Hardware, divide_threads, processor_name
from dpdt.policy.origin import Origin
from dpdt.policy.policy import Policy
from dpdt.training.checkpoint import save_checkpoint
from dpdt.training.guarding import add_guard
from dpdt.training.warm_start import UnfitStartError, open_start


@dataclass(frozen=True)
class Trained:
    # None where there was nothing to train.
    policy: Policy | None = None
    record: TrainingRecord = field(default_factory=TrainingRecord)


def _declared(plan: TrainingPlan, split: Split) -> Declared:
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


def _hardware(plan: TrainingPlan, job: Job) -> Hardware:
    """Threads divide only the transformer's work, so they are for one that has most of it."""
    device, model = job.hardware.device, plan.model
    is_large = model.blocks * model.width**2 > model.io_hidden**2
    return Hardware(device, job.hardware.precision, divide_threads(device) if is_large else 1)


def _origin(plan: TrainingPlan, name: str, seed: int, split: Split, data: list[TaskWindows], job: Job) -> Origin:
    return Origin(
        method=name,
        seed=seed,
        observation_names=tuple(split.store.observation_names),
        action_names=tuple(split.store.action_names),
        rate=split.rate,
        suite=plan.suite.model_dump(mode="json"),
        held_out=plan.held_out,
        focus_steps=plan.focus_steps,
        trained_on=tuple(sorted({short_digest(episode) for task in data for episode in task.data})),
        params=plan.model_dump(mode="json") | job.hardware.model_dump(),
    )


def _fit_warm_or_cold(
    plan: TrainingPlan, name: str, split: Split, setup: Setup, run: Callable[[Setup], Fitted], notices: list[str]
) -> tuple[Fitted, Setup]:
    if plan.start:
        path = plan.start.unchanged()
        try:
            start = open_start(path, split, plan.model.backbone, name)
            # The start has trained on the episodes that would be watched, so they could not stop this run.
            warm = replace(setup, start=start, steps=math.ceil(setup.steps * plan.start_share), patience=0)
            return run(warm), warm
        except UnfitStartError as cause:
            notices.append(f"train.start {cause}, so this run trains from nothing")
    return run(setup), setup


def train_recipe(
    plan: TrainingPlan,
    name: str,
    seed: int,
    split: Split,
    features: Path,
    job: Job,
    *,
    teachers: Trained | None = None,
    draw: Callable[[int, Mapping[str, float]], None] | None = None,
) -> Trained:
    """Call it first for the method's teachers, and then for the method with their result, which may be empty."""
    hardware, earlier = _hardware(plan, job), teachers or Trained()
    split.check_dimensions()
    if not (steps := plan.steps if len(split.training_tasks) > 1 else plan.steps_for_one_task):
        return Trained()
    recipe = METHODS[name] if teachers else METHODS[name].teachers
    assert recipe is not None

    data = [TaskWindows(split.usable(task), plan.focus_steps) for task in split.training_tasks]
    declared, selected = _declared(plan, split), Selected(data, data)
    if plan.rewards:
        runner = PhaseRunner(seed, job.resume / "selection")
        selection = DataSelection(data, declared, plan.rewards, seed, hardware, runner, earlier.policy)
        selected = selection.select(has_simulator=split.simulated)
    setup = Setup(
        split.training_tasks,
        selected.cloned,
        declared,
        plan.model,
        plan.batch,
        plan.prompt_len,
        steps=math.ceil(steps * min(1, sum(len(task.actions) for task in data) / plan.enough_data)),
        settings=recipe.settings(**plan.own),
        teachers=earlier.policy,
        patience=plan.patience,
        return_token=plan.return_token,
        is_last=teachers is not None,
    )
    origin = replace(_origin(plan, name, seed, split, data, job), teacher_params=earlier.record.params)

    def snapshot(policy: Policy, done: int) -> None:
        if (step := earlier.record.steps + done) in plan.snapshot_steps:
            copy = ready_copy(policy, setup, seed)
            copy.origin = origin
            save_checkpoint(copy, job.resume / SNAPSHOTS / str(step))

    notices = list(selected.notices)
    fitted, setup = _fit_warm_or_cold(
        plan, name, split, setup, lambda each: fit(recipe, each, seed, hardware, job.resume, snapshot, draw), notices
    )
    policy, taken = fitted.policy, setup.steps - fitted.spared
    if teachers:
        describe_tasks(policy, setup, seed, job.resume, selected.recorded)
    inherited = (setup.start.origin.trained_on or ()) if setup.start else ()
    policy.origin = replace(origin, trained_on=tuple(sorted({*inherited, *(origin.trained_on or ())})))
    helpers = dict(selected.helpers)
    if about := about_encoder(plan, features):
        helpers["image_encoder"] = ImageEncoder(**about["config"])
        helpers["image_encoder"].load_state_dict(load_file(features / ENCODER_TENSORS))
    for attribute, helper in helpers.items():
        setattr(policy, attribute, helper.to(policy.device))

    if clipped := sum(policy.scaling.clipped(task.actions) for task in selected.recorded):
        notices.append(f"{clipped:,} action values lie outside the suite's bounds, and were clipped")
    if fitted.spared:
        notices.append(f"it began to do worse on held-out episodes, so it took {taken:,} of {setup.steps:,} steps")
    record = TrainingRecord(
        steps=earlier.record.steps + taken,
        losses=earlier.record.losses | fitted.losses,
        processor=processor_name(hardware.device),
        trained_parameters=fitted.trained_parameters,
        all_parameters=sum(p.numel() for key, p in policy.named_parameters() if key.split(".")[0] not in helpers),
        precision=job.hardware.precision,
        notices=tuple(notices),
        outcomes_unknown=selected.outcomes_unknown,
        learned_from_models=selected.learned_from_models,
        params=dict(origin.params),
    )
    return Trained(policy, record)


def package(plan: PackagePlan, policy: Policy, split: Split) -> list[str]:
    """Gives a trained policy its guard and the settings that it is scored with. Returns notices."""
    policy.spec = replace(policy.spec, execute=plan.execute, blend=plan.blend)
    policy.origin = replace(policy.origin, adapt_settings=plan.adapt_settings)
    if not plan.guard.enabled:
        return []
    return add_guard(policy, [TaskWindows(split.usable(task)) for task in split.training_tasks], plan.guard.max_change)
