"""The results page's tables of adaptation, from the rows of tools/transfer.py."""

from collections.abc import Sequence

from dpdt.envs.meta_world import meta_world_suite
from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.report import plots
from dpdt.report.tables import Table

# By an adaptation and its episodes of evidence, what it sees of the new task.
SEES = {
    ("none", 0): "nothing",
    ("online", 0): "its own steps, in the scored episode",
    ("explore", 1): "returns of 1 own rollout",
    ("imitate", 1): "states of 1 episode",
    ("finetune", 1): "1 demonstration",
    ("follow", 1): "1 demonstration",
    ("finetune", 5): "5 demonstrations",
    ("follow", 5): "5 demonstrations",
}
ZERO_SHOT = {
    "soft_prompt": "soft_prompt",
    "paper": "dpdt",
    "paper_shared": "dpdt, with student.shared_share 0.5",
}
# The tasks of a suite of dynamics that lie between its training tasks.
BETWEEN = ("20", "21", "22")


def part(rows: Sequence[Row], name: str, count: int = 0) -> list[Row]:
    own = (row for row in rows if row["variant"] != "history")
    return [row for row in own if (row["adaptation"], int(row["budget"] or 0)) == (name, count)]


def _mean(rows: Sequence[Row]) -> float:
    return (estimate(rows, "success") or estimate(rows)).mean


def cell(rows: Sequence[Row]) -> str:
    if found := estimate(rows, "success"):
        return f"{found.percent()} (n={found.seeds})"
    return f"{found.text()} (n={found.seeds})" if (found := estimate(rows)) else ""


def columns(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Returns the rows of each group of unseen tasks, by its title."""
    of, five = grouped(rows, "suite"), meta_world_suite("ml45").unseen
    found = {"drones": of["drones",]}
    for suite in ("arm_payload", "cheetah_mass"):
        for title in ("between", "beyond"):
            found[f"{suite}, {title}"] = [r for r in of[suite,] if r["task"].endswith(BETWEEN) == (title == "between")]
    return found | {
        "ten stand-ins, goals shown": [row for row in of["goals_shown",] if row["task"] not in five],
        "ML45's five, goals shown": [row for row in of["goals_shown",] if row["task"] in five],
        "ML45's five, goals hidden": of["ml45",],
    }


def _lines(groups: Sequence[Sequence[Row]]) -> list[list[str]]:
    lines = [[name, saw, *(cell(part(own, name, n)) for own in groups)] for (name, n), saw in SEES.items()]
    return [line for line in lines if any(line[2:])]


def _gap_closed(rows: Sequence[Row]) -> str:
    if not part(rows, "expert"):
        return ""
    none, online, expert = (_mean(part(rows, name)) for name in ("none", "online", "expert"))
    return f"{(online - none) / (expert - none):.0%}"


def summary(rows: Sequence[Row]) -> str:
    groups = columns(rows)
    titles = "drones", "arm_payload, beyond", "ML45's five, goals shown", "ML45's five, goals hidden"
    lines = [line for line in _lines([groups[title] for title in titles]) if line[0] not in ("explore", "imitate")]
    return Table(["adaptation", "sees", *titles], lines).markdown()


def families(rows: Sequence[Row]) -> str:
    groups = {title: own for title, own in columns(rows).items() if "goals" not in title}
    histories = [cell([row for row in own if row["variant"] == "history"]) for own in groups.values()]
    lines = [
        *_lines(list(groups.values())),
        ["a policy with a history", "its own steps, in the scored episode", *histories],
        ["the task's expert", "the true physics", *(cell(part(own, "expert")) for own in groups.values())],
        ["the gap from none to the expert that online closes", "", *map(_gap_closed, groups.values())],
    ]
    return Table(["adaptation", "sees", *groups], lines).markdown()


def skills(rows: Sequence[Row]) -> str:
    groups = {title: own for title, own in columns(rows).items() if "goals" in title}
    return Table(["adaptation", "sees", *groups], _lines(list(groups.values()))).markdown()


def zero_shot(rows: Sequence[Row]) -> str:
    cells, suites = grouped(rows, "variant", "adaptation", "suite"), ("mt10", "mt50")
    keys = [(name, suite) for name in ("none", "own_prompt") for suite in suites]
    lines = [[title, *(cell(cells.get((variant, *key), [])) for key in keys)] for variant, title in ZERO_SHOT.items()]
    return Table(["method", *(f"{suite}, {name}" for name, suite in keys)], lines).without_empty_columns().markdown()


def plot(rows: Sequence[Row]) -> bytes:
    """Draws the success on unseen tasks of the ways that need at most one demonstration."""
    of = grouped(rows, "suite")
    groups = {
        "drones": of["drones",],
        "arm with\na payload": of["arm_payload",],
        "ML45's five\nnew skills": columns(rows)["ML45's five, goals shown"],
    }
    ways = {
        ("finetune", 1): "fine-tuned on one demonstration",
        ("follow", 1): "dpdt, from one demonstration",
        ("online", 0): "dpdt online, with no demonstration",
    }
    axes = plots.new_axes("Tasks that it never trained on", "", "success (%)", 2.4)
    for place, (key, label) in enumerate(ways.items()):
        bars = {
            n + 0.27 * (place - 1): 100 * _mean(own)
            for n, each in enumerate(groups.values())
            if (own := part(each, *key))
        }
        axes.bar(list(bars), list(bars.values()), 0.25, label=label, color=("silver", "#3b6ea5", "#2a9d6f")[place])
    axes.set_xticks(range(len(groups)), list(groups))
    axes.grid(False, axis="x")
    return plots.png(axes)


TABLES = summary, families, skills, zero_shot
