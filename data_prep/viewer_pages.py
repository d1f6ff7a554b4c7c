"""Makes `dpdt view`'s pages: the list of episodes, and for each episode its video, curves and review buttons."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any
from urllib.parse import urlencode

import numpy as np
from jinja2 import Environment, StrictUndefined

from data_prep.viewed import Row, Viewed, fates
from dpdt.data.episodes import CORE
from dpdt.data.screening.review import VERBS, ReviewFile, parse_review, review_text
from dpdt.data.summary import summarise

Query = Mapping[str, str]
ROWS_A_PAGE, STRETCHES, OTHERS = 200, 200, 8
SCRIPT = Path(__file__).with_name("viewer.js")
OUTCOMES = {True: "success", False: "failure", None: "unknown"}
# Each column of the list, and its sort key. The last is the default.
SORTS: dict[str, Callable[[Row], Any]] = {
    "episode": lambda row: row.entry.name,
    "task": lambda row: row.entry.task,
    "steps": lambda row: row.entry.steps,
    "outcome": lambda row: OUTCOMES[row.entry.success],
    "return": lambda row: row.entry.total_reward or 0,
    "in training": lambda row: row.fate,
    "unlike the rest": lambda row: [-each for each in row.entry.suspicion],
}


def _key(row: Row) -> tuple[str, int]:
    return str(row.entry.name), row.part


def _number(query: Query, key: str) -> int:
    if not ((text := query.get(key, "0")).isdecimal() and len(text) < 10):
        raise LookupError(text)
    return int(text)


def _address(path: str, query: Query, row: Row | None = None, **more: Any) -> str:
    """Returns an address that keeps the list's filter and order. An episode is addressed by its name."""
    values = {"name": str(row.entry.name), "part": row.part} if row else {}
    values |= {key: query.get(key) for key in ("find", "fate", "sort", "reverse")} | more
    return f"{path}?{urlencode({key: value for key, value in values.items() if value}, safe=':/')}".rstrip("?")


