"""Estimates each step's advantage from outcomes alone: whether the step brought success nearer."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.data.episodes import Trajectories
from dpdt.data.memory import MEMORY
from dpdt.data.windows import TaskWindows, Windows, window_rows
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.seeding import seed_for
from dpdt.training.batches import Batch
from dpdt.training.phase import Phase, Run

ROWS, RATE, ROUNDS, WINDOWS_A_PASS, HIDDEN = 256, 0.003, 12, 4096, 128
# In shares of a usual episode: the delay that discounts success to 1/e, and the n-step spans with their weights.
PATIENCE, SPANS = 0.4, {0.03: 0.4, 0.06: 0.3, 0.12: 0.2, 0.25: 0.1}
# A step is judged by the value this share of a usual episode later.
CREDIT = 0.06


@dataclass(frozen=True)
class Attempts:
    """Assigns each step to an attempt. A takeover ends the policy's attempt in failure, and begins another."""

    # The last row of its attempt, whether that succeeded, and how many steps of its episode came before it.
    last: np.ndarray
    won: np.ndarray
    step: np.ndarray
    # Whether the policy drove, and the outcome is known.
    counts: np.ndarray

    @staticmethod
    def of(tasks: Sequence[Trajectories]) -> "Attempts":
        lengths = np.concatenate([task.episode_ends - task.episode_starts for task in tasks])
        outcome = np.repeat(np.concatenate([task.success for task in tasks]), lengths)
        drove = np.concatenate([task.columns.get("intervention", 0 * task.actions[:, 0]) > 0 for task in tasks])
        rows, ends = np.arange(len(drove)), np.cumsum(lengths) - 1
        takeovers = np.setdiff1d(np.flatnonzero(~drove[:-1] & drove[1:]), ends)
        lasts = np.union1d(ends, takeovers)
        last = lasts[np.searchsorted(lasts, rows)]
        is_cut = np.isin(last, takeovers)
        step = rows - np.repeat(ends + 1 - lengths, lengths)
        return Attempts(last, (outcome == 1) & ~is_cut, step, ~drove & (is_cut | (outcome >= 0)))

    @property
    def usual_length(self) -> float:
        return float(np.mean(self.step[np.append(self.step[1:] == 0, True)]) + 1)

    def tally(self) -> tuple[int, int]:
        """Returns the numbers of the policy's attempts that succeeded and that failed."""
        won = self.won[np.unique(self.last[self.counts])]
        return int(won.sum()), int((~won).sum())


@torch.no_grad()
def features_of(policy: Policy, conditioning: Conditioning, data: Trajectories) -> Tensor:
    """Returns the features that the head read at each step."""
    rows, parts = np.arange(len(data.actions)), []
    firsts = np.repeat(data.episode_starts, data.episode_ends - data.episode_starts)
    starts = np.maximum(rows + 1 - policy.spec.context, firsts)
    to_go = float(policy.target_return) * (1 - (rows - firsts) / float(policy.scaling.episode_steps))
    columns = {name: data.columns[name] for name in (*policy.spec.sensed, "actions")} | {"returns": to_go}
    columns |= {MEMORY: TaskWindows(data).memory} if policy.spec.memory else {}
    for part in np.array_split(rows, -(-len(rows) * policy.spec.context // WINDOWS_A_PASS)):
        cut = window_rows(starts[part], part + 1, policy.spec.context)[0]
        windows = Windows(**{name: torch.from_numpy(values[cut]).float()[None] for name, values in columns.items()})
        features = policy.features(windows.to(policy.device), conditioning)
        parts.append(features[0, np.arange(len(part)), part - starts[part]])
    return torch.cat(parts)


@dataclass(frozen=True)
class _Chances:
    """Learns each step's discounted chance of success by temporal differences. A fit to the outcomes alone would
    memorise each episode.
    """

    # From standardised features to log-odds.
    judge: nn.Module
    inputs: Tensor
    attempts: Attempts
    discount: float

    @torch.no_grad()
    def odds(self) -> Tensor:
        return torch.cat([self.judge(part) for part in self.inputs.split(WINDOWS_A_PASS)])[:, 0].cpu()

    def later(self, now: np.ndarray, share: float) -> np.ndarray:
        """Returns each step's n-step target from the values `now`, where n is `share` of a usual episode."""
        rows, last = np.arange(len(now)), self.attempts.last
        span = max(1, round(share * self.attempts.usual_length))
        ending = self.attempts.won * self.discount ** (last - rows)
        return np.where(rows + span > last, ending, self.discount**span * now[np.minimum(rows + span, last)])

    def phase(self, rows: np.ndarray, steps: int) -> Phase:
        judge, inputs, counter = self.judge, self.inputs, itertools.count(1)
        labels = inputs.new_tensor(self.later(np.zeros(len(inputs)), len(inputs)))

        def batches(random: np.random.Generator) -> Batch:
            drawn = rows[random.integers(len(rows), size=ROWS)]
            return Batch(Windows(inputs[drawn][None], labels=labels[drawn][None]))

        def loss(_: nn.Module, batch: Batch) -> Tensor:
            odds = judge(batch.windows.observations)[..., 0]
            return functional.binary_cross_entropy_with_logits(odds, batch.windows["labels"])

        def bootstrap(_: nn.Module) -> None:
            if next(counter) % max(1, steps // ROUNDS) == 0:
                now = self.odds().sigmoid().numpy()
                labels.copy_(labels.new_tensor(sum(weight * self.later(now, n) for n, weight in SPANS.items())))

        return Phase("value", steps, [(judge.parameters(), RATE)], batches, {"outcome": loss}, after_step=bootstrap)


def advantages(features: Tensor, attempts: Attempts, steps: int, seed: int, run: Run) -> np.ndarray:
    """Returns, for each step, how much the discounted chance of success rose over the next few steps."""
    torch.manual_seed(seed_for("value", seed))
    discount = np.exp(-1 / (PATIENCE * attempts.usual_length))
    layers = [part for size in (features.shape[1], HIDDEN, HIDDEN) for part in (nn.Linear(size, HIDDEN), nn.SiLU())]
    inputs = (features - features.mean(0)) * (1 / features.std(0).clamp(min=1e-6))
    chances = _Chances(nn.Sequential(*layers, nn.Linear(HIDDEN, 1)).to(features.device), inputs, attempts, discount)
    run(chances.judge, chances.phase(np.flatnonzero(attempts.counts), steps))
    now = chances.odds().sigmoid().numpy()
    return chances.later(now, CREDIT) - now
