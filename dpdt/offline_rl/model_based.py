"""Model-based offline RL improves on the data inside learned dynamics, with a penalty on ensemble disagreement."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dpdt.data.episodes import Episode, Trajectories
from dpdt.offline_rl.transitions import Steps
from dpdt.policy.hardware import Hardware
from dpdt.policy.world_models import MEMBERS, LearnedDynamics, LearnedReward, ModelBasedPolicy
from dpdt.seeding import generator_for, seed_for
from dpdt.training.batches import Batch
from dpdt.training.phase import Phase

# Parallel episodes, and the steps that one gradient passes through. With fewer steps, the robot learns to dive.
ROWS, HORIZON = 96, 20
# The chance that an imagined episode goes on for another horizon, and the standard deviations past which it ends.
GOES_ON, FARTHEST = 0.8, 6.0
ACTION_NOISE, STATE_NOISE = 0.07, 0.05
# The weight of the behaviour cloning loss, relative to reward in units of its spread.
ANCHOR = 1.25
# Scarce data need not be beaten. These then multiply ANCHOR, the disagreement penalty, and the steps of cloning.
CAUTION = 1.6, 3, 6
# The imagined episodes that the main policy clones for each task: their number, length and noise multiplier.
EPISODES, EPISODE_STEPS, EPISODE_NOISE = 96, 60, 1.5


class Imagined(NamedTuple):
    """Holds one imagined step of every row. States are in the user's units."""

    states: Tensor
    intended: Tensor
    executed: Tensor
    rewards: Tensor
    doubt: Tensor
    # The chance that the episode has lasted to this step.
    alive: Tensor
    following: Tensor


