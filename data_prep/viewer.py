"""Serves `dpdt view`: a page that lists a store's episodes, and a page for each with its video and curves."""

import re
import webbrowser
import zipfile
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from dpdt.data.screening.screened import Screened
from dpdt.data.summary import summarise
from dpdt.errors import DpdtError

LOOPBACK = "127.0.0.1"
ROWS_A_PAGE, MOST_CURVES, MOST_POINTS, OTHERS = 200, 64, 400, 8
SCRIPT = Path(__file__).with_suffix(".js")


def _line(values: np.ndarray, low: float, high: float) -> str:
    """Returns a curve's points in a 1000 by 100 box. Downsampling keeps the extremes, so no spike is missed."""
    stretches = np.array_split(np.arange(len(values)), min(len(values), MOST_POINTS))
    rows = np.unique([[each[values[each].argmin()], each[values[each].argmax()]] for each in stretches])
    across, down = 1000 * rows / max(1, len(values) - 1), 95 - 90 * (values[rows] - low) / (high - low or 1)
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(across, down, strict=True))


class Pages:
    def __init__(self, screened: Screened, title: str) -> None:
        self.store, self.screened = screened.store, screened
        self.load = lru_cache(2)(self.store.load)
        entries = [(entry, place) for task in screened.tasks for place, entry in enumerate(screened.entries(task))]
        self.entries = sorted(entries, key=lambda each: each[0].suspicion, reverse=True)
        environment = Environment(autoescape=True, undefined=StrictUndefined)
        shared = {"title": title, "warnings": summarise(self.store, screened)["warnings"], "count": len(entries)}
        self.template = environment.from_string(SCRIPT.with_suffix(".html.j2").read_text(encoding="utf-8"), shared)

    def listing(self, first: int) -> str:
        rows = list(enumerate(entry for entry, _ in self.entries))[first : first + ROWS_A_PAGE]
        return self.template.render(entry=None, rows=rows, first=first, size=ROWS_A_PAGE)

    def _curves(self, rank: int) -> list[dict[str, Any]]:
        """Returns an episode's curves, flagged dimensions first, each drawn over those of some unflagged episodes."""
        entry, place = self.entries[rank]
        data, names = self.load(entry.task), [*self.screened.dimensions, *["reward"] * self.store.has_rewards]
        usual = [n for n, each in enumerate(self.screened.entries(entry.task)) if not each.findings and n != place]
        columns = [data.columns[name] for name in ("observations", "actions", "rewards") if name in data.columns]
        own, *others = (
            np.column_stack([each[data.episode_starts[n] : data.episode_ends[n]] for each in columns])
            for n in (place, *usual[:: -(-len(usual) // OTHERS) or 1])
        )
        named, curves = {each.subject for each in entry.findings}, []
        for dim in sorted(range(len(names)), key=lambda dim: names[dim] not in named)[:MOST_CURVES]:
            low, high = (extreme(extreme(e[:, dim]) for e in (own, *others)) for extreme in (min, max))
            lines = [_line(each[:, dim], low, high) for each in (*others, own)]
            curves.append(
                {"name": names[dim], "is_named": names[dim] in named, "low": low, "high": high, "lines": lines}
            )
        return curves

    def episode(self, rank: int) -> str:
        about = {"cameras": list(self.store.cameras), "rate": self.store.provenance.get("rate") or 10}
        return self.template.render(about, entry=self.entries[rank][0], rank=rank, curves=self._curves(rank))

    def image(self, rank: int, camera: int, step: int) -> tuple[str, bytes]:
        entry, place = self.entries[rank]
        with zipfile.ZipFile(list(self.store.archives(entry.task).values())[camera][place].path) as archive:
            stored = archive.infolist()[step]
            return f"image/{'png' if stored.filename.endswith('png') else 'jpeg'}", archive.read(stored)

    def at(self, path: str) -> tuple[str, bytes]:
        """Returns the content type and body for a URL path. Paths hold only numbers, never a user's names."""
        if path == "/viewer.js":
            return "text/javascript", SCRIPT.read_bytes()
        if found := re.fullmatch(r"/image/(\d{1,9})/(\d{1,9})/(\d{1,9})", path):
            return self.image(*map(int, found.groups()))
        if not (found := re.fullmatch(r"/(?:(from|episode)/(\d{1,9}))?", path)):
            raise LookupError(path)
        page = self.episode(int(found[2])) if found[1] == "episode" else self.listing(int(found[2] or 0))
        return "text/html; charset=utf-8", page.encode(errors="backslashreplace")


def server_of(pages: Pages, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Without this check, a web page could read the data by DNS rebinding.
            if self.headers.get("Host", "").partition(":")[0] not in (LOOPBACK, "localhost"):
                return self.send_error(HTTPStatus.FORBIDDEN)
            try:
                kind, content = pages.at(self.path)
            except LookupError:
                return self.send_error(HTTPStatus.NOT_FOUND)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Security-Policy", "default-src 'self'; style-src 'unsafe-inline'")
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(content)
            return None

        def log_message(self, format: str, *args: Any) -> None:
            """Logs nothing, since the requests for a video's frames would fill the terminal."""

    try:
        return ThreadingHTTPServer((LOOPBACK, port), Handler)
    except OSError as error:
        raise DpdtError(f"port {port} cannot be used ({error.strerror}); choose another with --port") from error


def serve(screened: Screened, title: str, port: int, *, opens_browser: bool) -> None:
    with server_of(Pages(screened, title), port) as server, suppress(KeyboardInterrupt):
        address = f"http://{LOOPBACK}:{server.server_port}/"
        print(f"Showing the episodes at {address} until Ctrl-C", flush=True)
        if opens_browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()
        server.serve_forever()
