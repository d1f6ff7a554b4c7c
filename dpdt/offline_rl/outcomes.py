"""What outcomes alone say of each step: whether it brought success nearer, and whether failure lies ahead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dpdt.data.episodes import Trajectories
from dpdt.data.windows import Windows, window_rows
from dpdt.policy.alarm import Alarm, Judge
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.seeding import seed_for
from dpdt.training.batches import Batch
from dpdt.training.phase import Phase

Run = Callable[[Policy, Phase], object]
ROWS, RATE, ROUNDS, WINDOWS_A_PASS = 256, 0.003, 12, 4096
# Of a usual episode: after how much of it success is worth 1/e, and the spans whose values are mixed, with weights.
PATIENCE, SPANS = 0.4, {0.03: 0.4, 0.06: 0.3, 0.12: 0.2, 0.25: 0.1}
# A step is judged by the value so much later.
CREDIT = 0.06
# The alarm sounds in this share of the successes that it did not train on, within this share of the longest episode.
FALSE_ALARMS, IN_TIME, CALIBRATION_EVERY, LEAST_TO_CALIBRATE = 0.15, 2 / 3, 3, 6


@dataclass(frozen=True)
class Attempts:
    """A row for each step. A takeover ends the policy's attempt in failure, and begins another."""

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
        """The policy's successes and failures."""
        won = self.won[np.unique(self.last[self.counts])]
        return int(won.sum()), int((~won).sum())


@torch.no_grad()
def features_of(policy: Policy, conditioning: Conditioning, data: Trajectories) -> Tensor:
    """What the head read at each step."""
    rows, parts = np.arange(len(data.actions)), []
    firsts = np.repeat(data.episode_starts, data.episode_ends - data.episode_starts)
    starts = np.maximum(rows + 1 - policy.spec.context, firsts)
    to_go = float(policy.target_return) * (1 - (rows - firsts) / float(policy.scaling.episode_steps))
    columns = {name: data.columns[name] for name in (*policy.spec.sensed, "actions")} | {"returns": to_go}
    for part in np.array_split(rows, -(-len(rows) * policy.spec.context // WINDOWS_A_PASS)):
        cut = window_rows(starts[part], part + 1, policy.spec.context)[0]
        windows = Windows(**{name: torch.from_numpy(values[cut]).float()[None] for name, values in columns.items()})
        features = policy.features(windows.to(policy.device), conditioning)
        parts.append(features[0, np.arange(len(part)), part - starts[part]])
    return torch.cat(parts)


def _phase(name: str, judge: Judge, inputs: Tensor, labels: Tensor, rows: np.ndarray, steps: int) -> Phase:
    judge.mean.copy_(inputs.mean(0))
    judge.gain.copy_(1 / inputs.std(0).clamp(min=1e-6))

    def batches(random: np.random.Generator) -> Batch:
        drawn = rows[random.integers(len(rows), size=ROWS)]
        return Batch(Windows(inputs[drawn][None], labels=labels[drawn][None]))

    def loss(_: Policy, batch: Batch) -> Tensor:
        return functional.binary_cross_entropy_with_logits(judge(batch.windows.observations), batch.windows["labels"])

    return Phase(name, steps, [(judge.parameters(), RATE)], batches, {"outcome": loss})


def advantages(policy: Policy, features: Tensor, attempts: Attempts, steps: int, seed: int, run: Run) -> np.ndarray:
    """For each step, by how much the discounted chance of success rose over the next few."""
    torch.manual_seed(seed_for("value", seed))
    judge, length = Judge(features.shape[1]).to(policy.device), attempts.usual_length
    rows, discount = np.arange(len(features)), np.exp(-1 / (PATIENCE * length))
    left = attempts.last - rows

    @torch.no_grad()
    def values() -> np.ndarray:
        return torch.cat([judge(part).sigmoid() for part in features.split(WINDOWS_A_PASS)]).cpu().numpy()

    def later(now: np.ndarray, share: float) -> np.ndarray:
        span = max(1, round(share * length))
        following = now[np.minimum(rows + span, attempts.last)]
        return np.where(span > left, attempts.won * discount**left, discount**span * following)

    labels, done = features.new_tensor(attempts.won * discount**left), 0

    def bootstrap(_: Policy) -> None:
        nonlocal done
        if (done := done + 1) % max(1, steps // ROUNDS) == 0:
            now = values()
            labels.copy_(labels.new_tensor(sum(weight * later(now, share) for share, weight in SPANS.items())))

    phase = _phase("value", judge, features, labels, np.flatnonzero(attempts.counts), steps)
    run(policy, replace(phase, after_step=bootstrap))
    return later(now := values(), CREDIT) - now


def fit_alarm(
    policy: Policy, features: Tensor, attempts: Attempts, tasks: Sequence[str], steps: int, seed: int, run: Run
) -> Alarm | None:
    """None without enough successes to calibrate it on."""
    torch.manual_seed(seed_for("alarm", seed))
    held_out = np.unique(attempts.last[attempts.won & attempts.counts])[::CALIBRATION_EVERY]
    if len(held_out) < LEAST_TO_CALIBRATE:
        return None
    alarm, is_held = Alarm(features.shape[1], tasks).to(policy.device), np.isin(attempts.last, held_out)
    inputs = torch.cat([features, features.new_tensor(attempts.step)[:, None]], 1)
    rows = np.flatnonzero(attempts.counts & ~is_held)
    run(policy, _phase("alarm", alarm.judge, inputs, features.new_tensor(attempts.won), rows, steps))
    is_read = is_held & attempts.counts & (attempts.step <= IN_TIME * attempts.step.max())
    is_read &= (attempts.step % policy.spec.execute == 0) | (attempts.step == 0)
    with torch.no_grad():
        odds, lasts = alarm.judge(inputs[is_read]).cpu().numpy(), attempts.last[is_read]
    lowest = [odds[lasts == last].min() for last in np.unique(lasts)]
    if len(lowest) < LEAST_TO_CALIBRATE:
        return None
    alarm.threshold.fill_(float(np.quantile(lowest, FALSE_ALARMS, method="lower")))
    return alarm.requires_grad_(False)
