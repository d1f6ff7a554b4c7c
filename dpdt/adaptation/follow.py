"""`follow` adapts to demonstrations in the checkpoint's best way: a solved code, the follower, or else `finetune`."""

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.finetune import FINETUNE, FinetuneSettings
from dpdt.adaptation.online import adequate_code
from dpdt.adaptation.task_inference import infer_task, noted
from dpdt.data.windows import TaskWindows
from dpdt.policy.follower import Follower
from dpdt.policy.policy import Policy
from dpdt.training.following import following
from dpdt.training.solving import coded

# A code is accepted if its action error is within this many times its usual error, or this many standard deviations.
USUAL_MISSES, SMALL_MISS = 3, 0.1


def follow(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    code, follower = adequate_code(policy), policy.helper(Follower)
    if code or follower:
        # Episodes that are not worth cloning may still tell the task by their rewards.
        if (inferred := infer_task(policy, demonstrations, occasion)).policy:
            return inferred.policy
        data = TaskWindows(inferred.best.flat(), occasion.focus_steps)
        notice = inferred.notice if len(data.ends) < len(demonstrations.episodes) else ""
        if code:
            adapted, miss = coded(policy, code, data)
            if miss <= max(USUAL_MISSES * float(code.usual_miss), SMALL_MISS):
                return noted(adapted, way="a solved code", notice=notice)
        if follower:
            adapted = following(policy, follower, data, occasion.seed)
            return noted(adapted, way="the demonstration as the prompt", notice=notice)
    return noted(FINETUNE.run(policy, demonstrations, occasion), way="finetune")


FOLLOW = Adaptation(follow, Demonstrations, FinetuneSettings, wherever="match")
