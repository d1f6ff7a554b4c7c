"""Keeps a server's episodes. One thread does all the writing, so a slow or full disk never holds up an action."""

import re
import secrets
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

import msgpack
import numpy as np

from dpdt.data.columns import ACTION_UNKNOWN
from dpdt.data.frame_archive import encoded
from dpdt.data.frames import checked_image
from dpdt.data.recording import FORMAT, FORMAT_VERSION, LOG, OUTCOME, OUTCOMES
from dpdt.data.store import is_store
from dpdt.errors import DpdtError
from dpdt.files import write_text

NAME = re.compile(r"\d{8}-\d{6}-\d{6}-[0-9a-f]{6}")
# Of steps that wait for the disk. Past this an episode's recording ends, so that memory cannot fill.
MOST_WAITING_BYTES, STEP_BYTES = 2**28, 2000


def _bytes(values: Any) -> bytes:
    return np.asarray(values, "<f4").tobytes()


def check_folder(folder: Path) -> None:
    if is_store(folder):
        raise DpdtError(f"{folder} is a Zarr store, which cannot grow step by step; record into another folder")
    folder.mkdir(parents=True, exist_ok=True)
    write_text(probe := folder / f".{secrets.token_hex(4)}", "")
    probe.unlink()


class Recorder:
    """Make it in the process that uses it: its thread does not survive a fork."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._jobs = folder, SimpleQueue[tuple[Callable[[], None], int] | None]()
        # Each has one thread that writes it.
        self._queued_bytes = self._done_bytes = 0
        self._files: dict[str, BinaryIO] = {}
        self._dropped, self._said = set[str](), ""
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job[0]()
            except Exception as error:  # whatever fails here, later episodes must still be tried
                self._say(f"An episode is not recorded in full: {error}")
            self._done_bytes += job[1]

    def _say(self, message: str) -> None:
        if message != self._said:
            self._said = message
            # The log may lie on the same full disk.
            with suppress(OSError):
                print(message, file=sys.stderr, flush=True)

    def _put(self, job: Callable[[], None], size: int = 0) -> None:
        self._queued_bytes += size
        self._jobs.put((job, size))

    def _append(self, name: str, record: dict[str, Any]) -> None:
        if "format" in record:
            self._files[name] = (self.folder / f"{name}{LOG}").open("xb")
        # After a failed write the file is closed, since steps past a gap would be a false episode.
        if (file := self._files.pop(name, None)) is None:
            return
        try:
            if "images" in record:
                record["images"] = {n: encoded(checked_image(n, image))[1] for n, image in record["images"].items()}
            file.write(msgpack.packb(record))
            file.flush()
        except BaseException:
            with suppress(OSError):
                file.close()
            raise
        if "end" in record:
            file.close()
        else:
            self._files[name] = file

    def begin(self, **about: Any) -> str:
        """The episode's name."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}"
        self._put(partial(self._append, name, {"format": FORMAT, "format_version": FORMAT_VERSION, **about}))
        return name

    def step(
        self, name: str, columns: Mapping[str, Any], images: Mapping[str, Any], marks: Mapping[str, bool | None]
    ) -> None:
        """`marks` are `success`, `intervention` and whether the action is unknown."""
        size = STEP_BYTES + sum(np.size(image) for image in images.values())
        if name not in self._dropped and self._queued_bytes - self._done_bytes + size > MOST_WAITING_BYTES:
            self._dropped.add(name)
            self._put(partial(self._say, "An episode is not recorded in full: the disk is too slow"))
        if name not in self._dropped:
            record = {key: _bytes(values) for key, values in columns.items()} | {ACTION_UNKNOWN: False, **marks}
            self._put(partial(self._append, name, record | {"images": dict(images)}), size)

    def executed(self, name: str, action: np.ndarray) -> None:
        if name not in self._dropped:
            self._put(partial(self._append, name, {"executed": _bytes(action)}))

    def end(self, name: str) -> None:
        self._put(partial(self._append, name, {"end": True}))
        self._dropped.discard(name)

    def label(self, name: Any, *, success: bool, is_own: bool) -> None:
        if not (isinstance(name, str) and NAME.fullmatch(name)) or not (
            is_own or (self.folder / f"{name}{LOG}").exists()
        ):
            raise DpdtError(f"there is no recorded episode {name!r:.60}; give the `episode` of one of its replies")
        word = next(word for word, value in OUTCOMES.items() if value == success)
        self._put(partial(write_text, self.folder / f"{name}{OUTCOME}", f"{word}\n"))

    def close(self) -> None:
        """Once all that is waiting has been written."""
        self._jobs.put(None)
        self._thread.join()
