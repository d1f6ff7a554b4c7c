"""A candidate against the live policy, by the robot's own outcomes. The test may be looked at after every episode."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dpdt.data.recording import LOG, OUTCOME, header_of, is_over, read_log, told_outcome

# The chance, however long it runs, that a candidate which is no better is called better; and likewise worse.
LEVEL = 0.05
# Shares of the wealth that are staked. Large ones find a large gap soon, and small ones a small gap at all.
BETS = np.array([0.1, 0.2, 0.35, 0.55, 0.8])
# With an outcome.
MOST_EPISODES = 600
# A folder's time stamp may be this coarse, and a file is made before it is filled.
SETTLING_SECONDS = 3
BETTER, WORSE, NO_BETTER = "better", "worse", "no better"


class Outcome(NamedTuple):
    is_candidate: bool
    # None for an episode that is over and has no outcome, as after a refused step. It counts as a failure.
    success: bool | None
    # The chance that the candidate had of being drawn.
    share: float


@dataclass(frozen=True)
class Standing:
    # None while it is open.
    verdict: str | None
    outcomes: Sequence[Outcome]

    def __str__(self) -> str:
        sides = [[bool(each.success) for each in self.outcomes if each.is_candidate == side] for side in (True, False)]
        ours, theirs = (f"{sum(side):,} of {len(side):,}" for side in sides)
        return f"it succeeded in {ours} episodes, and the live policy in {theirs}"


def standing(outcomes: Iterable[Outcome]) -> Standing:
    """Bets that success goes with drawing the candidate. If it does not, the wealth is a martingale, whatever else
    changes over time; and by Ville's inequality that reaches 1 / LEVEL with a chance of at most LEVEL.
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
    """The recorded episodes for which one of two policies, named by their digests, was drawn."""

    def __init__(self, recording: Path, live: str, candidate: str) -> None:
        self.recording, self.policies = recording, [live, candidate]
        # By log, what it was like when it was last read, and its outcome.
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
        """Every new episode and outcome makes a file, so a folder that has not changed is not read again."""
        if (changed := self.recording.stat().st_mtime) != self._changed:
            is_settled = time.time() - changed > SETTLING_SECONDS
            names = {name for name in os.listdir(self.recording) if name.endswith(LOG) and name[0] != "."}  # noqa: PTH208
            self._standing = standing(filter(None, map(self._outcome, sorted(names - self._others))))
            self._changed = changed if is_settled else -1
        return self._standing
