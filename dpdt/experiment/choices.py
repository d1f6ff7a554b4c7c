"""The general recipe: the one place where the data decides what `auto` left open, each with its reason."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from dpdt.config.recipes import CHOSEN_HEADS
from dpdt.config.schema import BatchSettings, ModelSettings
from dpdt.data.columns import SIGHT
from dpdt.data.poses import setpoints
from dpdt.data.rotations import Rotations, find_rotations
from dpdt.data.scaling import Declared
from dpdt.data.timing import without_pauses, without_settling
from dpdt.data.windows import TaskWindows
from dpdt.experiment.plans import TrainingPlan
from dpdt.methods.trials import Trial, Trials
from dpdt.policy.hardware import Hardware
from dpdt.policy.policy import Policy

# Of an action's spread: above this lasting error, the state does not say what is done next.
UNDETERMINED = 0.3
# Times the steps of a trial.
SECOND_LOOK = 5
# Actions have moved on once they have changed by this share of their spread. A plan is followed about that long.
MOVED_ON, USUAL_RUN, LONGEST_RUN = 0.5, 8, 16
LARGE_ERROR, MUCH_LESS = 0.25, 0.6
# A flip crosses this share of an action's range and comes straight back. Flips with this share of the variance matter.
FLIP, MANY_FLIPS = 0.8, 0.05
NOISES, CLEAR = (0.0, 0.05, 0.15), 0.02
# It costs precision, so it is for a trial that has learned its episodes by heart.
INPUT_NOISE, CLEARLY_LESS = 0.2, 0.9
ROWS, MOST_TASKS = 256, 16
# From so many steps of data, a width.
LITTLE = 10_000
WIDTHS = ((200_000, 256), (LITTLE, 160), (0, 128))
LEAST_STEPS, STEPS_A_ROOT, PASSES = 1200, 30, 200
# A step of data counts so many times where one action must be read from cameras' features.
SEEING = 4
# A trial whose error is large, and within this factor on held-out episodes, lacked steps and not data.
ALIKE, UNFITTED_STEPS = 1.4, 8000
SAMPLING = ("denoising", "flow")
# What a step costs on one core of a recent processor.
STEP_SECONDS, TASK_SECONDS, ROW_SECONDS = 0.0025, 0.0001, 0.000002
TRAINED_WEIGHT_SECONDS, FROZEN_WEIGHT_SECONDS = 9e-11, 2e-11


@dataclass(frozen=True)
class Chosen:
    data: Sequence[TaskWindows]
    declared: Declared
    model: ModelSettings
    batch: BatchSettings
    # Of teachers and student together; None where params give them.
    steps: int | None = None
    reasons: Sequence[str] = ()
    rate_scale: float = 1


def _run_length(data: Sequence[TaskWindows]) -> int:
    """In how many steps the actions move on, and at most an eighth of an episode."""
    length = np.median([end - start for task in data for start, end in zip(task.starts, task.ends, strict=True)])
    longest, changes = int(np.clip(length // 8, 1, LONGEST_RUN)), []
    for task in data:
        chunks = task.chunks(np.arange(0, len(task.actions), -(-len(task.actions) // 2000)), longest + 1)
        variances = chunks[:, 0].var(0)
        changes.append(np.square(chunks - chunks[:, :1]).mean(0)[:, variances > 0] / variances[variances > 0])
    if not np.hstack(changes).size:
        return longest
    return int(next(iter(np.flatnonzero(np.median(np.hstack(changes), axis=1) > MOVED_ON**2)), longest))


def _flips(task: TaskWindows) -> float:
    """The share of the actions' variance that lies in flips."""
    actions = task.data.columns.get("clean_actions", task.actions)
    actions = (actions - actions.mean(0)) / np.maximum(np.ptp(actions, axis=0), 1e-9)
    changes, squares = np.diff(actions, axis=0), np.square(actions[1:-1])
    flips = (changes[1:] * changes[:-1] < 0) & (np.minimum(np.abs(changes[1:]), np.abs(changes[:-1])) > FLIP)
    return float((squares * flips).sum() / max(squares.sum(), 1e-9))


