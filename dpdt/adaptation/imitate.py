"""From states alone, a skill that no training task has: label the states by inverse dynamics, and fine-tune."""

import numpy as np

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations, States
from dpdt.adaptation.finetune import FINETUNE, FinetuneSettings
from dpdt.adaptation.match import match
from dpdt.adaptation.task_inference import noted
from dpdt.config.base import Count
from dpdt.data.windows import TaskWindows
from dpdt.policy.inverse_dynamics import InverseDynamics
from dpdt.policy.policy import Policy
from dpdt.training.labelling import labelled, mean_miss

# Times the usual miss. Labels are imperfect, so a blend that comes this near them is the better policy.
NEW_SKILL = 1.5


class ImitateSettings(FinetuneSettings):
    episodes: Count = 1


def imitate(policy: Policy, states: States, occasion: Occasion) -> Policy:
    matched = match(policy, states, occasion)
    if (model := policy.helper(InverseDynamics)) is None:
        return noted(matched, notice="this checkpoint has no inverse dynamics, so it blends as match does")
    episodes = np.split(states.observations, states.episode_ends[:-1])
    shown = Demonstrations([labelled(policy, model, each) for each in episodes])
    miss = mean_miss(matched, matched.conditioning(), TaskWindows(shown.flat(), occasion.focus_steps))
    if miss <= NEW_SKILL * float(model.usual_miss):
        return noted(matched, notice="a blend of the training tasks explains these states, so nothing is tuned")
    return noted(FINETUNE.run(matched, shown, occasion), notice="")


IMITATE = Adaptation(imitate, States, ImitateSettings, wherever="match")
