"""Grades one trained policy: by success, else by return, and with no simulator by its play in learned dynamics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from statistics import fmean
from typing import Any

from dpdt.evaluation.course import END
from dpdt.evaluation.learned_simulator import DEAD, WORKS, Trust
from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import Sample, Score, grouped, score, score_of
from dpdt.report.tables import counted, listed

# Thresholds on the success rate, or on the share of the way from a random policy's return to the data's.
POOR_BELOW, GOOD_FROM = 0.5, 0.9
# Success is not good while its interval's lower end is below this. 10 successes of 10 clear it.
GOOD_AT_WORST = 0.7
# Returns are compared only where episodes last this share of the longest, on average.
EQUAL_LENGTH = 0.95
# The held-out episodes that learned dynamics must be checked on before they can vouch for a policy.
LEAST_HELD_BACK = 3


class Grade(StrEnum):
    """Lists the grades, best first. Return alone can only say how a policy compares with its data."""

    GOOD = "good"
    ABOVE_DATA = "better than its data"
    NEAR_DATA = "about level with its data"
    TRIAL = "worth a careful trial"
    UNRELIABLE = "unreliable"
    BELOW_DATA = "worse than its data"
    UNPROVEN = "not shown to work"
    UNKNOWN = "cannot tell"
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
    """Holds one trained policy's results on the tasks of one split."""

    rows: Sequence[Row]
    # The `tasks` of reference.json.
    tasks: Mapping[str, Mapping[str, Any]]

    @cached_property
    def by_task(self) -> dict[str, list[Row]]:
        return {task: rows for (task,), rows in grouped(self.rows, "task").items()}

    def samples(self, whose: str, measure: str) -> list[Sample]:
        """Returns each task's sample of the data or of the random policy, or an empty list if a task lacks one."""
        found = [self.tasks[task]["samples"][whose].get(measure) for task in self.by_task]
        return found if all(found) else []

    def beside(self, whose: str, measure: str) -> Score | None:
        return score_of(samples, measure) if (samples := self.samples(whose, measure)) else None

    @cached_property
    def lengths(self) -> dict[str, float]:
        """Returns the mean episode length of the policy, the data and the random policy."""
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
        """Returns the share of episodes that the guard ended, and a sentence about them if there are any."""
        count = sum(bool(row.get("stopped")) for row in self.rows)
        sentence = f"The guard stopped {count} of {counted(len(self.rows), 'episode')}."
        return count / len(self.rows), [sentence] * bool(count)


def _where_it_stops(stops: Mapping[str, Mapping[str, Any] | None]) -> list[str]:
    """Returns sentences on the task with the most failures: the stage where they end, and what to record next."""
    known = {task: each for task, each in stops.items() if each}
    if not known:
        return []
    task, found = max(known.items(), key=lambda item: item[1]["failures"])
    opening = f"On {task}, its" if len(stops) > 1 else "Its"
    if found["reached"] > END:
        return [f"{opening} failures follow the recordings to their end, but miss. Record more, from varied starts."]
    way = f"{found['reached']:.0%} of the way, near step {found['step']} of the recordings"
    stage = f"{way}, where those go on to change {listed(found['changing'])}"
    if found["strays"]:
        advice = "Record episodes that go a little wrong at that stage, and recover."
        return [f"{opening} failures leave the recorded states {stage}.", advice]
    advice = "Record more episodes that pass that stage without hesitating, with whatever cues it in the state."
    return [f"{opening} failures stall {stage}.", advice]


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
    if grade != Grade.GOOD:
        faults += _where_it_stops({task: rows[0].get("stops") for task, rows in policy.by_task.items()})
    return Finding(grade, reason, policy.figures("success"), faults)


def _against_data(policy: Shipped, ours: Score, data: Score, random: Score) -> tuple[Grade, str]:
    """Grades a policy against its data. Its return must be clearly above a random policy's."""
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


def _distrust(trust: Trust) -> str:
    if not trust.episodes:
        return "learned dynamics need at least two good episodes of a task that has stages, and no goals"
    whose, share = ("recorded", trust.replayed) if trust.replayed < WORKS else ("random", trust.random)
    return f"the learned dynamics cannot be trusted, since {whose} actions finish {share:.0%} of their episodes there"


