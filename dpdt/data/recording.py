"""Reads what `dpdt host --record` writes: a folder with a log for each episode. docs/flywheel.md gives the layout.

A log is append-only, so if a kill or a full disk cuts it off, everything before the cut can still be read.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from dpdt.data.columns import ACTION_UNKNOWN
from dpdt.data.episodes import Episode
from dpdt.data.frames import Frames, decoded
from dpdt.errors import DpdtError

FORMAT, FORMAT_VERSION = "dpdt-recording", 1
LOG, OUTCOME = ".episode", ".outcome"
OUTCOMES = {"success": True, "failure": False}


def logs_in(folder: Path) -> list[Path]:
    """Returns the folder's logs, oldest first, since each name begins with its time."""
    return sorted(folder.glob(f"[!.]*{LOG}"))


def is_recording(path: Path) -> bool:
    return path.is_dir() and any(path.glob(f"[!.]*{LOG}"))


def _records(log: Path, offset: int = 0) -> Iterator[tuple[int, Any]]:
    """Yields each record with its byte offset in the file. A last record that is cut short is left out."""
    with log.open("rb") as file:
        file.seek(offset)
        unpacker, place = msgpack.Unpacker(file), offset
        try:
            for record in unpacker:
                # A crash of the machine can leave zeros at the end.
                if not isinstance(record, dict):
                    return
                yield place, record
                place = offset + unpacker.tell()
        except (ValueError, msgpack.UnpackException) as error:
            raise DpdtError(f"{log} is damaged; remove it") from error


def _is_begun(log: Path) -> bool:
    """Returns whether the log starts like a header, apart from the first byte, which counts the header's keys."""
    with log.open("rb") as file:
        first = file.read(len(opening := msgpack.packb({"format": FORMAT})))
    return opening[1:].startswith(first.rstrip(b"\0")[1:])


def header_of(log: Path) -> dict[str, Any] | None:
    """Returns the log's header, or None if the header is not completely written yet."""
    _, header = next(_records(log), (0, None))
    if header is None and _is_begun(log):
        return None
    if header is None or header.get("format") != FORMAT:
        raise DpdtError(f"{log} is not an episode that `dpdt host` recorded; remove it")
    if header["format_version"] > FORMAT_VERSION:
        raise DpdtError(f"{log} has format {header['format_version']}, which is newer than this dpdt; upgrade dpdt")
    return header


def told_outcome(log: Path) -> bool | None:
    """Returns the outcome in the file beside the log, which may be written later and by hand."""
    path = log.with_suffix(OUTCOME)
    word = path.read_text(encoding="utf-8-sig", errors="replace").strip().lower() if path.exists() else ""
    if word and word not in OUTCOMES:
        raise DpdtError(f"{path} holds {word!r:.40}; write success or failure in it")
    return OUTCOMES.get(word)


def is_over(log: Path) -> bool:
    """Returns whether the client has moved on or disconnected, whether or not it reported the episode's end."""
    return any(record.keys() & {"end", "closed"} for _, record in _records(log))


@dataclass(frozen=True)
class Recorded:
    header: dict[str, Any]
    episode: Episode

    @property
    def unaided_success(self) -> bool | None:
        """Returns the episode's outcome, counting an episode in which a person intervened as a failure."""
        return False if self.episode.extras["intervention"].any() else self.episode.success


def _frames(log: Path, places: list[int], camera: str) -> Frames:
    def read(rows: range) -> Iterator[np.ndarray]:
        steps = (record for _, record in _records(log, places[rows.start]) if "state" in record) if rows else ()
        return (decoded(record["images"][camera]) for _, record in zip(rows, steps, strict=False))

    return Frames(read, range(len(places)), lambda rows: f"{log.name} {camera} {rows}")


def read_log(log: Path) -> Recorded | None:
    """Returns the log's episode and header, or None if the log has no complete step."""
    if (header := header_of(log)) is None:
        return None
    steps: list[dict[str, Any]] = []
    places, cameras, has_ended = [], list[str](), False
    for place, record in _records(log):
        if "state" in record:
            cameras = list(record.pop("images"))
            steps.append(record)
            places.append(place)
        elif "executed" in record and steps:
            steps[-1] |= {"action": record["executed"], ACTION_UNKNOWN: False}
        has_ended |= "end" in record
    if not steps:
        return None
    marks = [step["success"] for step in steps if step["success"] is not None]
    # An episode that was only closed, with no end reported by the client, had not failed yet.
    marked = True if any(marks) else False if marks and has_ended else None
    success = marked if (told := told_outcome(log)) is None else told

    def rows(name: str) -> np.ndarray:
        return np.array([np.frombuffer(step[name], "<f4") for step in steps])

    extras = {name: rows(name) for name in header["sensed"]}
    extras |= {name: np.array([step[name] for step in steps], float) for name in ("intervention", ACTION_UNKNOWN)}
    images = {camera: _frames(log, places, camera) for camera in cameras}
    episode = Episode(
        rows("state"), rows("action"), terminated=bool(success), extras=extras, images=images, success=success
    )
    return Recorded(header, episode)


def read_recording(folder: Path) -> Iterator[Recorded]:
    return filter(None, map(read_log, logs_in(folder)))
