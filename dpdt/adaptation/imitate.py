"""`imitate` adapts to states alone: it solves the task code, or labels them by inverse dynamics and follows those."""

from dataclasses import replace

import numpy as np

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations, States
from dpdt.adaptation.finetune import FinetuneSettings
from dpdt.adaptation.follow import follow
from dpdt.adaptation.match import match
from dpdt.adaptation.online import adequate_code, solving_online
from dpdt.adaptation.task_inference import noted
from dpdt.config.base import Count
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.inverse_dynamics import InverseDynamics
from dpdt.policy.policy import Policy
from dpdt.policy.task_code import TaskCode
from dpdt.training.labelling import labelled
from dpdt.training.solving import solved
from dpdt.training.step_table import StepTable

HIDDEN_TASK = "states do not tell these tasks apart, so it also infers the task from its own steps"


class ImitateSettings(FinetuneSettings):
    episodes: Count = 1


def code_from_states(policy: Policy, network: TaskCode, episodes: list[Episode]) -> Policy:
    """Returns the policy with the code that best explains the episodes' states. Their actions are not read."""
    adapted = policy.with_backbone(network)
    table = StepTable(adapted, [TaskWindows(Trajectories.of(episodes))])
    return adapted.fork(Conditioning(solved(network, "states", table, table.rows_of(0))))


def imitate(policy: Policy, states: States, occasion: Occasion) -> Policy:
    if (model := policy.helper(InverseDynamics)) is None:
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