def _lines(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Iterator[str]:
    """Yields each column's points in a 1000 by 100 box. Downsampling keeps the extremes, so no spike is missed."""
    stretches = np.array_split(np.arange(len(values)), min(len(values), STRETCHES))
    extremes = np.array([each[pick(values[each], 0)] for each in stretches for pick in (np.argmin, np.argmax)])
    heights = 50 - 100 * (values - (low + high) / 2) / np.where(high > low, high - low, 1)
    for dim, rows in enumerate(map(np.unique, extremes.T)):
        points = np.column_stack([1000 * rows / max(1, len(values) - 1), heights[rows, dim].clip(-1e4, 1e4)])
        yield " ".join(map(str, points.round().astype(int).ravel().tolist()))


def _ticks(low: float, high: float) -> list[str]:
    """Returns the labels of a vertical axis from its top, with enough digits to tell them apart."""
    if low == high:
        return ["", f"{low:.6g}", ""]
    digits = max(3, 3 + int(np.log10(max(abs(low), abs(high)) / (high - low))))
    return [f"{float(f'{value:.{digits}g}'):.8g}" for value in (high, (low + high) / 2, low)]


class Pages:
    def __init__(self, viewed: Viewed) -> None:
        self.viewed, self.store, self.token = viewed, viewed.store, secrets.token_urlsafe()
        self.file, self.load, self.lock = ReviewFile(viewed.review, self.store), lru_cache(2)(self.store.load), RLock()
        self.text: str | None = None
        self._follow_review()
        warnings = summarise(self.store, self.screened)["warnings"][len(self.screened.warnings()) :]
        shared = {"viewed": viewed, "warnings": warnings, "token": self.token, "address": _address}
        shared |= {"outcomes": OUTCOMES, "columns": list(SORTS), "verbs": VERBS}
        environment = Environment(autoescape=True, undefined=StrictUndefined)
        self.template = environment.from_string(SCRIPT.with_suffix(".html.j2").read_text(encoding="utf-8"), shared)

    def _follow_review(self) -> None:
        """Decides every episode's fate again if the review file has changed, by a click or in an editor."""
        with self.lock:
            if (text := review_text(self.file.path)) != self.text:
                review = list(parse_review(text, self.file.path).values())
                self.screened, rows, notices = fates(self.store, self.viewed.params, review)
                self.rows, self.notices = {_key(row): row for row in rows}, [*notices, *self.screened.warnings()]
                self.reasons, self.text = self.file.reasons(text), text

    def _row(self, query: Query) -> Row:
        return self.rows[query["name"], _number(query, "part")]

    def _listed(self, query: Query, always: Row | None = None) -> list[Row]:
        """Returns the rows that pass the filter, in order. An episode's own page `always` has a place among them."""

        def passes(row: Row) -> bool:
            entry = row.entry
            texts = entry.name, entry.task, OUTCOMES[entry.success], *entry.problems, self.reasons.get(entry.name, "")
            is_found = query.get("find", "").strip().casefold() in " ".join(map(str, texts)).casefold()
            return (is_found and query.get("fate", row.fate) == row.fate) or row is always

        key = SORTS[query.get("sort", [*SORTS][-1])]
        return sorted(filter(passes, self.rows.values()), key=key, reverse="reverse" in query)

    def _listing(self, query: Query) -> dict[str, Any]:
        rows, every = self._listed(query), list(self.rows.values())
        about = {"first": _number(query, "first"), "size": ROWS_A_PAGE, "notices": self.notices}
        return about | {"row": None, "rows": rows, "every": every}

    def _values(self, row: Row) -> np.ndarray:
        """Returns an episode's columns side by side: the states, the actions, and then the rest."""
        data = self.load(row.entry.task)
        steps = slice(data.episode_starts[row.place], data.episode_ends[row.place])
        names = [name for name in dict.fromkeys([*CORE, *data.columns]) if name in data.columns]
        return np.column_stack([data.columns[name][steps] for name in names])

    def _curves(self, row: Row) -> list[dict[str, Any]]:
        """Returns an episode's curves in its own range, over some unflagged episodes. Flagged ones come first."""
        store, subjects = self.store, {each.subject for each in row.entry.findings}
        labels = [(name, "state") for name in store.observation_names] + [(n, "action") for n in store.action_names]
        labels += [("reward", "")] * store.has_rewards
        for name, shape in store.columns.items():
            labels += [] if name in CORE else [(f"{name}[{n}]", "") for n in range(*shape)] if shape else [(name, "")]
        flagged = {dim for dim, name in enumerate(self.screened.dimensions) if name in subjects}
        usual = [r for r in self.rows.values() if r.entry.task == row.entry.task and not r.entry.findings and r != row]
        drawn = [self._values(each).astype(float) for each in (*usual[:: -(-len(usual) // OTHERS) or 1], row)]
        low, high = drawn[-1].min(0), drawn[-1].max(0)
        lines = zip(*(_lines(each, low, high) for each in drawn), strict=True)
        curves: list[dict[str, Any]] = [
            {"dim": dim, "name": name, "role": role, "ticks": _ticks(low[dim], high[dim]), "lines": own}
            for dim, ((name, role), own) in enumerate(zip(labels, lines, strict=True))
        ]
        for curve in curves:
            curve["is_flagged"] = curve["dim"] in flagged
        return sorted(curves, key=lambda curve: (not curve["is_flagged"], curve["role"] == "state"))

    def _episode(self, query: Query) -> dict[str, Any]:
        rows = self._listed(query, row := self._row(query))
        return {"row": row, "rows": rows, "rank": rows.index(row), "curves": self._curves(row)}

    def _image(self, query: Query) -> tuple[str, bytes]:
        row, camera = self._row(query), _number(query, "camera")
        if (step := _number(query, "step")) >= row.entry.steps:
            raise LookupError(step)
        content = list(self.store.archives(row.entry.task).values())[camera][row.place].content(step)
        return f"image/{'png' if content[1:4] == b'PNG' else 'jpeg'}", content

    def at(self, path: str, query: Query) -> tuple[str, bytes]:
        """Returns the content type and the body for an address, or raises LookupError."""
        if path == "/viewer.js":
            return "text/javascript", SCRIPT.read_bytes()
        if path == "/image":
            return self._image(query)
        if path == "/values":
            return "application/octet-stream", self._values(self._row(query)).astype("<f4").tobytes()
        about = {"/": self._listing, "/episode": self._episode}[path]
        with self.lock:
            self._follow_review()
            page = self.template.render(about(query), query=query, reasons=self.reasons)
        return "text/html; charset=utf-8", page.encode(errors="backslashreplace")

    def mark(self, form: Query) -> tuple[str, bytes]:
        """Writes a click to the review file, and returns the part of the episode's page that it changes."""
        if (verb := form["verb"]) not in (*VERBS, "clear"):
            raise LookupError(verb)
        with self.lock:
            self._follow_review()
            entry = self._row(form).entry
            # With no reason from the user, a dropped episode keeps the one that screening gave.
            self.file.mark(entry.name, verb, form.get("reason", ""), "; ".join(entry.problems * (verb == "drop")))
            self._follow_review()
            context = self.template.new_context({"row": self._row(form), "reasons": self.reasons})
            status = "".join(self.template.blocks["status"](context))
        return "text/html; charset=utf-8", status.encode(errors="backslashreplace")
