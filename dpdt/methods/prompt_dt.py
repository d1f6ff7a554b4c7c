"""Prompt-DT trains a transformer whose prompt is a few demonstrated steps of the task."""

from dpdt.config.schema import Size
from dpdt.methods.multitask import TransformerSettings
from dpdt.methods.recipe import Method, Setup
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import TrajectoryPrompt
from dpdt.training.phase import Phase


class PromptDtSettings(TransformerSettings):
    demonstration_steps: Size = 5


def demonstration_sizes(setup: Setup) -> dict[str, int]:
    return {
        "tasks": len(setup.tasks),
        "steps": setup.settings.demonstration_steps,
        "state_dim": setup.state_dim,
        "action_dim": setup.action_dim,
        "width": setup.model.width,
    }


def build(setup: Setup) -> Policy:
    return setup.policy(TrajectoryPrompt(**demonstration_sizes(setup)), pretrained=False)


def phases(policy: Policy, setup: Setup) -> list[Phase]:
    settings = setup.settings
    outer = [*policy.io_parameters(), *policy.conditioner.parameters()]
    groups = [(policy.backbone.parameters(), settings.lr), (outer, settings.lr_io)]
    return [Phase("transformer", setup.steps, groups, setup.batches(settings.demonstration_steps))]


PROMPT_DT = Method(build, phases, PromptDtSettings, {"none": "borrow", "finetune": "demonstrate"})
