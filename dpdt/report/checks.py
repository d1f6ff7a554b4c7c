"""The checks of policies that have no simulator, as a table, sentences and pictures."""

from collections.abc import Sequence
from statistics import fmean

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.report import plots
from dpdt.report.tables import Table

# A replay that passes through less of the recorded range than this has not made the motion.
MOVES_FROM = 0.5


def _error(rows: Sequence[Row], checks: Sequence[Row], adaptation: str) -> str:
    tasks, method = {check["task"] for check in checks}, checks[0]["method"]
    chosen = (
        row for row in rows if (row["method"], row["adaptation"]) == (method, adaptation) and row["task"] in tasks
    )
    return f"{mean.mean:.4g}" if (mean := estimate(chosen, "action_error")) else ""


def _motions(checks: Sequence[Row]) -> list[float]:
    return [share for check in checks for share in check["motion"]]


def checks_table(checks: Sequence[Row], rows: Sequence[Row]) -> Table:
    lines = []
    for (method, adaptation), group in grouped(checks, "method", "adaptation").items():
        trained, motions = [c["training_error"] for c in group if c["training_error"] is not None], _motions(group)
        lines.append([
            method, adaptation, str(len(grouped(group, "task"))), str(group[0]["chunk"]),
            *(_error(rows, group, name) for name in (adaptation, "hold_pose", "repeat_last")),
            f"{fmean(trained):.4g}" if trained else "", f"{fmean(c['energy_score'] for c in group):.4g}",
            f"{fmean(motions):.0%}, least {min(motions):.0%}" if motions else "",
        ])  # fmt: skip
    errors = ["held-out error", "holding the pose", "repeating the last action", "training error", "energy score"]
    return Table(["method", "adaptation", "tasks", "chunk", *errors, "motion in replay"], lines).without_empty_columns()


def replay_verdicts(checks: Sequence[Row]) -> list[str]:
    sentences = []
    for key, group in grouped(checks, "method", "adaptation").items():
        if motions := _motions(group):
            frozen = sum(share < MOVES_FROM for share in motions)
            outcome = f"freezes or falls short from {frozen} of" if frozen else "makes the motion from all"
            sentences.append(f"Through a simple lag, {' with '.join(key)} {outcome} {len(motions)} recorded starts.")
    return sentences


def check_pictures(checks: Sequence[Row]) -> list[bytes]:
    """Of each method's first."""
    pictures = []
    for first, *_ in grouped(checks, "method").values():
        titles = {
            "predicted": "predictions on a held-out episode",
            "replayed": "a replay through a lag, from its start",
        }
        for kind in (kind for kind in titles if kind in first["lines"]):
            lines = {name: first["lines"][name] for name in ("recorded", kind)}
            pictures.append(plots.joints(f"{first['method']}: {titles[kind]}", first["names"], lines))
    return pictures
