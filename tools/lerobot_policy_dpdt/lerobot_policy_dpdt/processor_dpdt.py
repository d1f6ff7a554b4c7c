"""The server scales states and actions itself, so these only pass them on."""

from typing import Any

from lerobot.processor import PolicyProcessorPipeline
from lerobot.processor.converters import policy_action_to_transition, transition_to_policy_action


def make_dpdt_pre_post_processors(_config: Any, **_: Any) -> tuple[PolicyProcessorPipeline, PolicyProcessorPipeline]:
    converters = {"to_transition": policy_action_to_transition, "to_output": transition_to_policy_action}
    return PolicyProcessorPipeline(steps=[]), PolicyProcessorPipeline(steps=[], **converters)
