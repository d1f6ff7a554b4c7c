"""MT-BC and MT-ORL train one transformer on every task, and do not tell it which task it is in."""

from dpdt.config.base import Positive, Settings
from dpdt.methods.recipe import Method, Setup
from dpdt.policy.policy import Policy
from dpdt.training.phase import Phase


class TransformerSettings(Settings):
    lr: Positive = 0.0003
    lr_io: Positive = 0.001


def transformer_phase(policy: Policy, setup: Setup, steps: int) -> Phase:
    groups = [
        (policy.backbone.parameters(), setup.settings.lr),
        (policy.io_parameters(), setup.settings.lr_io),
    ]
    return Phase("transformer", steps, groups, setup.batches())


def phases(policy: Policy, setup: Setup) -> list[Phase]:
    return [transformer_phase(policy, setup, setup.steps)]


MT_BC = Method(lambda setup: setup.policy(pretrained=False, returns=False), phases, TransformerSettings, ["none"])
MT_ORL = Method(
    lambda setup: setup.policy(pretrained=False, returns=True),
    phases,
    TransformerSettings,
    {"none": "none", "finetune": "finetune_everything"},
)
