"""Grades one trained policy: by success, else by return, and with no simulator by its held-out error."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from statistics import fmean
from typing import Any

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import Sample, Score, grouped, score, score_of
from dpdt.report.tables import counted, listed

# Of episodes that succeed, or of the way from a random policy's return to the data's.
POOR_BELOW, GOOD_FROM = 0.5, 0.9
# Success is not good while its interval reaches under this, which 10 of 10 episodes clear.
GOOD_AT_WORST = 0.7
# Returns are compared only where episodes last this share of the longest, on average.
EQUAL_LENGTH = 0.95
LEAST_HELD_OUT = 3
# The most of each one's error that a policy may have. At 0.7 of a constant's, it explains half the actions' variance.
MOST_ERROR = {"a constant action": 0.7, "holding the pose": 0.9, "repeating the last action": 0.9}
# A replay has frozen if it passes through less of the recorded range than this.
MOVES_FROM = 0.5
# Of the starts. One alone may only have taken another way than the recording.
MOST_FROZEN = 0.25


class Grade(StrEnum):
    """The best first. Return alone can say no more than how a policy stands to its data."""

    GOOD = "good"
    ABOVE_DATA = "better than its data"
    NEAR_DATA = "about level with its data"
    TRIAL = "worth a careful trial"
    UNRELIABLE = "unreliable"
    BELOW_DATA = "worse than its data"
    UNPROVEN = "not shown to work"
    POOR = "poor"
    DO_NOT_RUN = "do not run this"


@dataclass(frozen=True)
class Finding:
    grade: Grade
    reason: str
    figures: str
    faults: Sequence[str] = ()


@dataclass(frozen=True)
class Shipped:
    """One trained policy on the tasks of one split."""

    rows: Sequence[Row]
    # Of reference.json.
    tasks: Mapping[str, Mapping[str, Any]]

    @cached_property
    def by_task(self) -> dict[str, list[Row]]:
        return {task: rows for (task,), rows in grouped(self.rows, "task").items()}

    def samples(self, whose: str, measure: str) -> list[Sample]:
        """The data's or the random policy's, if every task has one."""
        found = [self.tasks[task]["samples"][whose].get(measure) for task in self.by_task]
        return found if all(found) else []

    def beside(self, whose: str, measure: str) -> Score | None:
        return score_of(samples, measure) if (samples := self.samples(whose, measure)) else None

    @cached_property
    def lengths(self) -> dict[str, float]:
        """The mean steps of an episode, by whose it is."""
        steps = {"policy": score(self.rows, "steps"), **{w: self.beside(w, "steps") for w in ("data", "random")}}
        return {whose: each.mean for whose, each in steps.items() if each}

    def ends_early(self, whose: str) -> bool:
        longest = [sample["best"] for each in ("data", "random") for sample in self.samples(each, "steps")]
        longest += [row.get("steps", 0) for row in self.rows]
        return whose in self.lengths and self.lengths[whose] < EQUAL_LENGTH * max(longest)

    def figures(self, measure: str) -> str:
        ours = score(self.rows, measure)
        assert ours is not None
        # Meta-World's own protocols give a rate for each task.
        unit = "task" if self.rows[0].get("return") is None else "episode"
        parts = [f"{measure.capitalize()} is {ours.text(measure)} over {counted(ours.episodes, unit)}"]
        for whose, name in (("data", "the data's"), ("random", "a random policy's")):
            parts.append(f"{name} is {theirs.text(measure) if (theirs := self.beside(whose, measure)) else 'unknown'}")
        return "; ".join(parts) + "."

    def stopped(self) -> tuple[float, list[str]]:
        """The share of episodes that the guard ended, and a sentence on any."""
        count = sum(bool(row.get("stopped")) for row in self.rows)
        sentence = f"The guard stopped {count} of {counted(len(self.rows), 'episode')}."
        return count / len(self.rows), [sentence] * bool(count)


def _against_random(ours: Score, random: Score, measure: str) -> tuple[Grade, str] | None:
    if ours.mean <= random.mean:
        return Grade.DO_NOT_RUN, "it is no better than random actions"
    if not ours.beats(random, measure):
        return Grade.UNPROVEN, "these episodes cannot tell it from random actions"
    return None


def by_success(policy: Shipped) -> Finding:
    ours, data, random = score(policy.rows, "success"), *(policy.beside(w, "success") for w in ("data", "random"))
    assert ours is not None and random is not None
    failing = [task for task, rows in policy.by_task.items() if fmean(row["success"] for row in rows) < POOR_BELOW]
    stopped, faults = policy.stopped()
    chance = _against_random(ours, random, "success")
    if not ours.mean:
        grade, reason = Grade.DO_NOT_RUN, "it never succeeds"
    elif chance and (chance[0] == Grade.DO_NOT_RUN or ours.mean >= POOR_BELOW):
        grade, reason = chance
    elif ours.mean < POOR_BELOW:
        grade, reason = Grade.POOR, "it fails more often than it succeeds" + (f", and {chance[1]}" if chance else "")
    elif ours.mean < GOOD_FROM:
        grade, reason = Grade.UNRELIABLE, f"it fails {1 - ours.mean:.0%} of the time"
    elif failing or stopped > 1 - GOOD_FROM:
        grade, reason = Grade.UNRELIABLE, "it fails on some of them" if failing else "the guard often stops it"
    elif ours.low < GOOD_AT_WORST:
        grade, reason = Grade.UNPROVEN, "too few episodes were played to rely on it"
    else:
        grade, reason = Grade.GOOD, "it succeeds in the simulator"
        if data and ours.beats(data, "success"):
            reason += ", and more often than its data"
    if data and data.beats(ours, "success"):
        faults.append("It succeeds less often than its data.")
    elif data and grade in (Grade.POOR, Grade.DO_NOT_RUN) and data.mean < POOR_BELOW:
        faults.append("Its data is poor too, so it needs more episodes that succeed.")
    if 0 < len(failing) < len(policy.by_task):
        faults.append(f"It mostly fails on {counted(len(failing), 'task')}: {listed(failing)}.")
    return Finding(grade, reason, policy.figures("success"), faults)


def _against_data(policy: Shipped, ours: Score, data: Score, random: Score) -> tuple[Grade, str]:
    """Of a policy whose return is clearly above a random one's."""
    best = fmean(sample["best"] for sample in policy.samples("data", "return"))

    def way_to(level: float) -> float:
        return (ours.mean - random.mean) / (level - random.mean) if level > ours.mean else 1

    def only(level: float, name: str) -> str:
        return f"its return gets only {way_to(level):.0%} of the way from random actions to {name}"

    if way_to(data.mean) < POOR_BELOW:
        return Grade.POOR, only(data.mean, "its data")
    if way_to(best) < POOR_BELOW:
        return Grade.POOR, only(best, "the best recorded episodes") + ", and most of its data is poor too"
    if not data.beats(random, "return"):
        return Grade.UNPROVEN, "its data is not clearly better than random actions, so it is no measure of good play"
    if ours.beats(data, "return"):
        return Grade.ABOVE_DATA, "its return is higher than its data's"
    if (success := policy.beside("data", "success")) and success.mean < POOR_BELOW:
        return Grade.POOR, f"it is not clearly better than its data, of which only {success.mean:.0%} succeeded"
    if way_to(data.mean) < GOOD_FROM:
        return Grade.BELOW_DATA if data.beats(ours, "return") else Grade.UNPROVEN, only(data.mean, "its data")
    if data.beats(ours, "return"):
        return Grade.NEAR_DATA, "its return is a little below its data's"
    return Grade.NEAR_DATA, "its return is not clearly above or below its data's"


