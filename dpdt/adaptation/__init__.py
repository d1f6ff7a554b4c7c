"""Ways to fit a trained policy to a new task. A new one is a file, and a line here."""

from dpdt.adaptation.align import ALIGN
from dpdt.adaptation.base import Adaptation
from dpdt.adaptation.chain import CHAIN
from dpdt.adaptation.demonstrate import BORROW, DEMONSTRATE, DEMONSTRATE_AND_TUNE
from dpdt.adaptation.describe import DESCRIBE
from dpdt.adaptation.explore import EXPLORE
from dpdt.adaptation.finetune import FINETUNE, FINETUNE_EVERYTHING
from dpdt.adaptation.follow import FOLLOW
from dpdt.adaptation.imitate import IMITATE
from dpdt.adaptation.match import MATCH
from dpdt.adaptation.none import NONE
from dpdt.adaptation.online import ONLINE
from dpdt.adaptation.scratch import SCRATCH
from dpdt.plugins import register

ADAPTATIONS = {"none": NONE, "align": ALIGN, "match": MATCH, "explore": EXPLORE, "finetune": FINETUNE}
# Those that a method lists, or has no form of.
BUILT_IN = tuple(ADAPTATIONS)
ADAPTATIONS |= {
    "online": ONLINE,
    "follow": FOLLOW,
    "describe": DESCRIBE,
    "imitate": IMITATE,
    "chain": CHAIN,
    "scratch": SCRATCH,
}
# What a method may put in the place of one of those. Recipes name them, so that training depends on none.
FORMS = {
    "borrow": BORROW,
    "demonstrate": DEMONSTRATE,
    "demonstrate_and_tune": DEMONSTRATE_AND_TUNE,
    "finetune_everything": FINETUNE_EVERYTHING,
}


def register_adaptation(name: str, adaptation: Adaptation) -> None:
    """From a plugin. Once listed in `adaptations`, it runs on every method, with `adapt.<name>` as settings."""
    register("adaptation", ADAPTATIONS, name, adaptation, reserved=("own_prompt", "repeat_last", "nearest_task"))
