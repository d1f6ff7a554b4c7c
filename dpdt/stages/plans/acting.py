"""The plans of `adapt` and `evaluate`, and the index that passes between them."""

from typing import Any

from dpdt.settings import Settings
from dpdt.stages.plans.split import SplitPlan


class ActingPlan(SplitPlan):
    cached: bool
    backbone: str


class AdaptPlan(ActingPlan):
    # By name, the values of each adaptation's own settings class.
    adaptations: dict[str, dict[str, Any]]
    evidence_curve: tuple[int, ...]
    draws_evidence: bool
    simplify_one_task: bool
    # The settings of `describe`, where the others begin from it.
    start: dict[str, Any] | None


class EvaluatePlan(ActingPlan):
    episodes: int
    own_prompt: bool
    estimates: bool
    official_goals: int


class AdaptedEntry(Settings):
    adaptation: str
    # Whether its settings are the listed ones, and not a point of the evidence curve.
    listed: bool
    task: str
    budget: int
    evidence: str
    nearest: list[str]
    clipped: int
    notice: str
    # Its checkpoint, from the index.
    folder: str
