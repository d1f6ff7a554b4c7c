"""Adaptations fit a trained policy to a new task. To add one, write a file and add a line here."""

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
# A method supports those five only if it lists them. The following ones run on every method.
BUILT_IN = tuple(ADAPTATIONS)
ADAPTATIONS |= {
    "online": ONLINE,
    "follow": FOLLOW,
    "describe": DESCRIBE,
    "imitate": IMITATE,
    "chain": CHAIN,
    "scratch": SCRATCH,
}
# Variants that a method may use for a built-in adaptation. Recipes give their names, so training imports none.
FORMS = {
    "borrow": BORROW,
    "demonstrate": DEMONSTRATE,
    "demonstrate_and_tune": DEMONSTRATE_AND_TUNE,
    "finetune_everything": FINETUNE_EVERYTHING,
}


def register_adaptation(name: str, adaptation: Adaptation) -> None:
    """Registers a plugin's adaptation. If in `adaptations`, it runs on every method, with `adapt.<name>` settings."""
    register("adaptation", ADAPTATIONS, name, adaptation, reserved=("own_prompt", "repeat_last", "nearest_task"))
