"""Tracks which delivery is live. The link `live` moves atomically, and `catch_up` finishes what a killed run began."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from dpdt.config.yaml_file import read_yaml
from dpdt.deploy.card import CANDIDATE, LIVE, read_card
from dpdt.deploy.promotion_gate import Decision, Scores, best_rows, judge, judge_first, served_scores
from dpdt.deploy.trial import BETTER, Standing
from dpdt.errors import DpdtError, nearest_choice
from dpdt.evaluation.rows import MEASURES, Row, read_rows, read_table, with_numbers, write_rows
from dpdt.evaluation.statistics import estimate
from dpdt.files import file_digest, json_digest
from dpdt.report.about import described_rows
from dpdt.stages.layout import PARAMS
from flows.runs.template import with_defaults

HISTORY, DECISIONS, ROWS = "history.csv", "decisions.csv", "episodes.csv"
COLUMNS = {
    HISTORY: ("time", "folder", "experiment", "method", "split", "adaptation", *MEASURES, "digest"),
    DECISIONS: ("time", "folder", "decision", "reason"),
}
HELD_BACK, ON_TRIAL, WITHDRAWN = NOT_LIVE = "held back", "on trial", "withdrawn"
# After a decision whose reason begins with one of these, candidates are no longer compared with older policies.
BY_HAND, ON_THE_ROBOT = "by hand", "on the robot"
# The link that is about to become `live`.
NEXT = f".{LIVE}"


def delivery_digest(checkpoints: list[Path], rows: Path) -> str:
    files = [file for folder in checkpoints for file in sorted(folder.rglob("*")) if file.is_file()]
    # With letters in front, a spreadsheet cannot take it for a number.
    return "sha256:" + json_digest([file_digest(file) for file in (*files, rows)])[:16]


def digest_of(folder: Path) -> str:
    return delivery_digest(sorted(folder.glob("checkpoints/*")), folder / ROWS)


def _scores(folder: Path) -> Scores:
    card = read_card(folder)
    try:
        seed = int(card.checkpoint.rpartition("-")[2])
        scores = served_scores(described_rows(folder / ROWS), card.method, card.adaptation, seed)
    except (OSError, ValueError, KeyError) as error:
        raise DpdtError(f"the figures in {folder} cannot be read ({error}); restore them") from error
    if not scores:
        raise DpdtError(f"{folder / ROWS} has no figure for {card.checkpoint}; restore it")
    return scores


def _simulator(folder: Path) -> tuple[list, dict]:
    """Returns a delivery's simulator settings: those that all tasks share, and each task's own arguments."""
    params = with_defaults(read_yaml(folder / PARAMS))
    suite = params["suites"].get(params["suite"]) or {}
    return [params["suite"], params["max_steps"], suite.get("env_id")], suite.get("env_args") or {}


def _same_simulator(first: Path, second: Path) -> bool:
    (theirs, earlier), (ours, later) = _simulator(first), _simulator(second)
    return theirs == ours and all(earlier[task] == later[task] for task in earlier.keys() & later.keys())


class Deliveries:
    """Manages a folder of deliveries. Hold `lock` to change it. `backbone` locates pretrained weights that moved."""

    def __init__(self, root: Path, backbone: str | None = None) -> None:
        self.root, self.backbone = root, backbone
        self.lock = FileLock(root / ".lock")
        for name in COLUMNS:
            self.table(name)
        for link in (root / LIVE, root / CANDIDATE):
            if link.exists() and not link.is_symlink():
                raise DpdtError(f"{link} is not a link, and would be overwritten; deliver to another folder")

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
        """Returns the deliveries' folders, oldest first, since each name begins with its time."""
        return sorted(self.root.glob("[0-9][0-9][0-9][0-9]-??-??-??????-*/"))

    def named(self, name: str | None) -> Path:
        """Returns the delivery with this folder name or experiment name, or the newest if no name is given."""
        if not (folders := self.folders()):
            raise DpdtError(f"{self.root} holds no deliveries")
        found = [each for each in folders if name is None or f"-{each.name}".endswith(f"-{Path(name).name}")]
        if not found:
            raise DpdtError(f"there is no delivery {name!r}; {nearest_choice(name, [each.name for each in folders])}")
        return found[-1]

    def has_decision(self, folder: Path) -> bool:
        return any(row["folder"] == folder.name for row in self.table(DECISIONS))

    @property
    def live(self) -> Path | None:
        return self.root / (self.root / LIVE).readlink() if (self.root / LIVE).is_symlink() else None

    def damage(self, folder: Path) -> str | None:
        """Returns why a delivery cannot be served and compared, or None if all of it loads."""
        from dpdt.api.agent import load

        try:
            card = read_card(folder)
            _scores(folder), _simulator(folder)
            named = [folder / path for path in (card.checkpoint, *card.adapted.values())]
            for checkpoint in dict.fromkeys([*named, *sorted(folder.glob("checkpoints/*/"))]):
                load(checkpoint, device="cpu", backbone=self.backbone)
        except (DpdtError, OSError) as error:
            return str(error)
        return None

    def catch_up(self) -> None:
        """Finishes a promotion that has begun, or drops it if its decision was never recorded.

        A promotion links `NEXT`, adds its decision, renames the link, and adds to the history, in that order.
        """
        if (pending := self.root / NEXT).is_symlink():
            last = self.table(DECISIONS)[-1:]
            if any(row["folder"] == pending.readlink().name and row["decision"] not in NOT_LIVE for row in last):
                pending.replace(self.root / LIVE)
            else:
                pending.unlink()
        if (live := self.live) and [row["folder"] for row in self.table(HISTORY)[-1:]] != [live.name]:
            # A damaged live policy must not stand in the way of the next.
            with suppress(DpdtError, OSError):
                best = best_rows(read_rows(live / ROWS))
                means = {measure: mean.mean for measure in MEASURES if (mean := estimate(best, measure))}
                named = {key: best[0][key] for key in ("method", "split", "adaptation")}
                experiment = read_card(live).experiment
                self._add(HISTORY, folder=live.name, experiment=experiment, digest=digest_of(live), **named, **means)

    def _make_live(self, folder: Path, decision: str, reason: str) -> None:
        self.catch_up()
        # Any candidate's trial was against the policy that is being replaced, so it ends.
        (self.root / CANDIDATE).unlink(missing_ok=True)
        (self.root / NEXT).symlink_to(folder.name)
        self._add(DECISIONS, folder=folder.name, decision=decision, reason=reason)
        self.catch_up()

    def _earlier(self) -> Iterator[Path]:
        """Yields the deliveries that were live, newest first, back to the last one chosen by hand or by a trial."""
        if live := self.live:
            yield live
            for row in reversed(self.table(DECISIONS)):
                if row["decision"] not in NOT_LIVE:
                    yield self.root / row["folder"]
                    if row["reason"].startswith((BY_HAND, ON_THE_ROBOT)):
                        return

    def _difference(self, folder: Path) -> str | None:
        """Returns how a delivery's contract differs from the live one's. None means that it fits or a load failed."""
        from dpdt.api.agent import load
        from dpdt.api.validation import contract_of

        with suppress(DpdtError, OSError):
            paths = [each / read_card(each).checkpoint for each in (self.live or folder, folder)]
            live, new = (contract_of(load(path, device="cpu", backbone=self.backbone).policy) for path in paths)
            return live.difference(new)
        return None

    def _decide(self, folder: Path) -> Decision:
        if damage := self.damage(folder):
            return Decision(False, f"it does not load: {damage}")
        if difference := self._difference(folder):
            return Decision(False, f"it does not fit the live policy's robot: {difference}")
        earlier: list[Scores] = []
        for rival in dict.fromkeys(self._earlier()):
            # A rival that was deleted, or whose figures are lost, is left out of the comparison.
            with suppress(DpdtError, OSError):
                if _same_simulator(rival, folder):
                    earlier.insert(0, _scores(rival))
                elif rival == self.live:
                    return Decision(False, "it was measured in another suite or simulator than the live policy")
        return judge(_scores(folder), earlier) if earlier else judge_first(_scores(folder))

    def _needs_trial(self, folder: Path, decision: Decision) -> bool:
        """Returns whether to try a delivery on the robot: it learned from rollouts, and has the live one's tasks."""
        if not self.live or self.damage(folder) or not read_card(folder).rollouts or self.damage(self.live):
            return False
        ours, theirs = _scores(folder), _scores(self.live)
        if {task for task, _ in ours} != {task for task, _ in theirs} or self._difference(folder):
            return False
        # Beating the demonstrations means departing from them, so the action error need only beat the baseline's.
        is_simulated = any(row["return"] is not None for row in ours.values())
        return decision.passes or (not is_simulated and judge_first(ours).passes)

    def settle(self, folder: Path, standing: Standing) -> None:
        """Ends the trial of `folder` by promoting or withdrawing it, unless another host has already done so."""
        self.catch_up()
        if not (link := self.root / CANDIDATE).is_symlink() or link.readlink().name != folder.name:
            return
        reason = f"{ON_THE_ROBOT} it is {standing.verdict}: {standing}"
        if standing.verdict == BETTER:
            self._make_live(self.root / folder.name, "promoted", reason)
        else:
            link.unlink()
            self._add(DECISIONS, folder=folder.name, decision=WITHDRAWN, reason=reason)

    def consider(self, folder: Path) -> Decision:
        self.catch_up()
        decision = self._decide(folder)
        if self._needs_trial(folder, decision):
            reason = (
                "it is on trial, and goes live if it does better in the episodes that `dpdt host --record` gives it"
            )
            (self.root / CANDIDATE).unlink(missing_ok=True)
            (self.root / CANDIDATE).symlink_to(folder.name)
            self._add(DECISIONS, folder=folder.name, decision=ON_TRIAL, reason=reason)
            return Decision(False, reason, decision.table)
        if decision.passes:
            self._make_live(folder, "promoted", decision.reason)
        else:
            self._add(DECISIONS, folder=folder.name, decision=HELD_BACK, reason=decision.reason)
        return decision

    def _by_hand(self, folder: Path, decision: str, reason: str) -> None:
        if damage := self.damage(folder):
            raise DpdtError(f"{folder.name} does not load, so the live policy stays as it is: {damage}")
        self._make_live(folder, decision, f"{BY_HAND}, {reason}")

    def force(self, folder: Path) -> None:
        self._by_hand(folder, "promoted", "with no test")

    def roll_back(self) -> Path:
        """Restores the last live delivery that is older than the current one, so each call goes further back."""
        self.catch_up()
        live = self.live
        names = [row["folder"] for row in self.table(HISTORY) if live and row["folder"] < live.name]
        if not (kept := [self.root / name for name in names if (self.root / name).is_dir()]):
            raise DpdtError(f"{self.root} holds no earlier delivery that was live")
        self._by_hand(kept[-1], "rolled back to", f"from {live and live.name}")
        return kept[-1]


def settle_trial(root: Path, backbone: str | None, folder: Path, standing: Standing) -> None:
    deliveries = Deliveries(root, backbone)
    with deliveries.lock:
        deliveries.settle(folder, standing)
