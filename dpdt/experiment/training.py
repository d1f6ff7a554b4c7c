"""Trains one recipe on the training tasks, and packages the result for acting."""

import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.torch import load_file

from dpdt.config.recipes import NOMINAL_STEPS
from dpdt.data.held_out import HELD_OUT, short_digest
from dpdt.data.robot import Robot
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.experiment.adaptability import Adaptability
from dpdt.experiment.competition import Competition
from dpdt.experiment.inputs import ENCODER_TENSORS, about_encoder, check_ignored_dims
from dpdt.experiment.learners import Learner, learners, why_so_many
from dpdt.experiment.plans import SNAPSHOTS, Forecast, PackagePlan, TrainingPlan, TrainingRecord
from dpdt.experiment.split import Split
from dpdt.experiment.workers import Job
from dpdt.methods import METHODS
from dpdt.methods.fitting import Fitted, PhaseRunner, describe_tasks, fit, ready_copy
from dpdt.methods.recipe import Method, Setup
from dpdt.offline_rl.data_selection import DataSelection, Selected
from dpdt.policy.encoders.keypoints import KeypointEncoder
from dpdt.policy.hardware import Hardware, divide_threads, own_device, processor_name
from dpdt.policy.origin import Origin
from dpdt.policy.policy import Policy
from dpdt.policy.spec import ModelSpec
from dpdt.progress import say
from dpdt.training import processes
from dpdt.training.checkpoint import save_checkpoint
from dpdt.training.guarding import add_guard
from dpdt.training.labelling import add_inverse_dynamics
from dpdt.training.warm_start import UnfitStartError, is_same_encoder, open_start

# A callback that receives the step, and each curve's value there.
Draw = Callable[[int, Mapping[str, float]], None]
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
    if low is None and split.controllers:
        # The best controller may never have needed an actuator's whole range.
        actions = np.concatenate([data.actions for data in split.logged().values()])
        low, high = actions.min(0).tolist(), actions.max(0).tolist()
    if low and len(low) != len(store.action_names):
        raise DpdtError(f"{key}.action_low needs one bound for each of the {len(store.action_names)} action dimensions")
    check_ignored_dims(plan.ignored_dims, split)
    return Declared(low, high, plan.return_scale, plan.target_return, [*plan.ignored_dims, *split.suite.hidden_dims])


def _hardware(plan: TrainingPlan, job: Job) -> Hardware:
    """Chooses the hardware. Threads divide only the transformer's work, so they are used only where it dominates."""
    device, model = own_device(job.hardware.device), plan.model
    is_large = model.heads and model.blocks * model.width**2 > model.io_hidden**2
    return Hardware(device, job.hardware.precision, divide_threads(device) if is_large else 1)


def _origin(plan: TrainingPlan, name: str, seed: int, split: Split, job: Job) -> Origin:
    return Origin(
        method=name,
        seed=seed,
        observation_names=tuple(split.store.observation_names),
        action_names=tuple(split.store.action_names),
        rate=split.rate,
        suite=plan.suite.model_dump(mode="json"),
        held_out=plan.held_out or HELD_OUT,
        focus_steps=plan.focus_steps,
        trained_on=tuple(
            sorted({short_digest(episode) for task in split.training_tasks for episode in split.usable(task)})
        ),
        params=plan.model_dump(mode="json", exclude={"cold"}) | job.hardware.model_dump(),
    )


def _open_encoder(features: Path) -> KeypointEncoder | None:
    if (about := about_encoder(features)) is None:
        return None
    encoder = KeypointEncoder(**about["config"]).requires_grad_(False)
    encoder.load_state_dict(load_file(features / ENCODER_TENSORS))
    return encoder


