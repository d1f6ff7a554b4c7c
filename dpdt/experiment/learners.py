"""Sizes the general recipe's learners for the data and the budget. A key that params set holds in every learner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dpdt.config.recipes import LEARNERS, NOMINAL_STEPS
from dpdt.config.schema import BatchSettings, ModelSettings
from dpdt.data.columns import SIGHT
from dpdt.data.memory import STATE_PARTS
from dpdt.data.robot import Action, Robot
from dpdt.data.windows import TaskWindows
from dpdt.experiment.plans import TrainingPlan
from dpdt.policy.heads import HEADS
from dpdt.policy.policy import Policy

ROWS, MOST_TASKS = 256, 16
# Pairs of the least number of recorded steps and the network's width for that much data.
WIDTHS = ((20_000, 256), (0, 128))
# The useful training steps are this many times the square root of the recorded steps. Many more would overfit.
STEPS_A_ROOT = 60
# What a step costs on one core of a recent processor.
STEP_SECONDS, TASK_SECONDS, ROW_SECONDS = 0.0025, 0.0001, 0.000002
TRAINED_WEIGHT_SECONDS, FROZEN_WEIGHT_SECONDS = 9e-11, 2e-11


@dataclass(frozen=True)
class Learner:
    name: str
    model: ModelSettings
    batch: BatchSettings
    # For teachers and student together: the steps that the data can use, and those that `train.minutes` pays for.
    # If `affordable` is None, params give the steps.
    useful: int = NOMINAL_STEPS
    affordable: int | None = None

    def steps(self, share: float = 1) -> int:
        """Returns the number of training steps for this share of `train.minutes`."""
        return max(2, min(self.useful, int(share * (self.affordable or 3 * self.useful))) // 2 * 2)


def _step_seconds(model: ModelSettings, batch: BatchSettings, data: Sequence[TaskWindows]) -> float:
    ends = sum(values[0].size for values in data[0].sensed.values()) * (1 + model.state_change)
    ends += model.memory * STATE_PARTS * data[0].observations.shape[1]
    width, hidden, outputs = model.width, model.io_hidden, model.chunk * data[0].actions.shape[1]
    trained = ends * width + (hidden or width) * outputs + 2 * width * (hidden if model.heads else model.blocks * width)
    trained += 7 * hidden**2 if _samples(model.head) else 0
    frozen = 12 * model.blocks * width**2 if model.heads else 0
    row = ROW_SECONDS + trained * TRAINED_WEIGHT_SECONDS + frozen * FROZEN_WEIGHT_SECONDS
    return STEP_SECONDS + batch.tasks * (TASK_SECONDS + batch.windows * model.context * row)


def _samples(head: str) -> bool:
    return issubclass(HEADS[head], HEADS["flow"])


def why_so_many(useful: int, affordable: int) -> str:
    return (
        "all that this much data can use" if useful <= affordable else f"train.minutes; the data could use {useful:,}"
    )


def _sized(plan: TrainingPlan, name: str, values: dict[str, Any], data: Sequence[TaskWindows]) -> Learner:
    """Builds a learner from `values`, by dotted key. Missing keys follow from the others and the amount of data."""
    recorded, take = sum(len(task.actions) for task in data), values.setdefault
    execute = take("model.execute", values["model.chunk"] // 2)
    values["model.execute"] = max(1, min(execute, values["model.chunk"]))
    take("model.context", 1 + (values["model.state_change"] or plan.model.past_actions))
    tasks, parts = take("batch.tasks", min(len(data), MOST_TASKS)), plan.batch.accumulation
    take("batch.windows", parts * max(1, ROWS // tasks // values["model.context"] // parts))
    if heads := plan.model.heads:
        # A frozen transformer only passes the prompt on.
        take("model.width", plan.model.width if plan.model.pretrained else heads * -(-96 // heads))
        take("model.blocks", 1)
        take("model.io_hidden", 256)
    width = next(width for least, width in WIDTHS if recorded >= least)
    take("model.width", width)
    # A head that samples has blocks of its own.
    take("model.blocks", 1 if _samples(values["model.head"]) else 3)
    take("model.io_hidden", 0 if values["model.head"].startswith("mean_") else width)
    groups = {g: {k.partition(".")[2]: v for k, v in values.items() if k.startswith(g)} for g in ("model.", "batch.")}
    model, batch = ModelSettings(**groups["model."]), BatchSettings(**groups["batch."])
    if not plan.steps_from_data:
        return Learner(name, model, batch)
    # The network must also find the objects among a camera's features.
    cameras = any(name.startswith(SIGHT) for name in data[0].sensed)
    useful = STEPS_A_ROOT * math.sqrt(recorded) * (1 + cameras)
    return Learner(name, model, batch, round(useful), math.ceil(60 * plan.minutes / _step_seconds(model, batch, data)))


def default_learner(actions: Sequence[Action]) -> str:
    """Forces do not hold a robot's course while a chunk is played, and a chunk of choices would copy their noise."""
    reacts = all(action.kind in ("force", "discrete", "integral") and not action.is_held for action in actions)
    return "feedback" if reacts else "chunks"


def learners(
    plan: TrainingPlan,
    data: Sequence[TaskWindows],
    robot: Robot,
    earlier: Policy | None = None,
    *,
    has_goals: bool = False,
) -> list[Learner]:
    """Returns the learners to try, the default first. Teachers or a warm start (`earlier`) allow only their own."""
    if plan.from_data is None:
        return [Learner("", plan.model, plan.batch)]
    given = {f"{group}.{key}": value for group in ("model", "batch") for key, value in getattr(plan, group)}
    given = {key: value for key, value in given.items() if key not in plan.from_data}
    # Absolute error finds only a majority's action. One-hot choices and hindsight labels often have no majority.
    has_no_majority = has_goals or any(action.kind == "discrete" for action in robot.actions)
    feedback = {"model.state_change": robot.integrates} | ({"model.head": "mean_squared"} if has_no_majority else {})
    names = [default_learner(robot.actions), *LEARNERS] if plan.learner == "auto" else [plan.learner]
    if earlier:
        known = {f"model.{name}": value for name, value in vars(earlier.spec).items()}
        known |= {f"batch.{n}": v for n, v in earlier.origin.params.get("batch", {}).items() if n.endswith("noise")}
        given |= {key: known[key] for key in plan.from_data if key in known}
        names = [had if (had := earlier.origin.params.get("learner")) in LEARNERS else names[0]]
    listed = [
        _sized(plan, name, LEARNERS[name] | (feedback if name == "feedback" else {}) | given, data) for name in names
    ]
    return [
        one for n, one in enumerate(listed) if all((one.model, one.batch) != (e.model, e.batch) for e in listed[:n])
    ]