def by_return(policy: Shipped) -> Finding:
    ours, data, random = score(policy.rows, "return"), *(policy.beside(w, "return") for w in ("data", "random"))
    assert ours is not None and random is not None
    stopped, faults = policy.stopped()
    is_like_data = data is not None and not policy.ends_early("data")
    chance = _against_random(ours, random, "return")
    if stopped > 1 - GOOD_FROM:
        grade, reason = Grade.POOR, "the guard often stops it"
    # With a cost a step an early crash has the best return, and with a reward a step an early success has the worst.
    elif policy.ends_early("policy") or (policy.ends_early("random") and (chance or not is_like_data)):
        grade, reason = Grade.UNPROVEN, "episodes end at different times, so a higher return need not be better"
        names = {"policy": "the policy", "data": "the data", "random": "random actions"}
        steps = ", ".join(f"{length:.0f} for {names[whose]}" for whose, length in policy.lengths.items())
        faults.append(
            f"An episode's mean steps are {steps}. To judge it, have the simulator put `success` in its info."
        )
    elif chance:
        grade, reason = chance
    elif data and is_like_data:
        grade, reason = _against_data(policy, ours, data, random)
    else:
        lack = "the data's episodes are shorter" if data else "the data has no return for these tasks"
        grade, reason = Grade.UNPROVEN, f"there is only a random policy to compare it with, since {lack}"
    return Finding(grade, reason, policy.figures("return"), faults)


