"""Which delivery is live. The link `live` is the truth, and moves in one step; the two tables follow it."""

from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from dpdt.config.yaml_file import read_yaml
from dpdt.deploy.card import LIVE, read_card
from dpdt.deploy.promotion_gate import Verdict, best_rows, judge, served_scores
from dpdt.errors import DpdtError, nearest_choice
from dpdt.evaluation.rows import MEASURES, Row, measure_of, read_rows, read_table, with_numbers, write_rows
from dpdt.evaluation.statistics import estimate
from dpdt.files import file_digest, json_digest
from dpdt.stages.layout import PARAMS
from flows.runs.template import with_defaults

HISTORY, DECISIONS, ROWS = "history.csv", "decisions.csv", "episodes.csv"
COLUMNS = {
    HISTORY: ("time", "folder", "experiment", "method", "split", "adaptation", *MEASURES, "digest"),
    DECISIONS: ("time", "folder", "decision", "reason"),
}


def delivery_digest(checkpoints: list[Path], rows: Path) -> str:
    files = [file for folder in checkpoints for file in sorted(folder.rglob("*")) if file.is_file()]
    # With letters in front, a spreadsheet cannot take it for a number.
    return "sha256:" + json_digest([file_digest(file) for file in (*files, rows)])[:16]


def digest_of(folder: Path) -> str:
    return delivery_digest(sorted(folder.glob("checkpoints/*")), folder / ROWS)


def _simulator(folder: Path) -> tuple[list, dict]:
    """What all tasks share, and each task's own arguments. Two returns compare only where both are the same."""
    params = with_defaults(read_yaml(folder / PARAMS))
    suite = params["suites"].get(params["suite"]) or {}
    return [params["suite"], params["max_steps"], suite.get("env_id")], suite.get("env_args") or {}


def contest(live: Path, candidate: Path) -> Verdict:
    (theirs, earlier), (ours, later) = _simulator(live), _simulator(candidate)
    if theirs != ours or any(earlier[task] != later[task] for task in earlier.keys() & later.keys()):
        return Verdict(False, "it was measured in another suite or simulator than the live policy")
    sides = [read_rows(folder / ROWS) for folder in (live, candidate)]
    if measure_of(sides[0]) != measure_of(sides[1]):
        return Verdict(False, "it was scored by another measure than the live policy")
    bests = [best_rows(rows)[0] for rows in sides]
    scores = [served_scores(rows, best["method"], best["adaptation"]) for rows, best in zip(sides, bests, strict=True)]
    return judge(scores[0], scores[1], measure_of(sides[0]))


class Deliveries:
    """Hold `lock` while changing them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.lock = FileLock(root / ".lock")
        for name in COLUMNS:
            self.table(name)
        if (root / LIVE).exists() and not (root / LIVE).is_symlink():
            raise DpdtError(f"{root / LIVE} is not a link, and would be overwritten; deliver to another folder")

    def table(self, name: str) -> list[Row]:
        path = self.root / name
        rows = read_table(path) if path.exists() else []
        if path.exists() and (not rows or set(rows[0]) != set(COLUMNS[name])):
            raise DpdtError(
                f"{path} is not a history of deliveries, and would be overwritten; deliver to another folder"
            )
        return list(map(with_numbers, rows))

    def _add(self, name: str, **row: object) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        write_rows(self.root / name, [*self.table(name), {"time": now, **row}], COLUMNS[name])

    def folders(self) -> list[Path]:
        """Oldest first, since each name begins with its time."""
        return sorted(rows.parent for rows in self.root.glob(f"[0-9]*/{ROWS}"))

    def has_decision(self, folder: Path) -> bool:
        return any(row["folder"] == folder.name for row in self.table(DECISIONS))

    @property
    def live(self) -> Path | None:
        if (self.root / LIVE).is_symlink():
            return self.root / (self.root / LIVE).readlink()
        # Release 0.1 made no link.
        return next((self.root / row["folder"] for row in reversed(self.table(HISTORY))), None)

    def _link(self, folder: Path) -> None:
        draft = self.root / f".{LIVE}"
        draft.unlink(missing_ok=True)
        draft.symlink_to(folder.name)
        draft.replace(self.root / LIVE)

    def catch_up(self) -> None:
        """After a kill between the link and its row, or on a folder of release 0.1."""
        if (live := self.live) is None or not live.is_dir():
            return
        self._link(live)
        if [row["folder"] for row in self.table(HISTORY)[-1:]] != [live.name]:
            best = best_rows(read_rows(live / ROWS))
            means = {measure: mean.mean for measure in MEASURES if (mean := estimate(best, measure))}
            named = {key: best[0][key] for key in ("method", "split", "adaptation")}
            experiment = read_card(live).experiment or live.name.split("-", 4)[-1]
            self._add(HISTORY, folder=live.name, experiment=experiment, digest=digest_of(live), **named, **means)

    def _make_live(self, folder: Path, decision: str, reason: str) -> None:
        self.catch_up()
        self._link(folder)
        self.catch_up()
        self._add(DECISIONS, folder=folder.name, decision=decision, reason=reason)

    def consider(self, folder: Path) -> Verdict:
        live = self.live
        verdict = contest(live, folder) if live and live.is_dir() else Verdict(True, "there was no live policy")
        if verdict.passes:
            self._make_live(folder, "promoted", verdict.reason)
        else:
            self._add(DECISIONS, folder=folder.name, decision="held back", reason=verdict.reason)
        return verdict

    def named(self, name: str | None) -> Path:
        """By its folder or its experiment; with no name, the newest."""
        if not (folders := self.folders()):
            raise DpdtError(f"{self.root} holds no deliveries")
        found = [each for each in folders if name is None or f"-{each.name}".endswith(f"-{Path(name).name}")]
        if not found:
            raise DpdtError(f"there is no delivery {name!r}; {nearest_choice(name, [each.name for each in folders])}")
        return found[-1]

    def force(self, folder: Path) -> None:
        self._make_live(folder, "promoted", "by hand, with no test")

    def roll_back(self) -> Path:
        """To the last live one that is older than the present, so that each call goes further back."""
        live = self.live
        names = [row["folder"] for row in self.table(HISTORY) if live and row["folder"] < live.name]
        if not (kept := [self.root / name for name in names if (self.root / name / ROWS).is_file()]):
            raise DpdtError(f"{self.root} holds no earlier delivery that was live")
        self._make_live(kept[-1], "rolled back to", f"by hand, from {live and live.name}")
        return kept[-1]
