"""Fits a trained policy's guard on the episodes of its training tasks."""

from collections.abc import Sequence

from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.policy.guard import Guard
from dpdt.policy.policy import Policy

# The value of `guard.max_change`.
MaxChange = str | float | tuple[float, ...] | None


def declared_change(max_change: MaxChange, action_dim: int) -> list[float]:
    """Empty where the user gave no numbers."""
    if max_change is None or isinstance(max_change, str):
        return []
    values = list(max_change) if isinstance(max_change, tuple) else [max_change] * action_dim
    if len(values) != action_dim:
        raise DpdtError(f"guard.max_change needs one number, or one for each of the {action_dim} action dimensions")
    return values


def add_guard(policy: Policy, data: Sequence[TaskWindows], max_change: MaxChange) -> list[str]:
    """Returns what the user should know of it."""
    spec = policy.spec
    policy.guard = guard = Guard(spec.state_dim, spec.action_dim, max_change is not None)
    guard.fit(data, spec, policy.scaling, declared_change(max_change, spec.action_dim))
    return []
