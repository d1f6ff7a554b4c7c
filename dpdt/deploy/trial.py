"""A candidate against the live policy, by the robot's own outcomes. The test may be looked at after every episode."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dpdt.data.recording import OUTCOME, header_of, logs_in, read_log

# The chance, however long it runs, that a candidate which is no better is called better; and likewise worse.
LEVEL = 0.05
# Shares of the wealth that are staked. Large ones find a large gap soon, and small ones a small gap at all.
BETS = np.array([0.1, 0.2, 0.35, 0.55, 0.8])
MOST_EPISODES = 600
BETTER, WORSE, NO_BETTER = "better", "worse", "no better"


class Outcome(NamedTuple):
    is_candidate: bool
    success: bool
    # The chance that the candidate had of being drawn.
    share: float


@dataclass(frozen=True)
class Standing:
    # None while it is open.
    verdict: str | None
    outcomes: Sequence[Outcome]

    def __str__(self) -> str:
        sides = [[each.success for each in self.outcomes if each.is_candidate == side] for side in (True, False)]
        ours, theirs = (f"{sum(side):,} of {len(side):,}" for side in sides)
        return f"it succeeded in {ours} episodes, and the live policy in {theirs}"


def standing(outcomes: Iterable[Outcome]) -> Standing:
    """Bets that success goes with drawing the candidate. If it does not, the wealth is a martingale, whatever else
    changes over time; and by Ville's inequality that reaches 1 / LEVEL with a chance of at most LEVEL.
    """
    wealth, seen, successes = np.ones((2, len(BETS))), list[Outcome](), 0
    for outcome in outcomes:
        usual = (successes + 1) / (len(seen) + 2)
        gain = (outcome.is_candidate - outcome.share) * (outcome.success - usual)
        gain /= max(outcome.share, 1 - outcome.share) * max(usual, 1 - usual)
        wealth *= 1 + np.outer([gain, -gain], BETS)
        seen.append(outcome)
        successes += outcome.success
        for verdict, amount in zip((BETTER, WORSE), wealth.mean(1), strict=True):
            if amount >= 1 / LEVEL:
                return Standing(verdict, seen)
        if len(seen) >= MOST_EPISODES:
            return Standing(NO_BETTER, seen)
    return Standing(None, seen)


class Trial:
    """The recorded episodes for which one of two policies, named by their digests, was drawn."""

    def __init__(self, recording: Path, live: str, candidate: str) -> None:
        self.recording, self.policies = recording, [live, candidate]
        # By log, what it was like when it was last read, and its outcome.
        self._read: dict[Path, tuple[object, Outcome | None]] = {}
        self._others = set[Path]()

    def _outcome(self, log: Path) -> Outcome | None:
        if log not in self._read and (header := header_of(log)) and header["trial"] != self.policies:
            self._others.add(log)
            return None
        told = log.with_suffix(OUTCOME)
        stamp = log.stat().st_size, told.exists() and told.stat().st_mtime_ns
        if log not in self._read or self._read[log][0] != stamp:
            recorded, outcome = read_log(log), None
            if recorded and recorded.header["trial"] == self.policies and recorded.unaided_success is not None:
                is_candidate = recorded.header["policy"] == self.policies[1]
                outcome = Outcome(is_candidate, recorded.unaided_success, recorded.header["share"])
            self._read[log] = stamp, outcome
        return self._read[log][1]

    def standing(self) -> Standing:
        logs = (log for log in logs_in(self.recording) if log not in self._others)
        return standing(filter(None, map(self._outcome, logs)))
