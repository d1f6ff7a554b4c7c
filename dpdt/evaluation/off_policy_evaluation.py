"""Estimates returns with no simulator: the policy plays in the learned dynamics, for the learned reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dpdt.data.episodes import Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.evaluation.measures import Case, play
from dpdt.offline_rl.data_selection import ENOUGH_EPISODES
from dpdt.offline_rl.models import dynamics_doubt, dynamics_phase, measure_dynamics, reward_doubt
from dpdt.offline_rl.transitions import Steps
from dpdt.policy.policy import Policy
from dpdt.policy.world_models import MEMBERS, LearnedDynamics, LearnedReward
from dpdt.seeding import seed_for
from dpdt.training.phase import Run

STARTS = 10
# A state this many standard deviations out is unlike anything in the data.
FARTHEST = 8.0


class _ImaginedEnvs:
    """Simulates one task. Row n begins at the start of episode n // MEMBERS, and keeps to member n % MEMBERS."""

    def __init__(
        self, reward: LearnedReward, dynamics: LearnedDynamics, code: torch.Tensor, data: Trajectories
    ) -> None:
        self.reward, self.dynamics, self.code = reward, dynamics, code
        self.horizon = int(np.diff(data.episode_ends, prepend=0).max())
        self.batch, self.has_strayed = STARTS * MEMBERS, False
        self.firsts = np.resize(data.episode_starts, STARTS).repeat(MEMBERS)
        self.states = torch.from_numpy(data.observations[self.firsts]).to(code.device)

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]:
        return list(self.states.cpu().numpy())

    def step(self, actions: Sequence[np.ndarray | None]) -> list:
        units, rows = self.reward.units, torch.arange(len(self.states), device=self.states.device)
        taken = self.states.new_tensor(np.array(actions))
        seen, scaled = units.states(self.states), units.scaling.actions(taken)
        changes = self.dynamics(seen, scaled)[0][rows % MEMBERS, rows]
        following = units.moved(self.states, changes)
        is_known = units.states(following).abs().amax(-1) < FARTHEST
        earned = self.reward.to_user_units(self.reward.capped(self.reward(seen, scaled, changes, self.code)))
        self.states = torch.where(is_known[:, None], following, self.states)
        self.has_strayed |= not is_known.all()
        return [(*step, False, False, None) for step in zip(self.states.cpu().numpy(), earned.tolist(), strict=True)]


def _why_no_estimate(policy: Policy, tasks: Sequence[Trajectories]) -> str | None:
    if (reward := policy.reward_model) is None:
        return "the rewards are missing or cannot be modelled, or the tasks may differ in their dynamics"
    if policy.spec.sensors:
        return "further sensed columns cannot be imagined"
    if min(map(len, tasks)) < ENOUGH_EPISODES:
        return f"a task has fewer than {ENOUGH_EPISODES} episodes, which do not show what happens off their path"
    if any(task.terminated.any() and np.ptp(task.episode_ends - task.episode_starts) for task in tasks):
        return "episodes end early, and a return then turns on an ending that models predict poorly"
    return reward_doubt(reward)


def estimate_returns(
    cases: Sequence[Case], tasks: Sequence[Trajectories], steps: int, run: Run
) -> list[dict[str, Any]] | str:
    """Returns each ensemble member's mean return and the expected error for each task, or else the reason for none.

    The dynamics are learned here, so they have had no part in the policy.
    """
    policy = cases[0].policy
    if cause := _why_no_estimate(policy, tasks):
        return cause
    reward, recorded = policy.reward_model, Steps([TaskWindows(task) for task in tasks])
    assert reward is not None
    torch.manual_seed(seed_for("estimate", policy.origin.seed))
    dynamics = LearnedDynamics(policy.spec.observation_dim, policy.spec.action_dim).to(policy.device)
    run(dynamics, dynamics_phase(dynamics, reward, recorded, steps, policy.hardware))
    measure_dynamics(dynamics, reward, recorded)
    if doubt := dynamics_doubt(dynamics):
        return doubt
    found = []
    for index, (case, data) in enumerate(zip(cases, tasks, strict=True)):
        envs = _ImaginedEnvs(reward, dynamics, reward.codes[index], data)
        with torch.no_grad():
            (played,) = play([case], envs, STARTS * MEMBERS, policy.origin.seed)
        if envs.has_strayed or any(rollout.stopped for rollout in played):
            return f"on {case.task} the policy leaves the states that the models know"
        returns = np.reshape([rollout.total_reward for rollout in played], (STARTS, MEMBERS))
        # The margin adds the models' own error to the sampling error of these few starts.
        error = (
            float(dynamics.reward_error) * envs.horizon + 2 * returns.mean(1).std(ddof=1) / (STARTS * len(tasks)) ** 0.5
        )
        found.append({"task": case.task, "members": returns.mean(0).tolist(), "model_error": error})
    return found
