"""Soft-Prompt trains one prompt for all tasks on a frozen GPT-2."""

from dpdt.config.base import Positive, Settings
from dpdt.methods.recipe import Method, Setup
from dpdt.policy.conditioning import Conditioning, Fixed
from dpdt.policy.policy import Policy
from dpdt.training.phase import Phase


class SoftPromptSettings(Settings):
    lr: Positive = 0.01
    lr_io: Positive = 0.001


def build(setup: Setup) -> Policy:
    return setup.policy(Fixed.of(Conditioning(setup.first_prompt()[None])))


def phases(policy: Policy, setup: Setup) -> list[Phase]:
    groups = [
        (policy.conditioner.parameters(), setup.settings.lr),
        (policy.io_parameters(), setup.settings.lr_io),
    ]
    return [Phase("prompt", setup.steps, groups, setup.batches())]


SOFT_PROMPT = Method(build, phases, SoftPromptSettings)
