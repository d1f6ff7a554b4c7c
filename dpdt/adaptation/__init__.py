"""Ways to fit a trained policy to a new task."""

from dpdt.adaptation.align import ALIGN
from dpdt.adaptation.explore import EXPLORE
from dpdt.adaptation.finetune import FINETUNE
from dpdt.adaptation.match import MATCH
from dpdt.adaptation.seam import Adaptation
from dpdt.plugins import register

NONE = Adaptation(lambda policy, _, __: policy.fork(policy.conditioner.shared()), None)
ADAPTATIONS = {"none": NONE, "align": ALIGN, "match": MATCH, "explore": EXPLORE, "finetune": FINETUNE}
BUILT_IN = tuple(ADAPTATIONS)


def register_adaptation(name: str, adaptation: Adaptation) -> None:
    """From a plugin. Once listed in `adaptations`, it runs on every method, with `adapt.<name>` as settings."""
    register("adaptation", ADAPTATIONS, name, adaptation, reserved=("own_prompt", "repeat_last", "nearest_task"))
