"""`online` needs no evidence beforehand: the policy solves its task code from its own last steps as it acts."""

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.task_inference import noted
from dpdt.errors import DpdtError
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.policy.task_code import TaskCode
from dpdt.training.solving import solving_online

NO_FAMILY = "the task code did poorly in training's trials, so a demonstration will serve better"


def adequate_code(policy: Policy) -> TaskCode | None:
    """Returns the policy's task code if training's trials found that it describes the tasks, and otherwise None."""
    network = policy.helper(TaskCode)
    return network if network and network.is_adequate else None


def online(policy: Policy, _: None, occasion: Occasion) -> Policy:
    if (network := policy.helper(TaskCode)) is None:
        raise DpdtError(
            "online needs a task code, which this checkpoint lacks; train on several tasks, with no cameras and with "
            "train.adaptable set to true"
        )
    prior, record = None, policy.origin.adaptation
    if policy.backbone is network:
        prior = policy.conditioning()
    elif record and record.task:
        prior = Conditioning(network.prompts[policy.tasks.index(record.task), None])
    return noted(solving_online(policy, network, prior), notice="" if network.is_adequate else NO_FAMILY)


ONLINE = Adaptation(online, None, wherever="match")
