"""`follow` adapts to demonstrations in the checkpoint's best way: a solved code, the follower, or else `finetune`."""

import torch

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.finetune import FINETUNE, FinetuneSettings
from dpdt.adaptation.online import adequate_code
from dpdt.adaptation.task_inference import infer_task, noted
from dpdt.data.windows import TaskWindows
from dpdt.offline_rl.ranking import in_words, rank, worth_cloning
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.follower import Follower
from dpdt.policy.policy import Policy
from dpdt.policy.task_code import TaskCode
from dpdt.training.following import follower_phase, prompt_of
from dpdt.training.loop import train
from dpdt.training.solving import action_miss, solved
from dpdt.training.step_table import StepTable

# A code is accepted if its action error is within this many times its usual error, or this many standard deviations.
USUAL_MISSES, SMALL_MISS = 3, 0.1
# Settings for tuning the follower. It learns from all the demonstrations, and the first MOST_SHOWN are its prompt.
STEPS_A_DEMONSTRATION, MOST_STEPS, RATE, PROMPTS, MOST_SHOWN = 60, 1200, 3e-4, 6, 10


def coded(policy: Policy, network: TaskCode, data: TaskWindows) -> tuple[Policy, float]:
    """Returns the policy with the code that best explains the actions, and its mean action error."""
    adapted = policy.with_backbone(network)
    table = StepTable(adapted, [data])
    prompt = solved(network, "actions", table, rows := table.rows_of(0))
    return adapted.fork(Conditioning(prompt)), action_miss(network, table, prompt, rows)


def following(policy: Policy, network: Follower, data: TaskWindows, seed: int) -> Policy:
    adapted = policy.with_backbone(network)
    table = StepTable(adapted, [data])
    count = len(table.starts)
    adapted = adapted.fork(Conditioning(prompt_of(table, torch.arange(min(count, MOST_SHOWN), device=policy.device))))
    assert isinstance(adapted.backbone, Follower)
    # Several demonstrations show how to get from one's path to another's. A lone one would make it forget how.
    steps, anchor = min(MOST_STEPS, STEPS_A_DEMONSTRATION * count), network if count == 1 else None
    train(adapted, follower_phase(adapted.backbone, table, [0], steps, RATE, PROMPTS, anchor), seed)
    return adapted


def follow(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    data, settings = demonstrations.flat(), occasion.settings
    if code := adequate_code(policy):
        ranking = rank(data, settings.tolerance)
        best = worth_cloning(data, ranking) if settings.use_rewards else data
        adapted, miss = coded(policy, code, TaskWindows(best, occasion.focus_steps))
        if miss <= max(USUAL_MISSES * float(code.usual_miss), SMALL_MISS):
            left_out = in_words([data], [ranking]) if len(best) < len(data) else []
            return noted(adapted, way="a solved code", notice="; ".join(left_out))
    if (follower := policy.helper(Follower)) and follower.is_adequate:
        # Episodes that are not worth cloning may still tell the task by their rewards.
        if (inferred := infer_task(policy, demonstrations, occasion)).policy:
            return inferred.policy
        adapted = following(policy, follower, TaskWindows(inferred.best.flat(), occasion.focus_steps), occasion.seed)
        return noted(adapted, way="the demonstration as the prompt", notice=inferred.notice)
    return noted(FINETUNE.run(policy, demonstrations, occasion), way="finetune")


FOLLOW = Adaptation(follow, Demonstrations, FinetuneSettings, wherever="match")
