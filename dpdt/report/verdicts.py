"""Gives one verdict on the policy that a run would ship, in plain words.

Its first line holds the judgement. The rest give the figures, and whatever else speaks against the policy.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dpdt.evaluation.rows import OFFICIAL_ML, OFFICIAL_MT, SHOWN_MEASURES, Row, sign_of
from dpdt.evaluation.statistics import estimate, grouped, paired_difference, score
from dpdt.report.grading import Grade, Shipped, by_replay, by_return, by_success, without_simulator
from dpdt.report.policies import BASELINES, OWN_PROMPT, policy_name
from dpdt.report.tables import counted, listed

NOTHING_MEASURED = (
    "Verdict: cannot tell.",
    "Nothing could be measured: there is no simulator, and no task has enough episodes to hold one out.",
)
NOTES = {
    "success": "Ranges are 95% Wilson intervals over episodes.",
    "return": "Ranges are 95% t-intervals over episodes. The simulator reports no success, and return alone does not "
    "show that a task gets done.",
    "action_error": "There is no simulator. Learned dynamics are optimistic: they can show that a policy is stuck, "
    "and cannot promise that it succeeds.",
}


def leading_measure(rows: Sequence[Row]) -> str:
    return next((name for name in SHOWN_MEASURES if any(row.get(name) is not None for row in rows)), "return")


def _half(rows: list[Row], parity: int) -> list[Row]:
    """Returns the even or odd episodes, or all if a task would have none. Even ones choose a policy; odd score it."""
    half = [row for row in rows if (row.get("episode") or 0) % 2 == parity]
    return half if len(grouped(half, "task")) == len(grouped(rows, "task")) else rows


def candidates(rows: Sequence[Row], split: str) -> list[list[Row]]:
    """Returns the rows of each policy that could be shipped for a split, ranked by their even episodes, best first."""
    groups: list[list[Row]] = []
    policies = [row for row in rows if row["split"] == split and row["adaptation"] not in BASELINES]
    for of_method in grouped(policies, "method").values():
        own = [row for row in of_method if row["adaptation"] == OWN_PROMPT]
        played = [row for row in of_method if row["adaptation"] not in (OFFICIAL_ML, OFFICIAL_MT)]
        official = [row for row in of_method if row["adaptation"] == OFFICIAL_MT]
        groups += grouped(own or official or played or of_method, "adaptation").values()

    def rank(group: list[Row]) -> list[float]:
        return [sign_of(name) * mean.mean for name in SHOWN_MEASURES if (mean := estimate(_half(group, 0), name))]

    return sorted(groups, key=rank, reverse=True)


def _is_ahead(rows: Sequence[Row], rival: Sequence[Row], measure: str) -> bool:
    """Returns whether `rows` clearly beat `rival` over episodes, and over seeds too where there are several."""
    ours, theirs, lead = score(rows, measure), score(rival, measure), paired_difference(rows, rival, measure)
    holds_over_seeds = lead is None or sign_of(measure) * lead.mean > (lead.margin or 0)
    return bool(ours and theirs and ours.beats(theirs, measure)) and holds_over_seeds


def _name(rows: Sequence[Row], *, with_method: bool) -> str:
    adaptation = policy_name(rows[0]["adaptation"])
    return f"{rows[0]['method']} ({adaptation})" if with_method else adaptation


def _context(
    policy: Shipped, chosen: list[Row], rivals: list[list[Row]], scratch: list[Row], measure: str
) -> Iterator[str]:
    """Yields sentences that compare the policy with the run's other seeds and policies."""
    seeds = grouped(chosen, "seed")
    if worse := [str(seed) for (seed,), rows in seeds.items() if _is_ahead(policy.rows, rows, measure)]:
        yield f"It depends on the seed: {listed(worse)} did clearly worse."
    unranked = measure == "return" and any(
        Shipped(rows, policy.tasks).ends_early("policy") for rows in (chosen, *rivals)
    )
    with_method = any(rows[0]["method"] != chosen[0]["method"] for rows in rivals)
    if tied := [rows for rows in rivals if unranked or not _is_ahead(chosen, rows, measure)]:
        yield f"It is not clearly ahead of: {listed([_name(rows, with_method=with_method) for rows in tied])}."
    if (theirs := score(scratch, measure)) and (ours := score(chosen, measure)) and not unranked:
        how = "clearly better" if _is_ahead(scratch, chosen, measure) else "at least as well"
        if sign_of(measure) * (theirs.mean - ours.mean) >= 0:
            yield f"A policy that is trained from scratch on a task's own episodes does {how}: {theirs.text(measure)}."


