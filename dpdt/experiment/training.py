"""Trains one recipe on the training tasks, and packages the result for acting."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from safetensors.torch import load_file

from dpdt.config.recipes import NOMINAL_STEPS
from dpdt.data.held_out import short_digest
from dpdt.data.scaling import Declared
from dpdt.data.split import Split
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.experiment.choices import choose
from dpdt.experiment.inputs import ENCODER_TENSORS, about_encoder, check_ignored_dims
from dpdt.experiment.plans import SNAPSHOTS, PackagePlan, TrainingPlan, TrainingRecord
from dpdt.experiment.workers import Job
from dpdt.methods import METHODS
from dpdt.methods.fitting import Fitted, PhaseRunner, describe_tasks, fit, ready_copy
from dpdt.methods.recipe import Setup
from dpdt.offline_rl.data_selection import DataSelection, Selected
from dpdt.policy.encoders.keypoints import KeypointEncoder
from dpdt.policy.hardware import Hardware, divide_threads, own_device, processor_name
from dpdt.policy.origin import Origin
from dpdt.policy.policy import Policy
from dpdt.progress import say
from dpdt.training import processes
from dpdt.training.checkpoint import save_checkpoint
from dpdt.training.guarding import add_guard
from dpdt.training.labelling import add_inverse_dynamics, measure_usual_miss
from dpdt.training.warm_start import UnfitStartError, is_same_encoder, open_start

R = TypeVar("R")
# A step of the inverse dynamics is cheap, but a brief training should stay brief.
INVERSE_STEPS_A_STEP = 4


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
    check_ignored_dims(plan.ignored_dims, split)
    return Declared(low, high, plan.return_scale, plan.target_return, [*plan.ignored_dims, *split.suite.hidden_dims])


def _hardware(plan: TrainingPlan, job: Job) -> Hardware:
    """Threads divide only the transformer's work, so they are for one that has most of it."""
    device, model = own_device(job.hardware.device), plan.model
    is_large = model.heads and model.blocks * model.width**2 > model.io_hidden**2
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


def _open_encoder(features: Path) -> KeypointEncoder | None:
    if (about := about_encoder(features)) is None:
        return None
    encoder = KeypointEncoder(**about["config"]).requires_grad_(False)
    encoder.load_state_dict(load_file(features / ENCODER_TENSORS))
    return encoder


def _warm_or_cold(
    plan: TrainingPlan, name: str, split: Split, run: Callable[[Policy | None], R], notices: list[str]
) -> R:
    if plan.start:
        path = plan.start.unchanged()
        try:
            return run(open_start(path, split, plan.model.backbone, name))
        except UnfitStartError as cause:
            notices.append(f"train.start {cause}, so this run trains from nothing")
    return run(None)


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
        declared = replace(declared, ignored_dims=sorted({*declared.ignored_dims, *selected.hidden_dims}))
    encoder = _open_encoder(features)
    paced = [f"recordings are played {split.pace} times as fast: they outlast the simulator's time limit"]

    def run(start: Policy | None) -> tuple[Fitted, Setup, Origin]:
        if start and encoder and not is_same_encoder(start, encoder):
            raise UnfitStartError("has another image encoder than this run")
        names, before = split.store.observation_names, earlier.policy or start
        chosen = choose(plan, selected.cloned, declared, names, hardware, before)
        scale = chosen.steps / NOMINAL_STEPS if chosen.steps else 1
        setup = Setup(
            split.training_tasks,
            chosen.data,
            chosen.declared,
            chosen.model,
            chosen.batch,
            plan.prompt_len,
            steps=math.ceil(round(steps * scale) * (plan.start_share if start else 1)),
            settings=recipe.settings(**plan.own),
            teachers=earlier.policy,
            rate_scale=chosen.rate_scale,
            start=start,
            return_token=plan.return_token,
            has_near_misses=selected.has_near_misses,
        )
        reasons = earlier.record.choices or (*paced * (split.pace != (plan.suite.pace or 1)), *chosen.reasons)
        resolved = plan.model_copy(update={"model": chosen.model, "batch": chosen.batch, "steps": setup.steps})
        origin = _origin(resolved, name, seed, split, data, job)
        origin = replace(origin, teacher_params=earlier.record.params, choices=reasons)
        for reason in () if earlier.policy else reasons:
            say(reason)

        def snapshot(policy: Policy, done: int) -> None:
            if (step := earlier.record.steps + done) in {round(each * scale) for each in plan.snapshot_steps}:
                copy = ready_copy(policy, setup, seed)
                copy.origin = origin
                save_checkpoint(copy, job.resume / SNAPSHOTS / str(step))

        return fit(recipe, setup, seed, hardware, job.resume, snapshot, draw), setup, origin

    notices = list(selected.notices)
    fitted, setup, origin = _warm_or_cold(plan, name, split, run, notices)
    policy = fitted.policy
    if teachers:
        describe_tasks(policy, setup, seed, job.resume, selected.recorded)
        if policy.conditioner.per_task and len(data) > 1 and not processes.rank():
            steps_in_all, runner = earlier.record.steps + setup.steps, PhaseRunner(seed, job.resume / "inverse")
            add_inverse_dynamics(policy, data, INVERSE_STEPS_A_STEP * steps_in_all, seed, runner)
            measure_usual_miss(policy, selected.recorded)
    inherited = (setup.start.origin.trained_on or ()) if setup.start else ()
    policy.origin = replace(origin, trained_on=tuple(sorted({*inherited, *(origin.trained_on or ())})))
    helpers = dict(selected.helpers)
    helpers |= {"image_encoder": encoder} if encoder else {}
    for attribute, helper in helpers.items():
        setattr(policy, attribute, helper.to(policy.device))

    if declared.action_low and (clipped := sum(policy.scaling.clipped(task.actions) for task in selected.recorded)):
        notices.append(f"{clipped:,} action values lie outside the suite's bounds, and were clipped")
    apart = {*helpers, "inverse_dynamics"}
    record = TrainingRecord(
        steps=earlier.record.steps + setup.steps,
        losses=earlier.record.losses | fitted.losses,
        processor=processor_name(hardware.device),
        trained_parameters=fitted.trained_parameters,
        all_parameters=sum(p.numel() for key, p in policy.named_parameters() if key.split(".")[0] not in apart),
        precision=job.hardware.precision,
        notices=tuple(notices),
        choices=origin.choices,
        outcomes_unknown=selected.outcomes_unknown,
        learned_from_models=selected.learned_from_models,
        params=dict(origin.params),
    )
    return Trained(policy, record)


def package(plan: PackagePlan, policy: Policy, split: Split) -> list[str]:
    """Gives a trained policy its guard and the settings that it is scored with. Returns notices."""
    execute = plan.execute or policy.spec.execute
    fade = min(execute // 2, policy.spec.chunk - execute) if plan.blend is None else 0
    policy.spec = replace(policy.spec, execute=execute, blend=bool(plan.blend), fade=fade)
    policy.origin = replace(policy.origin, adapt_settings=plan.adapt_settings)
    if not plan.guard.enabled:
        return []
    return add_guard(policy, [TaskWindows(split.usable(task)) for task in split.training_tasks], plan.guard.max_change)