def _errors_beside(policy: Shipped, of_run: Sequence[Row]) -> tuple[list[Row], dict[str, list[float]]]:
    """Its rows on the held-out episodes that are not known failures, and each yardstick's errors on the same."""
    held = {(task, e["episode"]): e for task in policy.by_task for e in policy.tasks[task]["held_out_episodes"]}
    rows = [row for row in policy.rows if held[row["task"], row["episode"]]["success"] is not False]
    errors = {"a constant action": [held[row["task"], row["episode"]]["constant_error"] for row in rows]}
    for adaptation, name in (("hold_pose", "holding the pose"), ("repeat_last", "repeating the last action")):
        if known := {(r["task"], r["episode"]): r["action_error"] for r in of_run if r["adaptation"] == adaptation}:
            errors[name] = [known[row["task"], row["episode"]] for row in rows]
    return rows, errors


def _mean_error(rows: Sequence[Row], errors: Sequence[float]) -> Score:
    found = score([row | {"action_error": error} for row, error in zip(rows, errors, strict=True)], "action_error")
    assert found is not None
    return found


def _unbeaten(rows: Sequence[Row], errors: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """A sentence for each yardstick whose error the policy's is not well, and surely, below."""
    own = [row["action_error"] for row in rows]
    for name, theirs in errors.items():
        mean, level = _mean_error(rows, own).mean, _mean_error(rows, theirs).mean
        is_sure = _mean_error(rows, [ours - other for ours, other in zip(own, theirs, strict=True)]).high < 0
        if mean >= MOST_ERROR[name] * level or (not is_sure and len(rows) >= LEAST_HELD_OUT):
            yield f"it predicts the recorded actions {'no' if mean >= level else 'little'} better than {name}"


def _cautions(policy: Shipped, rows: Sequence[Row], constant: Sequence[float]) -> Iterator[str]:
    """Of the tasks that a mean over the others would hide."""
    gains = grouped((row | {"gain": c - row["action_error"]} for row, c in zip(rows, constant, strict=True)), "task")
    unlearned = [task for (task,), each in gains.items() if fmean(row["gain"] for row in each) <= 0]
    if 0 < len(unlearned) < len(gains):
        yield f"do not run it on {listed(unlearned)}, where a constant action predicts as well"
    tasks = [task for task, known in policy.tasks.items() if known["split"] == rows[0]["split"]]
    if unmeasured := [task for task in tasks if (task,) not in gains]:
        yield f"nothing is known of it on {listed(unmeasured)}, with no held-out episode to go by"


def without_simulator(policy: Shipped, of_run: Sequence[Row], cell: Mapping[str, Any]) -> Finding:
    """`of_run` are all rows of the policy's method and seed, and `cell` is what their evaluation wrote."""
    rows, errors = _errors_beside(policy, of_run)
    data = policy.beside("data", "success")
    outcomes = f"The data's success is {data.text('success')}." if data else ""
    if not rows:
        reason = "every held-out episode is a failure, so nothing shows that it learned"
        return Finding(Grade.DO_NOT_RUN, reason, outcomes)
    against = listed([f"{_mean_error(rows, each).mean:.3g} for {name}" for name, each in errors.items()])
    error = _mean_error(rows, [row["action_error"] for row in rows]).mean
    figures = f"Its action error is {error:.3g} over {counted(len(rows), 'held-out episode')}, against {against}."
    checks = [c for c in cell["checks"] if c["adaptation"] == rows[0]["adaptation"] and c["task"] in policy.by_task]
    # On smooth data nothing beats a repeat, which does no task. It is a test only of a policy that could be doing it.
    if not any(check["sees_actions"] for check in checks):
        errors.pop("repeating the last action", None)
    reasons, cautions = list(_unbeaten(rows, errors)), list(_cautions(policy, rows, errors["a constant action"]))
    motions = [share for check in checks for share in check["motion"]]
    if frozen := sum(share < MOVES_FROM for share in motions):
        freezes = f"in a replay it freezes or stops short from {frozen} of {counted(len(motions), 'recorded start')}"
        (reasons if frozen >= MOST_FROZEN * len(motions) else cautions).append(freezes)
    if len(rows) < LEAST_HELD_OUT:
        reasons.append(f"it takes {LEAST_HELD_OUT} held-out episodes to judge it, so record more")
    if cell["training"].get("outcomes_unknown"):
        reasons.append("nothing says which episodes succeeded, so it has cloned any failures too; label them")
    elif not data:
        cautions.append("no outcome was read, so any failures were cloned too; success_key names a field that has them")
    first, *others = reasons or ["it follows recorded episodes that it did not train on"]
    faults = [f"{fault[0].upper()}{fault[1:]}." for fault in (*others, *cautions)]
    return Finding(Grade.DO_NOT_RUN if reasons else Grade.TRIAL, first, f"{figures} {outcomes}".strip(), faults)