def estimated_cost(controller: Mapping[str, Any]) -> str:
    if "estimate" not in controller:
        return "unknown"
    return "stopped by the guard" if controller["estimate"] is None else f"{controller['estimate']:.3g}"


def by_replay(controllers: Sequence[Mapping[str, Any]]) -> Finding:
    """Grades a policy by its estimated cost where each controller was in charge. The cloned one comes first."""
    replayed = [each for each in controllers if "estimate" in each]
    figures = " ".join(
        f"Where {each['controller']} cost {each['logged']:.3g} a step, the policy's estimate is {estimated_cost(each)}."
        for each in controllers
    )
    if not replayed:
        return Finding(Grade.UNKNOWN, "the log is too short, or has too many dimensions, to be replayed", figures)
    if any(each["estimate"] is None for each in replayed):
        return Finding(Grade.UNPROVEN, "the guard stops it in a replay of the log", figures)
    if any(each["estimate"] - each["logged"] > (1 - GOOD_FROM) * abs(each["logged"]) for each in replayed):
        return Finding(Grade.BELOW_DATA, "it costs more than a logged controller in a replay of the log", figures)
    return Finding(Grade.TRIAL, "it keeps up with every logged controller in a replay of the log", figures)


def without_simulator(policy: Shipped, cell: Mapping[str, Any]) -> Finding:
    """Grades a policy by its play in learned dynamics. `cell` is the evaluation's output for its method and seed."""
    adaptation, data = policy.rows[0]["adaptation"], policy.beside("data", "success")
    checks = [
        check for check in cell["checks"] if check["adaptation"] == adaptation and check["task"] in policy.by_task
    ]
    trust, played = Trust(**checks[0]["trust"]), {c["task"]: c["finished"] for c in checks if c["finished"]}
    outcomes, faults = f"The data's success is {data.text('success')}." if data else "", []
    # Play and regulation have no outcomes, and no dynamics are learned from them.
    if not data and trust.episodes:
        faults.append("No outcome was read, so any failures were cloned too; success_key names a field that has them.")
    if not played:
        advice = "Give it a simulator, or record more episodes; until then, try it only where a failure does no harm."
        return Finding(Grade.UNKNOWN, _distrust(trust), outcomes, [advice, *faults])
    finished = [each for task in played.values() for each in task]
    share, stuck = fmean(finished), sum(check["stuck"] for check in checks) / len(finished)
    dead = [c["task"] for c in checks if c["finished"] and c["stuck"] >= (1 - DEAD) * len(c["finished"])]
    if stuck >= 1 - DEAD:
        grade, reason = Grade.DO_NOT_RUN, "it does not get through its task in dynamics that are learned from the data"
    elif share < WORKS or dead:
        grade, reason = Grade.UNPROVEN, "it often fails in dynamics that are learned from the data"
    elif trust.episodes < LEAST_HELD_BACK:
        grade, reason = Grade.UNKNOWN, "it is not stuck, but there are too few episodes to check learned dynamics on"
    elif cell["training"].get("outcomes_unknown"):
        grade, reason = Grade.UNKNOWN, "it does as the recordings do, but nothing says which of those succeeded"
    else:
        grade, reason = Grade.TRIAL, "it gets to where the recordings end, in dynamics that are learned from the data"
    if 0 < len(dead) < len(played):
        faults.append(f"It never gets through {listed(dead)}.")
    if unplayed := [task for task in policy.by_task if task not in played]:
        faults.append(f"Nothing is known of it on {listed(unplayed)}.")
    if share < WORKS or dead:
        faults = _where_it_stops({check["task"]: check["stops"] for check in checks}) + faults
    figures = (
        f"It finishes {sum(finished)} of {counted(len(finished), 'episode')} there; recorded actions finish "
        f"{trust.replayed:.0%} of the time, and random ones {trust.random:.0%}."
    )
    return Finding(grade, reason, f"{figures} {outcomes}".strip(), faults)
