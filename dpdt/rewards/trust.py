"""Why a learned model is not to be relied on, in words, or None where it is."""

from dpdt.model.world import LearnedDynamics, LearnedReward

# Of the rewards' spread: the reward model's error on the training tasks, and on a new task's episodes.
MOST_REWARD_ERROR, MOST_NEW_TASK_ERROR = 0.06, 0.12
MOST_DRIFT = 0.25


def reward_doubt(reward: LearnedReward) -> str | None:
    share = float(reward.error / reward.spread)
    return None if share <= MOST_REWARD_ERROR else f"the reward model is off by {share:.0%} of the rewards' spread"


def dynamics_doubt(dynamics: LearnedDynamics) -> str | None:
    drift = float(dynamics.drift)
    return None if drift <= MOST_DRIFT else f"the learned dynamics drift from held-back episodes ({drift:.0%} error)"
