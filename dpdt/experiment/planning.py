"""Turns params into each step's plan."""

import math
from collections.abc import Iterable
from typing import Any

from dpdt.adaptation import BUILT_IN
from dpdt.config.schema import LEARNED, Params, RewardSettings, VisionSettings
from dpdt.envs.meta_world import BESIDES_HAND
from dpdt.envs.recorded import RECORDED
from dpdt.envs.registry import SUITES
from dpdt.evaluation import learned_simulator
from dpdt.experiment.params import adaptation_settings, method_settings
from dpdt.experiment.plans import (
    AdaptPlan,
    EvaluatePlan,
    FeaturesPlan,
    ImprovePlan,
    PackagePlan,
    ScratchPlan,
    SplitPlan,
    Start,
    TrainingPlan,
)
from dpdt.methods import METHODS, adaptation_of
from dpdt.methods.recipe import Method
from dpdt.policy.pretrained import source_identity

# The keys of a suite that training reads.
DECLARED = {"action_low", "action_high", "return_scale", "target_return", "focus_steps"}
# Below this budget, the models of the world get fewer steps in proportion.
MINUTES_FOR_MODELS = 5


def has_simulator(params: Params) -> bool:
    return params.suite in {*SUITES, *RECORDED} or bool(params.suite_params.env_id)


def split_plan(params: Params) -> SplitPlan:
    return SplitPlan(
        suite=params.suite_choice,
        held_out=None if params.data.held_out == "auto" else params.data.held_out,
        **params.data.read.model_dump(include={"state_kinds", "action_kinds"}),
        goal_dims=params.train.goal_dims,
        review=params._review,
    )


def _start(params: Params) -> Start | None:
    return Start.at(params.train.start) if params.train.start else None


def _ignored_dims(params: Params) -> tuple[int, ...]:
    """Returns the state dimensions to hide. With a camera, Meta-World keeps only the hand, as in its pixel results."""
    given = params.suite_params.ignored_dims
    return BESIDES_HAND if params.is_meta_world and params.cameras and not given else given


def features_plan(params: Params) -> FeaturesPlan | None:
    vision = params.vision
    if params.cameras == ():
        return None
    # The default's revision is pinned, and data with no cameras must not need the hub.
    is_known = vision.encoder in (LEARNED, VisionSettings().encoder)
    return FeaturesPlan(
        **dict(split_plan(params)),
        vision=vision,
        cameras=params.cameras,
        ignored_dims=_ignored_dims(params),
        focus_steps=params.suite_params.focus_steps,
        minutes=params.train.minutes,
        seed=params.data.seed,
        weights=None if is_known else source_identity(vision.encoder, None, "image encoder"),
        start=_start(params),
    )


def _has_return_token(params: Params) -> bool:
    """Returns whether to condition on return-to-go, which by default is needless.

    A robot has no rewards to count a return down by, and selected episodes need no token to tell good from bad.
    """
    aims = params.suite_params.target_return, dict(adaptation_settings(params, "finetune"))["target_return"]
    return not params.train.use_rewards or aims != (None, None)


def _rewards(params: Params) -> RewardSettings:
    share = min(1, params.train.minutes / MINUTES_FOR_MODELS) if params.recipe == "general" else 1
    counts = params.rewards.model_dump(include={"reward_steps", "dynamics_steps", "coach_steps"})
    return params.rewards.model_copy(update={key: math.ceil(share * count) for key, count in counts.items()})


def _simulator_steps(params: Params) -> int:
    """Returns the learned simulator's training steps, which fall with the budget and with a smaller preset."""
    steps = math.ceil(learned_simulator.STEPS * min(1, 5 * params.train.minutes))
    return min(steps, params.rewards.dynamics_steps)


