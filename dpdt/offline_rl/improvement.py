"""Improves a policy on its own rollouts: it clones a person's corrections (DAgger) and the steps that went well."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dpdt.config.schema import ImproveSettings
from dpdt.data.columns import ACTION_UNKNOWN, SOURCE_WEIGHT
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.screening.screened import without_broken
from dpdt.data.windows import TaskWindows, window_rows
from dpdt.errors import DpdtError
from dpdt.offline_rl.outcomes import CREDIT, Attempts, advantages, features_of
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.seeding import generator_for
from dpdt.training.batches import FIRST_WEIGHT, Batch, TaskBatches
from dpdt.training.losses import action_loss
from dpdt.training.phase import Phase, Run

# A batch's shares of corrections, high-advantage steps and successes (an anchor); and the share of steps ranked best.
SHARES, BEST_STEPS = (0.5, 0.45, 0.05), 0.3
# The attempts of each outcome that a value function needs.
LEAST_OF_EACH = 8
ROWS, MOST_TASKS, ROWS_A_STEP, LEAST_STEPS, MOST_ROWS = 256, 16, 40, 400, 500_000
# How long before a takeover the policy is assumed to have been going wrong, in spans of CREDIT.
RUN_UP = 2


class NothingToLearnError(DpdtError):
    """No episode succeeded, and none was corrected."""


class _Chosen(TaskWindows):
    """Draws windows that end at steps chosen by `chances`. A step with no chance gets almost no weight in the loss."""

    def __init__(self, data: Trajectories, chances: np.ndarray) -> None:
        weights = np.where(chances > 0, 1, 1e-3).astype(np.float32)
        columns = {name: values for name, values in data.columns.items() if name != "intervention"}
        super().__init__(replace(data, columns={**columns, SOURCE_WEIGHT: weights}))
        self._cumulative = np.cumsum(chances) / chances.sum()

    def draw_rows(self, random: np.random.Generator, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        lasts = np.searchsorted(self._cumulative[:-1], random.random(count), side="right")
        firsts = self.starts[np.searchsorted(self.ends, lasts, side="right")]
        return window_rows(np.maximum(lasts + 1 - length, firsts), lasts + 1, length)


@dataclass(frozen=True)
class Improved:
    policy: Policy
    notices: list[str]


def sound_episodes(policy: Policy, episodes: Sequence[Episode]) -> tuple[list[Episode], list[str]]:
    """Returns the episodes that training would not leave out as broken, and a notice for each of the others."""
    spec, names = policy.spec, [*policy.origin.observation_names, *policy.origin.action_names]
    return without_broken(episodes, names or [f"dimension {n}" for n in range(spec.observation_dim + spec.action_dim)])


def _usable(policy: Policy, episodes: Sequence[Episode]) -> Trajectories:
    """Returns the latest episodes that fit in MOST_ROWS, with only the columns that are learned from."""
    kept, wanted = list[Episode](), {*policy.spec.sensed, "intervention", ACTION_UNKNOWN}
    for episode, rows in zip(reversed(episodes), np.cumsum([len(each) for each in reversed(episodes)]), strict=True):
        if rows <= MOST_ROWS or not kept:
            extras = {ACTION_UNKNOWN: np.zeros(len(episode))} | {n: v for n, v in episode.extras.items() if n in wanted}
            kept.append(replace(episode, rewards=None, extras=extras, images={}))
    return Trajectories.of(reversed(kept))


def _chances(data: Trajectories, attempts: Attempts, gains: np.ndarray | None) -> np.ndarray:
    """Returns each step's chance of being drawn. All are zero if there is nothing to learn."""
    drove = data.columns.get("intervention", np.zeros(len(data.actions))) > 0
    corrected, rows = drove & (data.columns[ACTION_UNKNOWN] == 0), np.arange(len(drove))
    is_cut = np.append(drove[1:] & (attempts.step[1:] > 0), False)[attempts.last] & ~drove[attempts.last]
    sound = attempts.counts & ~(is_cut & (attempts.last - rows < RUN_UP * CREDIT * attempts.usual_length))
    good = sound & attempts.won
    if not (good.any() or corrected.any()):
        return np.zeros(len(rows))
    # Until the run-up to a takeover, the person saw no need to step in.
    usual = good | (sound & is_cut)
    best = sound & (gains >= np.quantile(gains[sound], 1 - BEST_STEPS)) if gains is not None and sound.any() else usual
    kinds = zip(SHARES, (corrected, best, usual), strict=True)
    return np.sum([share * kind / max(1, kind.sum()) for share, kind in kinds], axis=0)


