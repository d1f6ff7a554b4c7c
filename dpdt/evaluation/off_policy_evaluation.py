"""Returns with no simulator: the policy plays in the learned dynamics, for the learned reward."""

from collections.abc import Sequence

import numpy as np
import torch

from dpdt.data.episodes import Episode, Trajectories
from dpdt.evaluation.measures import Case, play
from dpdt.offline_rl.models import dynamics_doubt, reward_doubt
from dpdt.offline_rl.reward_matching import RewardMatcher, code_of
from dpdt.policy.policy import Policy
from dpdt.policy.world_models import MEMBERS, LearnedDynamics, LearnedReward

STARTS = 3
# Past this many deviations a state is nothing that the data showed, and a step earns the least that the task did.
FARTHEST = 8.0


class _ImaginedEnvs:
    """One task. Row n begins at the start of episode n // MEMBERS, and keeps to member n % MEMBERS."""

    def __init__(
        self, reward: LearnedReward, dynamics: LearnedDynamics, code: torch.Tensor, data: Trajectories
    ) -> None:
        self.reward, self.dynamics, self.code = reward, dynamics, code
        self.horizon = int(np.diff(data.episode_ends, prepend=0).max())
        self.least = float(data.columns["rewards"].min())
        self.firsts = np.resize(data.episode_starts, STARTS).repeat(MEMBERS)
        self.states = torch.from_numpy(data.observations[self.firsts]).to(code.device)

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]:
        return list(self.states.cpu().numpy())

    def step(self, actions: Sequence[np.ndarray | None]) -> list:
        units, rows = self.reward.units, torch.arange(len(self.states), device=self.states.device)
        idle = np.zeros(len(units.scaling.action_low), np.float32)
        taken = self.states.new_tensor(np.array([idle if action is None else action for action in actions]))
        seen, scaled = units.states(self.states), units.scaling.actions(taken)
        changes, endings = (each[rows % MEMBERS, rows] for each in self.dynamics(seen, scaled))
        following = units.moved(self.states, changes)
        is_known = units.states(following).abs().amax(-1) < FARTHEST
        earned = self.reward.to_user_units(self.reward.capped(self.reward(seen, scaled, changes, self.code)))
        self.states = torch.where(is_known[:, None], following, self.states)
        rewards, ends = torch.where(is_known, earned, self.least).tolist(), (endings > 0).tolist()
        return [(*outcome, False, None) for outcome in zip(self.states.cpu().numpy(), rewards, ends, strict=True)]


def why_no_estimate(policy: Policy) -> str | None:
    reward, dynamics = policy.helper(LearnedReward), policy.helper(LearnedDynamics)
    if reward is None:
        return "the rewards are missing or cannot be modelled"
    if policy.spec.sensors:
        return "further sensed columns cannot be imagined"
    return reward_doubt(reward) or (dynamics_doubt(dynamics) if dynamics else "no dynamics were learned")


@torch.no_grad()
def estimated_return(case: Case, episodes: Sequence[Episode], seed: int) -> dict[str, object] | None:
    """Each member's mean return, and the error that the model's own replays lead one to expect of it.

    The task's `episodes` give its starts, its length and, if it was not trained on, its reward. None if the
    reward model cannot explain them.
    """
    policy, data = case.policy, Trajectories.of(episodes)
    reward, dynamics = policy.helper(LearnedReward), policy.helper(LearnedDynamics)
    assert reward is not None and dynamics is not None
    known = case.task in policy.tasks
    blend = (
        {policy.tasks.index(case.task): 1.0} if known else RewardMatcher(reward, data).best(range(len(policy.tasks)))
    )
    if blend is None:
        return None
    envs = _ImaginedEnvs(reward, dynamics, code_of(reward, blend), data)
    (played,) = play([case], envs, STARTS * MEMBERS, seed)
    members = np.reshape([rollout.total_reward for rollout in played], (STARTS, MEMBERS)).mean(0)
    return {"members": members.tolist(), "model_error": float(dynamics.reward_error) * envs.horizon}