def training_plans(params: Params, name: str) -> tuple[TrainingPlan | None, TrainingPlan]:
    """Returns the plan of the method's teachers, if it has any, and the method's own plan."""
    suite, train, method, start = params.suite_params, params.train, METHODS[name], _start(params)
    teachers = None if start else method.teachers_under(method_settings(params, name, method))
    steps_from_data = params.asks_data("train.teacher_steps") and params.asks_data("train.student_steps")
    scale = 1 if steps_from_data else suite.step_scale
    first, second = (max(1, round(steps * scale)) for steps in (train.teacher_steps, train.student_steps))
    total, start_share = first + second, train.start_share if start else 1
    snapshots = sorted({-(-round(total * start_share) * (n + 1) // train.snapshots) for n in range(train.snapshots)})
    # How a policy acts changes no weight, so it is no reason to train again.
    from_data = (
        None if params.from_data is None else tuple(sorted({*params.from_data, "model.execute"} - {"model.blend"}))
    )

    def plan(recipe: Method, steps: int, last: int, steps_alone: int) -> TrainingPlan:
        earliest = 0 if train.simplify_one_task else last - steps
        return TrainingPlan(
            **dict(split_plan(params)),
            **suite.model_dump(include=DECLARED),
            ignored_dims=_ignored_dims(params),
            model=params.model.model_copy(update={"execute": 1, "blend": False}),
            batch=params.batch,
            prompt_len=params.prompt_len,
            return_token=_has_return_token(params),
            steps=steps,
            steps_for_one_task=steps_alone if train.simplify_one_task else steps,
            from_data=from_data,
            steps_from_data=steps_from_data,
            minutes=train.minutes if params.recipe == "general" else 0,
            learner=train.learner,
            adaptable=train.adaptable and recipe is method,
            simulator_steps=_simulator_steps(params),
            start=start,
            start_share=start_share,
            processes=train.processes,
            snapshot_steps=tuple(step for step in snapshots if earliest < step <= last),
            rewards=_rewards(params) if train.use_rewards else None,
            own=method_settings(params, name, recipe).model_dump(mode="json"),
        )

    if teachers is None:
        unstarted = params.model_copy(update={"train": train.model_copy(update={"start": None})})
        cold = training_plans(unstarted, name) if start else None
        return None, plan(method, total, total, total).model_copy(update={"cold": cold})
    return plan(teachers, first, first, 0), plan(method, second, total, total)


def _adapt_settings(params: Params, method: str, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    return {n: adaptation_settings(params, n).model_dump(mode="json") for n in names if adaptation_of(method, n)}


def package_plan(params: Params, name: str) -> PackagePlan:
    return PackagePlan(
        **dict(split_plan(params)),
        backbone=params.model.backbone,
        execute=None if params.asks_data("model.execute") else params.model.execute,
        blend=None if params.asks_data("model.blend") else params.model.blend,
        guard=params.guard,
        adapt_settings=_adapt_settings(
            params, name, sorted({*BUILT_IN, "describe", "follow", "imitate", "chain", *params.adapt} - {"scratch"})
        ),
    )


def _acting(params: Params) -> dict[str, Any]:
    return dict(split_plan(params), cached=params.evaluate.actor == "cached", backbone=params.model.backbone)


def improve_plan(params: Params) -> ImprovePlan:
    own: dict[str, Any] = {
        "backbone": params.model.backbone,
        "rollouts": params.data.rollouts,
        "settings": params.improve,
    }
    return ImprovePlan(**dict(split_plan(params), **own), cached=False)


def _scratch_plan(params: Params) -> ScratchPlan:
    """Plans `scratch` with the general recipe's defaults. Its evidence is at the run's pace already."""
    suite = params.suite_params.model_dump() | {"unseen": (), "pace": 1}
    defaults = Params.model_validate({
        "suite": params.suite, "recipe": "general", "suites": {params.suite: suite}, "max_steps": params.max_steps,
        "train": {"minutes": dict(adaptation_settings(params, "scratch"))["minutes"]},
    })  # fmt: skip
    return ScratchPlan(training=training_plans(defaults, "dpdt")[1], package=package_plan(defaults, "dpdt"))


def adapt_plan(params: Params, name: str) -> AdaptPlan:
    describing = _adapt_settings(params, name, ["describe"]).get("describe", {})
    return AdaptPlan(
        **_acting(params),
        start=describing if describing.get("starts_others") else None,
        adaptations=_adapt_settings(params, name, params.adaptations),
        scratch=_scratch_plan(params) if "scratch" in params.adaptations else None,
        evidence_curve=params.suite_params.evidence_curve,
        draws_evidence=params.data.evidence == "drawn",
        simplify_one_task=params.train.simplify_one_task,
    )


def evaluate_plan(params: Params) -> EvaluatePlan:
    asked = params.evaluate
    estimates = params.train.use_rewards and (not has_simulator(params) if asked.estimate == "auto" else asked.estimate)
    return EvaluatePlan(
        **_acting(params),
        episodes=None if asked.episodes == "auto" else asked.episodes,
        own_prompt=asked.own_prompt,
        dynamics_steps=_rewards(params).dynamics_steps if estimates else None,
        simulator_steps=_simulator_steps(params),
        official_goals=asked.official_goals,
    )