@dataclass(frozen=True)
class Imagination:
    reward: LearnedReward
    dynamics: LearnedDynamics
    planner: ModelBasedPolicy
    hardware: Hardware

    def play(
        self, states: Tensor, tasks: Tensor, steps: int, generator: torch.Generator, noise: float = 1
    ) -> Iterator[Imagined]:
        """Yields the planner's steps in the learned dynamics. Each row keeps to one member of the ensemble."""
        units, device, rows = self.reward.units, states.device, torch.arange(len(states), device=states.device)
        gain = units.scaling.observation_gain
        jolts = torch.randn(steps, *states.shape, generator=generator).to(device) * (noise * STATE_NOISE)
        jolts = jolts * torch.where(gain > 0, 1 / gain, 0) * (units.change_spread > 0)
        slips = torch.randn(steps, len(states), len(units.scaling.action_low), generator=generator).to(device)
        own_codes, reward_codes = functional.embedding(tasks, self.planner.codes), self.reward.codes[tasks]
        alive = states.new_ones(len(states))
        for jolt, slip in zip(jolts, slips * (noise * ACTION_NOISE), strict=True):
            seen = units.states(states)
            intended = self.planner(seen, own_codes)
            executed = (intended + slip).clamp(-1, 1)
            with self.hardware.autocast():
                each, endings = self.dynamics(seen, executed)
            changes = each[rows % MEMBERS, rows]
            doubt = ((each - each.mean(0)).square().mean((0, 2)) + 1e-8).sqrt()
            rewards = self.reward.capped(self.reward(seen, intended, changes, reward_codes))
            following = units.moved(states, changes) + jolt
            yield Imagined(states, intended, executed, rewards, doubt, alive, following)
            states, alive = following, alive * (-endings.mean(0)).sigmoid()

    def _cloning(self, weight: float, _: ModelBasedPolicy, batch: Batch) -> Tensor:
        drawn, units = batch.windows, self.reward.units
        acted = self.planner(units.states(drawn.observations), functional.embedding(drawn["tasks"], self.planner.codes))
        return weight * ANCHOR * (acted - units.scaling.actions(drawn["labels"])).square().mean()

    def _starts(self, steps: Steps, random: np.random.Generator, count: int) -> np.ndarray:
        """Draws start rows. Any task may begin at any recorded state, so that it learns to leave another's gait."""
        firsts = steps.early[steps.all["times"].numpy()[steps.early] == 0]
        return np.where(
            random.random(count) < 0.25, random.choice(firsts, count), random.integers(len(steps), size=count)
        )

    def phases(self, steps: Steps, count: int, pessimism: float, *, is_cautious: bool = False) -> list[Phase]:
        planner, reward = self.planner, self.reward
        weight, wariness, patience = CAUTION if is_cautious else (1, 1, 1)
        cloning = partial(self._cloning, weight)

        def batches(random: np.random.Generator) -> Batch:
            rows = np.concatenate([self._starts(steps, random, ROWS), random.integers(len(steps), size=2 * ROWS)])
            return Batch(steps.at(rows[None]), torch.from_numpy(random.integers(len(planner.codes), size=ROWS)))

        def regret(_: ModelBasedPolicy, batch: Batch) -> Tensor:
            assert batch.tasks is not None
            ends = torch.rand(ROWS, generator=batch.generator).to(batch.tasks.device) > GOES_ON
            ends |= ~(reward.units.states(planner.places).abs().amax(-1) < FARTHEST)
            states = torch.where(ends[:, None], batch.windows.observations[0, :ROWS], planner.places)
            tasks = torch.where(ends, batch.tasks, planner.place_tasks)
            played = list(self.play(states, tasks, HORIZON, batch.generator))
            planner.places.copy_(played[-1].following.detach())
            planner.place_tasks.copy_(tasks)
            rewards, doubt, alive = (torch.stack(values) for values in list(zip(*played, strict=True))[3:6])
            # The reward's mean is added back, since its sign decides whether surviving pays.
            earned = (rewards + reward.moments[0] / reward.moments[1]) / reward.spread
            return (wariness * pessimism * doubt - earned * alive).mean()

        return [
            Phase("planner_cloning", patience * count, [(planner.parameters(), 0.005)], batches, {"action": cloning}),
            Phase("planner", count, [(planner.parameters(), 0.002)], batches, {"regret": regret, "action": cloning}),
        ]

    @torch.no_grad()
    def gain(self, steps: Steps, pessimism: float) -> tuple[float, float]:
        """Returns the planner's gain over the data in full episodes, without and with the disagreement penalty.

        Both are in reward spreads a step. The planner trains only one horizon ahead, which some tasks punish.
        """
        reward, times = self.reward, steps.all["times"].numpy()
        firsts = np.flatnonzero(times == 0)
        drawn = steps.at(firsts[:: -(-len(firsts) // (2 * ROWS))]).to(self.planner.codes.device)
        length, offset = int(times.max()) + 1, reward.moments[0] / reward.moments[1]
        played = list(self.play(drawn.observations, drawn["tasks"], length, torch.Generator().manual_seed(0), 0))
        lost = reward.scaled(steps.all["rewards"].min().to(offset.device))
        earned = [(step.rewards.nan_to_num(float(lost)).clamp(min=lost) + offset) * step.alive for step in played]
        recorded = steps.all["rewards"].sum() / len(firsts) / length / reward.moments[1].cpu()
        gain = float((torch.stack(earned).mean().cpu() - recorded) / reward.spread.cpu())
        return gain, gain - pessimism * float(torch.stack([step.doubt for step in played]).nanmedian())

    @torch.no_grad()
    def episodes(self, steps: Steps, task: int, seed: int) -> Trajectories:
        """Returns short episodes of the planner. They have no rewards, since those would be only the model's."""
        device, scaling = self.planner.codes.device, self.reward.units.scaling
        states = (
            steps.at(self._starts(steps, generator_for("imagined episodes", seed, task), EPISODES))
            .to(device)
            .observations
        )
        generator = torch.Generator().manual_seed(seed_for("imagined episodes", seed, task))
        played = list(
            self.play(states, torch.full([EPISODES], task, device=device), EPISODE_STEPS, generator, EPISODE_NOISE)
        )
        seen, intended, executed, _, _, alive, _ = (torch.stack(values, 1) for values in zip(*played, strict=True))
        is_sound = (self.reward.units.states(seen).abs().amax(-1) < FARTHEST) & (alive > 0.5)
        lengths = is_sound.cumprod(1).sum(1).clamp(min=1).tolist()
        columns = (
            each.cpu().numpy() for each in (seen, scaling.to_user_units(executed), scaling.to_user_units(intended))
        )
        return Trajectories.of(
            Episode(states[:length], actions[:length], extras={"clean_actions": labels[:length]})
            for length, states, actions, labels in zip(lengths, *columns, strict=True)
        )
