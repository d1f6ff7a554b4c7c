"""Tests a candidate against the live policy on the robot's outcomes. The test is valid after every episode."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dpdt.data.recording import LOG, OUTCOME, header_of, is_over, read_log, told_outcome

# The chance, however long the trial, that a candidate which is no better is called better; and likewise for worse.
LEVEL = 0.05
# The shares of the wealth that are bet. Large bets find a large gap soon, and only small ones find a small gap.
BETS = np.array([0.1, 0.2, 0.35, 0.55, 0.8])
# A trial ends as "no better" after this many episodes with an outcome.
MOST_EPISODES = 600
# Seconds for which a changed folder is read again: time stamps may be this coarse, and a new file is at first empty.
SETTLING_SECONDS = 3
BETTER, WORSE, NO_BETTER = "better", "worse", "no better"


class Outcome(NamedTuple):
    is_candidate: bool
    # None for an episode that is over and has no outcome, as after a refused step. It counts as a failure.
    success: bool | None
    # The probability with which the candidate was drawn for this episode.
    share: float


@dataclass(frozen=True)
class Standing:
    # None while the trial is undecided.
    verdict: str | None
    outcomes: Sequence[Outcome]

    def __str__(self) -> str:
        sides = [[bool(each.success) for each in self.outcomes if each.is_candidate == side] for side in (True, False)]
        ours, theirs = (f"{sum(side):,} of {len(side):,}" for side in sides)
        return f"it succeeded in {ours} episodes, and the live policy in {theirs}"


def standing(outcomes: Iterable[Outcome]) -> Standing:
    """Runs two one-sided sequential tests (e-values): for a higher success rate of the candidate, and for a lower.

    Each test bets on its hypothesis. If the policies are equally good, its wealth is a martingale, whatever else
    changes over time. By Ville's inequality, the wealth then reaches 1 / LEVEL with a probability of at most LEVEL.
    """
    wealth, seen, successes, labelled = np.ones((2, len(BETS))), list[Outcome](), 0, 0
    for outcome in outcomes:
        usual = (successes + 1) / (len(seen) + 2)
        gain = (outcome.is_candidate - outcome.share) * (bool(outcome.success) - usual)
        gain /= max(outcome.share, 1 - outcome.share) * max(usual, 1 - usual)
        wealth *= 1 + np.outer([gain, -gain], BETS)
        seen.append(outcome)
        successes, labelled = successes + bool(outcome.success), labelled + (outcome.success is not None)
        for verdict, amount in zip((BETTER, WORSE), wealth.mean(1), strict=True):
            if amount >= 1 / LEVEL:
                return Standing(verdict, seen)
        if labelled >= MOST_EPISODES:
            return Standing(NO_BETTER, seen)
    return Standing(None, seen)


class Trial:
    """Reads the recorded episodes that were assigned at random to one of two policies, named by their digests."""

    def __init__(self, recording: Path, live: str, candidate: str) -> None:
        self.recording, self.policies = recording, [live, candidate]
        # For each log, its size and its outcome file's time stamp when it was last read, and its outcome.
        self._read: dict[str, tuple[object, Outcome | None]] = {}
        # The logs of other trials, or of none.
        self._others = set[str]()
        self._standing, self._changed = Standing(None, []), -1.0

    def _outcome(self, name: str) -> Outcome | None:
        log = self.recording / name
        told = log.with_suffix(OUTCOME)
        stamp = log.stat().st_size, told.exists() and told.stat().st_mtime_ns
        if (name not in self._read or self._read[name][0] != stamp) and (header := header_of(log)):
            if header["trial"] != self.policies:
                self._others.add(name)
                return None
            success = recorded.unaided_success if (recorded := read_log(log)) else told_outcome(log)
            outcome = Outcome(header["policy"] == self.policies[1], success, header["share"])
            self._read[name] = stamp, outcome if success is not None or is_over(log) else None
        return self._read.get(name, (None, None))[1]

    def standing(self) -> Standing:
        """Returns the trial's standing. Each episode and outcome adds a file, so an unchanged folder is not read."""
        if (changed := self.recording.stat().st_mtime) != self._changed:
            is_settled = time.time() - changed > SETTLING_SECONDS
            names = {name for name in os.listdir(self.recording) if name.endswith(LOG) and name[0] != "."}  # noqa: PTH208
            self._standing = standing(filter(None, map(self._outcome, sorted(names - self._others))))
            self._changed = changed if is_settled else -1
        return self._standing