def _robot(split: Split, earlier: Policy | None) -> Robot:
    """Describes the robot. Weights depend on an earlier description, so it is kept unless a kind or level changed."""
    if earlier is None or not earlier.spec.actions:
        return split.robot
    spec, gains = earlier.spec, earlier.scaling.observation_gain.tolist()
    robot = split.robot_like(spec.actions)
    kinds = [[(action.kind, action.levels) for action in each.actions] for each in (spec, robot)]
    circles = [(dim, math.tau / gains[dim]) for dim in spec.angle_dims]
    return Robot(spec.actions, replace(spec.rotations, circles=circles)) if kinds[0] == kinds[1] else robot


def _faded(spec: ModelSpec) -> ModelSpec:
    return replace(spec, fade=min(spec.execute // 2, spec.chunk - spec.execute) if spec.can_average else 0)


@dataclass
class _Trainings:
    """Trains one recipe as each learner that is asked for. A `total` counts the steps of teachers and student."""

    plan: TrainingPlan
    recipe: Method
    # All but the learner's settings. Its steps are this stage's share of the nominal ones.
    base: Setup
    origin: Origin
    job: Job
    earlier: TrainingRecord
    draw: Draw | None
    _done: dict[tuple[Learner, int, bool], Fitted] = field(default_factory=dict)

    def setup(self, learner: Learner, total: int) -> Setup:
        steps = round(self.base.steps * total / NOMINAL_STEPS) * (self.plan.start_share if self.base.start else 1)
        return replace(self.base, model=learner.model, batch=learner.batch, steps=math.ceil(steps))

    def origin_of(self, learner: Learner, total: int) -> Origin:
        settings = {"learner": learner.name, "model": learner.model.model_dump(), "batch": learner.batch.model_dump()}
        params = {**self.origin.params, **settings, "steps": self.setup(learner, total).steps}
        return replace(self.origin, params=params)

    def _folder(self, learner: Learner, total: int, is_watched: bool) -> Path:
        return self.job.resume / f"{learner.name}-{total}{'-watched' * is_watched}"

    def _snapshot(self, learner: Learner, total: int, policy: Policy, done: int) -> None:
        wanted = {round(each * total / NOMINAL_STEPS) for each in self.plan.snapshot_steps}
        if (step := self.earlier.steps + done) in wanted:
            copy = ready_copy(policy, self.setup(learner, total), self.origin.seed)
            copy.origin = self.origin_of(learner, total)
            save_checkpoint(copy, self._folder(learner, total, True) / SNAPSHOTS / str(step))

    def fitted(self, learner: Learner, total: int, *, may_ship: bool) -> Fitted:
        """Trains a learner, or reuses the result. Only a training that may ship draws curves and leaves snapshots."""
        key = learner, total, may_ship and bool(self.draw or self.plan.snapshot_steps)
        if key not in self._done:
            setup, hardware = self.setup(learner, total), _hardware(self.plan, self.job)
            watchers: dict = {"on_step": partial(self._snapshot, learner, total), "draw": self.draw} if key[-1] else {}
            self._done[key] = fit(self.recipe, setup, self.origin.seed, hardware, self._folder(*key), **watchers)
        return self._done[key]

    def contender(self, encoder: KeypointEncoder | None, learner: Learner, total: int, may_ship: bool) -> Policy:
        policy = self.fitted(learner, total, may_ship=may_ship).policy
        policy = ready_copy(policy, self.setup(learner, total), self.origin.seed)
        policy.spec, policy.origin = _faded(policy.spec), self.origin
        if encoder:
            policy.image_encoder = encoder.to(policy.device)
        return policy

    def shipped(self, learner: Learner, total: int) -> Fitted:
        fitted = self.fitted(learner, total, may_ship=True)
        if (snapshots := self._folder(learner, total, True) / SNAPSHOTS).exists():
            shutil.copytree(snapshots, self.job.resume / SNAPSHOTS, dirs_exist_ok=True)
        fitted.policy.origin = self.origin_of(learner, total)
        return fitted


def _told(lines: Sequence[str]) -> tuple[str, ...]:
    for line in lines:
        say(line)
    return tuple(lines)


def _about_data(plan: TrainingPlan, split: Split) -> list[str]:
    paced = f"recordings are played {split.pace} times as fast, since they outlast the simulator's time limit"
    described = split.robot.in_words(split.store.observation_names, split.store.action_names)
    if split.controllers[1:]:
        described.append(f"of {len(split.controllers)} controllers, only the best is cloned: {split.controllers[0]}")
    if split.goals:
        names = ", ".join(split.store.observation_names[dim] for dim in split.goals.achieved)
        described.append(f"episodes are relabelled by hindsight, with goals in {names}")
    return [*described, *[paced] * (split.pace != (plan.suite.pace or 1))]


def _about_learner(learner: Learner, total: int) -> list[str]:
    if not learner.affordable:
        return [f"the learner is {learner.name}"] * bool(learner.name)
    return [f"the learner is {learner.name}, for {total:,} steps: {why_so_many(learner.useful // 2 * 2, total)}"]


def _train(
    plan: TrainingPlan, name: str, seed: int, split: Split, features: Path, job: Job, teachers: Trained | None,
    draw: Draw | None,
) -> Trained:  # fmt: skip
    hardware, earlier = _hardware(plan, job), teachers or Trained()
    split.check_dimensions()
    if not (steps := plan.steps if len(split.training_tasks) > 1 else plan.steps_for_one_task):
        return Trained()
    recipe = METHODS[name] if teachers else METHODS[name].teachers
    assert recipe is not None

    encoder = _open_encoder(features)
    start = open_start(plan.start.unchanged(), split, plan.model.backbone, name) if plan.start else None
    if start and encoder and not is_same_encoder(start, encoder):
        raise UnfitStartError("has another image encoder than this run")
    data = [TaskWindows(split.to_train_on(task), plan.focus_steps) for task in split.training_tasks]
    declared, selected = _declared(plan, split), Selected(data, data)
    robot = _robot(split, earlier.policy or start)
    if plan.rewards:
        runner = PhaseRunner(seed, job.resume / "selection")
        selection = DataSelection(data, declared, plan.rewards, seed, hardware, runner, earlier.policy)
        # The planner that improves on the data in learned dynamics has continuous actions only, and no integral.
        is_continuous = all(action.kind not in ("discrete", "integral") for action in robot.actions)
        selected = selection.select(has_simulator=split.simulated and is_continuous)
        declared = replace(declared, ignored_dims=sorted({*declared.ignored_dims, *selected.hidden_dims}))
    origin = replace(_origin(plan, name, seed, split, job), teacher_params=earlier.record.params)
    before, notices = earlier.policy or start, list(selected.notices)
    base = Setup(
        split.training_tasks,
        selected.cloned,
        replace(declared, robot=robot),
        plan.model,
        plan.batch,
        plan.prompt_len,
        steps=steps,
        settings=recipe.settings(**plan.own),
        teachers=earlier.policy,
        start=start,
        return_token=plan.return_token,
        has_near_misses=selected.has_near_misses,
    )
    trainings = _Trainings(plan, recipe, base, origin, job, earlier.record, draw)
    competition = Competition(plan, split, seed, partial(trainings.contender, encoder))
    reasons = earlier.record.choices or _told(_about_data(plan, split))
    rivals = learners(plan, selected.cloned, base.robot, before, has_goals=bool(split.goals))
    learner, total = competition.winner(rivals)
    total = earlier.record.budget or total
    reasons = earlier.record.choices or (*reasons, *_told(_about_learner(learner, total)))
    fitted, setup = trainings.shipped(learner, total), trainings.setup(learner, total)
    policy, origin = fitted.policy, replace(fitted.policy.origin, choices=reasons)
    forecasts: list[Forecast] = []
    if teachers:
        describe_tasks(policy, setup, seed, job.resume, selected.recorded)
        if policy.conditioner.per_task and len(data) > 1 and not processes.rank():
            steps_in_all, runner = earlier.record.steps + setup.steps, PhaseRunner(seed, job.resume / "inverse")
            add_inverse_dynamics(policy, data, INVERSE_STEPS_A_STEP * steps_in_all, seed, runner)
            if plan.adaptable and not policy.spec.cameras:
                runner = PhaseRunner(seed, job.resume / "adaptability")
                budget = total if learner.affordable else round(steps_in_all / (plan.start_share if start else 1))
                forecasts = Adaptability(policy, selected.cloned, split, budget, runner).add()
    inherited = (setup.start.origin.trained_on or ()) if setup.start else ()
    policy.origin = replace(origin, trained_on=tuple(sorted({*inherited, *(origin.trained_on or ())})))
    helpers = dict(selected.helpers)
    helpers |= {"image_encoder": encoder} if encoder else {}
    for attribute, helper in helpers.items():
        setattr(policy, attribute, helper.to(policy.device))

    if declared.action_low and (clipped := sum(policy.scaling.clipped(task.actions) for task in selected.recorded)):
        notices.append(f"{clipped:,} action values lie outside the suite's bounds, and were clipped")
    apart = {*helpers, "inverse_dynamics", "task_code", "follower"}
    record = TrainingRecord(
        steps=earlier.record.steps + setup.steps,
        losses=earlier.record.losses | fitted.losses,
        processor=processor_name(hardware.device),
        trained_parameters=fitted.trained_parameters,
        all_parameters=sum(p.numel() for key, p in policy.named_parameters() if key.split(".")[0] not in apart),
        precision=job.hardware.precision,
        notices=tuple(notices),
        choices=origin.choices,
        budget=total,
        leaderboard=(*earlier.record.leaderboard, *competition.leaderboard),
        forecasts=tuple(forecasts),
        outcomes_unknown=selected.outcomes_unknown,
        learned_from_models=selected.learned_from_models,
        params=dict(origin.params),
    )
    return Trained(policy, record)


def train_recipe(
    plan: TrainingPlan,
    name: str,
    seed: int,
    split: Split,
    features: Path,
    job: Job,
    *,
    teachers: Trained | None = None,
    draw: Draw | None = None,
) -> Trained:
    """Trains one stage. Call it for the method's teachers first, then with their result, which may be empty."""
    try:
        return _train(plan, name, seed, split, features, job, teachers, draw)
    except UnfitStartError as cause:
        notice = f"train.start {cause}, so this run trains from nothing"
    assert plan.cold is not None
    first, second = (Job(job.hardware, job.resume / "cold" / part, job.may_fork) for part in ("teachers", "method"))
    taught = _train(plan.cold[0], name, seed, split, features, first, None, draw) if plan.cold[0] else Trained()
    trained = _train(plan.cold[1], name, seed, split, features, second, taught, draw)
    for snapshots in job.resume.glob(f"cold/*/{SNAPSHOTS}"):
        shutil.copytree(snapshots, job.resume / SNAPSHOTS, dirs_exist_ok=True)
    return replace(trained, record=trained.record.model_copy(update={"notices": (*trained.record.notices, notice)}))


def package(plan: PackagePlan, policy: Policy, split: Split) -> list[str]:
    """Gives a trained policy its guard and the settings that it is scored with. Returns notices."""
    spec = replace(policy.spec, execute=plan.execute or policy.spec.execute, blend=bool(plan.blend), fade=0)
    if spec.blend and (policy.chunking.has_angles or spec.choices):
        raise DpdtError("model.blend would average angles across their wrap, or discrete choices; set it to auto")
    policy.spec = _faded(spec) if plan.blend is None else spec
    policy.origin = replace(policy.origin, adapt_settings=plan.adapt_settings)
    if not plan.guard.enabled:
        return []
    data = [TaskWindows(split.to_train_on(task)) for task in split.training_tasks]
    return add_guard(policy, data, plan.guard.max_change)