def _step_seconds(model: ModelSettings, batch: BatchSettings, data: Sequence[TaskWindows]) -> float:
    ends = sum(values[0].size for values in data[0].sensed.values()) * (1 + model.state_change)
    width, hidden, outputs = model.width, model.io_hidden, model.chunk * data[0].actions.shape[1]
    trained = ends * width + (hidden or width) * outputs + 2 * width * (hidden if model.heads else model.blocks * width)
    trained += 7 * hidden**2 if model.head in SAMPLING else 0
    frozen = 12 * model.blocks * width**2 if model.heads else 0
    row = ROW_SECONDS + trained * TRAINED_WEIGHT_SECONDS + frozen * FROZEN_WEIGHT_SECONDS
    return STEP_SECONDS + batch.tasks * (TASK_SECONDS + batch.windows * model.context * row)


@dataclass
class _Chooser:
    plan: TrainingPlan
    data: Sequence[TaskWindows]
    declared: Declared
    hardware: Hardware
    names: Sequence[str]
    # By dotted key. Those that params give, or that an earlier policy had, are here from the start.
    values: dict[str, Any]
    reasons: list[str] = field(default_factory=list)
    rate_scale: float = 1

    def __post_init__(self) -> None:
        self._run: Callable[..., Trial] = cache(lambda *tried: self.trials.run(*tried))

    def trial(self, noise: float, change: bool, chunk: int, input_noise: float = 0, times: int = 1) -> Trial:
        return self._run(noise, change, chunk, input_noise, times)

    @cached_property
    def trials(self) -> Trials:
        most_steps = math.ceil(60 * self.plan.minutes / STEP_SECONDS)
        return Trials(self.data, self.declared, self.values["model.relative_actions"], self.hardware, most_steps)

    @cached_property
    def positions(self) -> int:
        hidden = [*self.declared.ignored_dims, *self.declared.rotations.rewritten_dims]
        return int(setpoints([task.data for task in self.data], hidden)[0].any(0).sum())

    @property
    def sights(self) -> list[str]:
        return [name for name in self.data[0].sensed if name.startswith(SIGHT)]

    @cached_property
    def dithers(self) -> bool:
        """Whether actions flip between their limits, as a relay's do, at steps that the state does not tell."""
        if not self.trials.are_possible or np.mean(list(map(_flips, self.trials.used))) < MANY_FLIPS:
            return False
        return self.trial(0, self.values["model.state_change"], 1).trained_on.whole > LARGE_ERROR

    def take(self, key: str, value: Any, reason: str = "") -> None:
        if key not in self.values:
            self.values[key] = value
            if reason:
                self.reasons.append(f"{key} is {str(value).lower()}: {reason}")

    def clean(self, rotations: Rotations | None) -> None:
        recorded = sum(len(task.actions) for task in self.data)
        pose_dims = np.flatnonzero(setpoints([task.data for task in self.data])[0].any(1)).tolist()
        tasks = [without_settling(without_pauses(task.data, pose_dims), pose_dims) for task in self.data]
        if cut := recorded - sum(len(task.actions) for task in tasks):
            self.reasons.append(f"{cut:,} steps of pauses are cut: nothing in the state says when they end")
        rotations = rotations or find_rotations(tasks, self.declared.ignored_dims)
        for what, dims in (
            ("read as angles, which wrap around", [int(each[0]) for each in (*rotations.circles, *rotations.arcs)]),
            ("the first of a quaternion, whose sign is ignored", [first for first, _ in rotations.quaternions]),
        ):
            if dims:
                self.reasons.append(f"{', '.join(self.names[dim] for dim in dims)}: {what}")
        for index, task in enumerate(tasks):
            states = rotations.unwrapped(task.observations)
            tasks[index] = replace(task, columns={**task.columns, "observations": states})
        self.data = [TaskWindows(task, self.data[0].focus_steps) for task in tasks]
        self.declared = replace(self.declared, rotations=rotations)

    def actions(self) -> None:
        some = f"{self.positions} of" if self.positions else "none of the"
        follow = f"{some} {self.data[0].actions.shape[1]} actions lead a position in the state"
        self.take("model.relative_actions", bool(self.positions), follow)
        if "model.chunk" not in self.values and self.trials.are_possible:
            trial, run = self.trial(0, False, 1), _run_length(self.data)
            # A plan of positions does no harm. One of torques can, so an error that more data would mend is no cause.
            lasting = (trial.held_out if self.positions else trial.trained_on).lasting
            if lasting > UNDETERMINED and run > 1 and not self.positions:
                # Nor is one that more training would.
                lasting = self.trial(0, False, 1, 0, SECOND_LOOK).trained_on.lasting
            found = f"a trial's error lasts for several steps at {lasting:.0%} of the actions' spread"
            if lasting > UNDETERMINED and run > 1:
                followed = max(run, min(2 * run, USUAL_RUN)) if self.positions else run
                self.take("model.chunk", 2 * followed, f"{found}, as with people, and actions move on in {run} steps")
            else:
                why = "but actions change at every step" if lasting > UNDETERMINED else "so the state says what to do"
                self.take("model.chunk", 1, f"{found}, {why}")
        self.take("model.chunk", 1, "there is too little data for a trial")
        chunk = self.values["model.chunk"]
        # Only a position corrects itself while the policy is not looking.
        share, words = (
            (2, "half a chunk") if self.positions else (4, "a quarter of a chunk, as no action is a position")
        )
        self.take("model.execute", max(1, chunk // share), words * (chunk > 1))

    def inputs(self) -> None:
        chunk = self.values["model.chunk"]
        if chunk > 1:
            self.take("model.state_change", True, "a plan must carry on the motion that is under way")
        # The change also gives away the last action, so it is read only where the state alone cannot be fitted.
        can_try = "model.state_change" not in self.values and self.trials.are_possible
        if can_try and (alone := self.trial(0, False, 1).trained_on.whole) > LARGE_ERROR:
            both = self.trial(0, True, 1).trained_on.whole
            found = f"a trial's training error is {both:.0%} with it and {alone:.0%} without"
            self.take("model.state_change", both < MUCH_LESS * alone, found)
        self.take("model.state_change", False)
        change = self.values["model.state_change"]
        self.take("model.context", 1 + (change or self.plan.model.past_actions))

        if "batch.state_noise" not in self.values and self.trials.are_possible:
            # Without any, a plan of positions learns to stay at rest, and no error on recorded states shows that.
            taken, *others = NOISES[chunk > 1 and self.positions > 0 :]
            errors = {taken: self.trial(taken, change, chunk).held_out.whole}
            # Noise blunts the feedback that keeps a robot up, so it must clearly help. A plan has no such feedback.
            margin = 1 + CLEAR if chunk > 1 else 1 - CLEAR
            for noise in others:
                best, errors[noise] = min(errors.values()), self.trial(noise, change, chunk).held_out.whole
                if errors[noise] > (1 + CLEAR) * best:
                    break
                taken = noise if errors[noise] < margin * errors[taken] else taken
            listed = ", ".join(f"{error:.1%} at {noise:g}" for noise, error in errors.items())
            self.take("batch.state_noise", taken, f"a trial's held-out error is {listed}")
        self.take("batch.state_noise", 0.0)

        if "batch.input_noise" not in self.values and self.trials.are_possible and chunk > 1 and self.positions:
            tried = self.values["batch.state_noise"], change, chunk
            without, with_it = (self.trial(*tried, noise).held_out.whole for noise in (0, INPUT_NOISE))
            # A camera still shows the true place, so less precision is lost.
            margin = 1 - CLEAR if self.sights else CLEARLY_LESS
            found = f"a trial's held-out error is {with_it:.1%} with it and {without:.1%} without"
            self.take("batch.input_noise", INPUT_NOISE if with_it < margin * without else 0.0, found)
        self.take("batch.input_noise", 0.0)

    def head(self) -> None:
        median, mean, sample = CHOSEN_HEADS
        if self.values["model.chunk"] > 1:
            self.take("model.head", sample, "it samples, since a mean of several ways is none")
        elif "model.head" not in self.values and self.dithers:
            self.take("model.head", mean, "actions flip between their limits, and the robot feels their mean")
        self.take("model.head", median, "one action a step, by a loss that stray ones do not sway")

    def cameras(self) -> None:
        """It chooses nothing: a trial is too small to drop a camera by. It tells the user."""
        if not self.sights or not self.trials.are_possible:
            return
        keys = "batch.state_noise", "model.state_change", "model.chunk", "batch.input_noise"
        tried = [self.values[key] for key in keys]
        with_all, blind = self.trial(*tried).held_out.whole, self.trials.without(self.sights).run(*tried).held_out.whole

        def tell(name: str, without: float) -> None:
            # Trials differ by chance too, so no camera is credited where all of them together give nothing.
            # Nor where a constant action would do as well.
            verdict = "helps" if with_all < min(without, blind, 1) - CLEAR else "does not help"
            found = f"a trial's held-out error is {with_all:.1%} with it and {without:.1%} without"
            self.reasons.append(f"{name} {verdict}: {found}" + f" ({blind:.1%} with no camera)" * (without != blind))

        for column in self.sights:
            without = self.trials.without([column]).run(*tried).held_out.whole if len(self.sights) > 1 else blind
            tell(f"the camera {column.removeprefix(SIGHT)}", without)
        if len(self.sights) > 1:
            # Two that show the same would each seem needless.
            tell("the cameras' whole view", blind)

    def sizes(self) -> int:
        """Returns the steps that the data can use."""
        recorded = sum(len(task.actions) for task in self.data)
        plans, model = self.values["model.chunk"] > 1, self.plan.model
        self.take("batch.tasks", min(len(self.data), MOST_TASKS))
        parts, rows = self.plan.batch.accumulation, ROWS // self.values["batch.tasks"] // self.values["model.context"]
        if recorded < LITTLE and not plans and "batch.windows" not in self.values:
            # Gentler steps leave it smoother where the data is silent.
            rows, self.rate_scale = rows // 2, 0.5
        self.take("batch.windows", parts * max(1, rows // parts))
        to_learn = recorded * (SEEING if self.sights and not plans else 1)
        useful = max(LEAST_STEPS, PASSES * to_learn // ROWS if plans else round(STEPS_A_ROOT * math.sqrt(to_learn)))
        if not plans and self.plan.steps_from_data and self.trials.are_possible and not self.dithers:
            trial = self.trial(0, self.values["model.state_change"], 1)
            if trial.held_out.whole < ALIKE * trial.trained_on.whole and trial.trained_on.whole > LARGE_ERROR:
                useful = max(useful, UNFITTED_STEPS)
        width = next(width for least, width in WIDTHS if to_learn >= least)
        if model.heads:
            # A frozen transformer only passes the prompt on.
            self.take("model.width", model.width if model.pretrained else model.heads * -(-96 // model.heads))
            self.take("model.blocks", 1)
            self.take("model.io_hidden", 256)
        self.take("model.width", width, f"for {recorded:,} steps of data" + ", with cameras" * (to_learn > recorded))
        # A head that samples has blocks of its own.
        self.take("model.blocks", 1 if plans else 2 + (width > WIDTHS[-1][1]))
        self.take("model.io_hidden", 0 if self.values["model.head"].startswith("mean_") else width)
        return useful


def why_so_many(useful: int, affordable: int) -> str:
    return (
        "all that this much data can use" if useful <= affordable else f"train.minutes; the data could use {useful:,}"
    )


def _inherited(earlier: Policy, keys: Sequence[str]) -> dict[str, Any]:
    """What shapes the network, and the noise that it was trained with."""
    known = {f"model.{name}": value for name, value in vars(earlier.spec).items()}
    known |= {f"batch.{n}": earlier.origin.params.get("batch", {}).get(n, 0) for n in ("state_noise", "input_noise")}
    return {key: known[key] for key in keys if key in known}


def choose(
    plan: TrainingPlan,
    data: Sequence[TaskWindows],
    declared: Declared,
    names: Sequence[str],
    hardware: Hardware,
    earlier: Policy | None = None,
) -> Chosen:
    """`earlier` is a policy that this one goes on from: its teachers, or a warm start. `names` are the state's."""
    if plan.from_data is None:
        return Chosen(data, declared, plan.model, plan.batch)
    given = {f"{group}.{key}": value for group in ("model", "batch") for key, value in getattr(plan, group)}
    values = {key: value for key, value in given.items() if key not in plan.from_data}
    values |= _inherited(earlier, plan.from_data) if earlier else {}
    chooser = _Chooser(plan, data, declared, hardware, names, values)
    chooser.clean(earlier.spec.rotations if earlier else None)
    chooser.actions()
    chooser.inputs()
    chooser.head()
    if not earlier:
        chooser.cameras()
    useful = chooser.sizes()
    model, batch = (
        kind(**{key.partition(".")[2]: value for key, value in values.items() if key.startswith(group)})
        for kind, group in ((ModelSettings, "model."), (BatchSettings, "batch."))
    )
    assert isinstance(model, ModelSettings)
    assert isinstance(batch, BatchSettings)
    steps = None
    if plan.steps_from_data:
        affordable = max(2, int(60 * plan.minutes / _step_seconds(model, batch, chooser.data)))
        steps = min(useful, affordable) // 2 * 2
        chooser.reasons.append(f"it takes {steps:,} steps: {why_so_many(useful, affordable)}")
    return Chosen(chooser.data, chooser.declared, model, batch, steps, chooser.reasons, chooser.rate_scale)
