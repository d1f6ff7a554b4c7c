"""Names and explains each kind of result row: the adaptations, a task's own prompt, and the baselines."""

from typing import NamedTuple

from dpdt.evaluation.rows import OFFICIAL_ML, OFFICIAL_MT

OWN_PROMPT = "own_prompt"
# These are there to be compared with, and are never shipped.
BASELINES = ("scratch", "repeat_last", "hold_pose", "nearest_task")


class Kind(NamedTuple):
    explanation: str
    # The name to show, if it is not the one in the result files.
    name: str = ""
    # What it saw of the task, if no adaptation recorded that.
    evidence: str = ""


KINDS = {
    OWN_PROMPT: Kind("The policy uses the prompt that it learned for the task.", "as trained", "its training episodes"),
    "none": Kind("The policy is told nothing about the task.", "not adapted"),
    "online": Kind("The policy infers the task's dynamics within each episode.", evidence="its own steps, as it acts"),
    "follow": Kind("Demonstrations give the policy a task code or a prompt, or else fine-tune it."),
    "imitate": Kind("The policy adapts to demonstrations that have states but no actions."),
    "explore": Kind("The policy searches the training tasks' codes or prompts for the highest return."),
    "finetune": Kind("The policy is fine-tuned on demonstrations by behaviour cloning."),
    "align": Kind("The shared prompt is tuned until the new states' features match those of training."),
    "match": Kind("The policy blends the prompts of the training tasks whose states look most alike."),
    "chain": Kind("The policy switches between prompts within an episode, and clones the best route."),
    "describe": Kind("The policy blends the prompts of the training tasks with similar sentences."),
    OFFICIAL_MT: Kind("This is Meta-World's own multi-task protocol.", evidence="its training episodes"),
    OFFICIAL_ML: Kind(
        "This is Meta-World's own meta-learning protocol.", evidence="rewards of 10 own rollouts at the same goal"
    ),
    "scratch": Kind("This baseline trains a new policy on the task's episodes alone.", "from scratch"),
    "repeat_last": Kind(
        "This baseline does no task, but its error is low wherever the recorded motion is smooth.",
        "repeating the last action", "the previous action",
    ),
    "hold_pose": Kind("This baseline commands the robot to stay still.", "holding the pose", "the present pose"),
    "nearest_task": Kind(
        "This baseline uses the prompt of the training task with the most similar states.",
        "the nearest task's prompt", "states of up to 5 stored episodes",
    ),
}  # fmt: skip


def kind_of(adaptation: str) -> Kind:
    return KINDS.get(adaptation, Kind("This adaptation comes from a plugin."))


def policy_name(adaptation: str) -> str:
    return kind_of(adaptation).name or adaptation