def _setting(row: Row, tasks: int, evidence: str) -> str:
    where = f"On {counted(tasks, 'training task' if row['split'] == 'seen' else 'new task')}"
    if row["adaptation"] == OWN_PROMPT:
        return where
    if row["adaptation"] in (OFFICIAL_ML, OFFICIAL_MT):
        return f"{where}, by Meta-World's own protocol"
    how = "not adapted" if row["adaptation"] == "none" else f"adapted by {row['adaptation']} from {evidence}"
    return f"{where}, {how}"


def verdict_lines(
    rows: Sequence[Row],
    tasks: Mapping[str, Mapping[str, Any]],
    cells: Mapping[tuple[str, int], Mapping[str, Any]],
    evidence: Mapping[tuple[str, str], str],
) -> list[str]:
    """Judges the leading method's first seed; new tasks decide the lead. `evidence` is what each adaptation saw."""
    ranked = {split: groups for split in ("unseen", "seen") if (groups := candidates(rows, split))}
    if not ranked:
        return list(NOTHING_MEASURED)
    method = next(iter(ranked.values()))[0][0]["method"]
    seed = next(seed for name, seed in cells if name == method)
    parts, measures, is_halved = [], set(), False
    for split, groups in reversed(ranked.items()):
        if (chosen := next((group for group in groups if group[0]["method"] == method), None)) is None:
            continue
        shipped = [row for row in chosen if row["seed"] == seed]
        measures.add(measure := leading_measure(shipped))
        policy = Shipped(_half(shipped, 1) if len(groups) > 1 and measure != "action_error" else shipped, tasks)
        is_halved |= len(policy.rows) < len(shipped)
        if measure == "action_error":
            cell = cells[method, seed]
            found = by_replay(cell["controllers"]) if cell["controllers"] else without_simulator(policy, cell)
        else:
            found = by_success(policy) if measure == "success" else by_return(policy)
        setting = _setting(chosen[0], len(policy.by_task), evidence[method, chosen[0]["adaptation"]])
        rivals = [group for group in groups if group is not chosen]
        scratch = [row for row in rows if (row["split"], row["adaptation"]) == (split, "scratch")]
        context = _context(policy, chosen, rivals, scratch, measure)
        text = " ".join(filter(None, [f"{setting}, {found.reason}.", found.figures, *context, *found.faults]))
        parts.append((found.grade, "training tasks" if split == "seen" else "new tasks", text))
    # The worse comes last, so that nothing reassures after it.
    order = list(Grade).index
    parts.sort(key=lambda part: order(part[0]))
    headline: str = parts[0][0]
    if headline != parts[-1][0]:
        turns = order(parts[0][0]) < order(Grade.UNRELIABLE) <= order(parts[-1][0])
        headline = (", but " if turns else ", and ").join(f"{grade} on {where}" for grade, where, _ in parts)
    notes = [f"The verdict is on the checkpoint {method}-{seed}, which would be shipped."] if len(cells) > 1 else []
    notes += ["Half of the episodes chose the best policy, and the other half score it."] * is_halved
    notes += [NOTES[measure] for measure in SHOWN_MEASURES if measure in measures]
    return [f"Verdict: {headline}.", *(text for _, _, text in parts), " ".join(notes)]
