"""`imitate` adapts to states alone: it solves the task code, or labels them by inverse dynamics and follows those."""

from dataclasses import replace

import numpy as np

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations, States
from dpdt.adaptation.finetune import FinetuneSettings
from dpdt.adaptation.follow import follow
from dpdt.adaptation.match import match
from dpdt.adaptation.online import adequate_code
from dpdt.adaptation.task_inference import noted
from dpdt.config.base import Count
from dpdt.policy.policy import Policy
from dpdt.training.labelling import labelled
from dpdt.training.solving import code_from_states, solving_online

HIDDEN_TASK = "states do not tell these tasks apart, so it also infers the task from its own steps"


class ImitateSettings(FinetuneSettings):
    episodes: Count = 1


def imitate(policy: Policy, states: States, occasion: Occasion) -> Policy:
    if (model := policy.inverse_dynamics) is None:
        notice = "this checkpoint has no inverse dynamics, so it blends as match does"
        return noted(match(policy, states, occasion), way="match", notice=notice)
    episodes = [labelled(policy, model, each) for each in np.split(states.observations, states.episode_ends[:-1])]
    if code := adequate_code(policy):
        adapted = code_from_states(policy, code, episodes)
        if code.reads_states:
            return noted(adapted, way="a solved code")
        return noted(solving_online(policy, code, adapted.conditioning()), way="online", notice=HIDDEN_TASK)
    # Labelled episodes have no rewards or outcomes to rank them by.
    plain = replace(occasion, settings=occasion.settings.model_copy(update={"use_rewards": False}))
    return follow(policy, Demonstrations(episodes), plain)


IMITATE = Adaptation(imitate, States, ImitateSettings, wherever="match")
