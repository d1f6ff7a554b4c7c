"""HDT trains a multi-task transformer, then freezes it while a hypernetwork learns to make its adapters."""

from dpdt.config.base import Positive
from dpdt.config.schema import Size
from dpdt.methods.multitask import transformer_phase
from dpdt.methods.prompt_dt import PromptDtSettings, demonstration_sizes
from dpdt.methods.recipe import Method, Setup
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import Hypernetwork
from dpdt.training.phase import Phase


class HdtSettings(PromptDtSettings):
    demonstration_steps: Size = 20
    bottleneck: Size = 16
    lr_hypernetwork: Positive = 0.001


def build(setup: Setup) -> Policy:
    sizes = demonstration_sizes(setup)
    hypernetwork = Hypernetwork(blocks=setup.model.blocks, bottleneck=setup.settings.bottleneck, **sizes)
    return setup.policy(hypernetwork, pretrained=False)


def phases(policy: Policy, setup: Setup) -> list[Phase]:
    settings, first = setup.settings, setup.steps // 2
    groups = [(policy.conditioner.parameters(), settings.lr_hypernetwork)]
    # An untrained hypernetwork's adapters add exactly zero, so the first phase is plain multi-task training.
    return [
        transformer_phase(policy, setup, first),
        Phase("hypernetwork", setup.steps - first, groups, setup.batches(settings.demonstration_steps)),
    ]


HDT = Method(build, phases, HdtSettings, {"none": "borrow", "finetune": "demonstrate_and_tune"})