def _anchor(policy: Policy, others: Mapping[int, TaskWindows], seed: int) -> dict:
    """Returns a loss that keeps the policy's actions unchanged on the tasks with no rollouts."""
    before, random = policy.fork(), generator_for("anchor", seed)

    def loss(tuned: Policy, _: Batch) -> Tensor:
        tasks = random.choice(list(others), min(len(others), MOST_TASKS), replace=False).tolist()
        windows = policy.draw([others[task] for task in tasks], random, ROWS // len(tasks))
        conditioning = tuned.conditioning(tasks)
        with torch.no_grad():
            wanted = before(windows, conditioning)
        return (tuned(windows, conditioning) - wanted).abs().mean()

    return {"anchor": loss} if others else {}


def improve(
    policy: Policy,
    rollouts: Mapping[int | None, Sequence[Episode]],
    settings: ImproveSettings,
    seed: int,
    run: Run,
    others: Mapping[int, TaskWindows] | None = None,
) -> Improved:
    """Fine-tunes on `rollouts`, keyed by training task or by None for its own prompt. `others` must act as before."""
    tuned, tasks = policy.fork(), list(rollouts)
    tuned.adapted = tuned.adapted if tasks == [None] else policy.adapted
    screened = [sound_episodes(policy, rollouts[task]) for task in tasks]
    data = [_usable(policy, episodes) for episodes, _ in screened]
    prompts: list[Conditioning] = [policy.conditioning(None if task is None else [task]) for task in tasks]

    attempts, bounds = Attempts.of(data), np.cumsum([len(each.actions) for each in data])
    (won, lost), steps = attempts.tally(), min(settings.steps, max(LEAST_STEPS, int(bounds[-1]) // ROWS_A_STEP))
    has_both = settings.from_failures and min(won, lost) >= LEAST_OF_EACH
    # For a deterministic policy, a rise in value comes from a lucky start and not from a better action.
    has_value = has_both and policy.head.noise_dim > 0
    gains: list = [None] * len(data)
    if has_value:
        features = torch.cat([features_of(policy, prompt, each) for prompt, each in zip(prompts, data, strict=True)])
        gains = np.split(advantages(features, attempts, 2 * steps, seed, run), bounds[:-1])
    chances = [_chances(each, Attempts.of([each]), gain) for each, gain in zip(data, gains, strict=True)]
    if not (taught := [index for index, each in enumerate(chances) if each.any()]):
        raise NothingToLearnError("no episode succeeded or was corrected by a person; give each episode its `success`")

    count = min(len(taught), MOST_TASKS)
    chosen = [_Chosen(data[index], chances[index]) for index in taught]
    # Training's state noise has already smoothed the policy's own actions. Adding it again would cost their precision.
    exact = {"state_noise": 0, "input_noise": 0}
    drawn = TaskBatches.like(policy, chosen, tasks=count, windows=ROWS // count, first_weight=FIRST_WEIGHT, **exact)

    def batches(random: np.random.Generator) -> Batch:
        batch = drawn(random)
        assert batch.tasks is not None
        named = [tasks[taught[index]] for index in batch.tasks.tolist()]
        return replace(batch, tasks=None if None in named else torch.tensor(named))

    learning = {tasks[index] for index in taught}
    still = {task: each for task, each in (others or {}).items() if task not in learning}
    losses = {"action": action_loss} | _anchor(policy, still, seed)
    run(tuned, Phase("improve", steps, [(tuned.io_parameters(), settings.lr)], batches, losses))

    corrected = sum(
        int((each.columns.get("intervention", np.zeros(1)) > each.columns[ACTION_UNKNOWN]).sum()) for each in data
    )
    how = "the steps that brought success nearer" if has_value else "the successes"
    notices = [
        *(notice for _, left_out in screened for notice in left_out),
        f"{won:,} attempts succeeded and {lost:,} failed; it learned from {how}"
        + f", and from {corrected:,} steps of corrections" * bool(corrected),
    ]
    tuned.origin = replace(tuned.origin, is_retuned=True)
    return Improved(tuned, notices)
