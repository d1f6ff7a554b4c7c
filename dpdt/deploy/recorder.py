"""Records a server's episodes. One thread does all the writing, so a slow or full disk does not delay the actions."""

import asyncio
import re
import secrets
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import numpy as np

from dpdt.controller import Contract
from dpdt.data.frame_archive import encoded
from dpdt.data.frames import checked_image
from dpdt.data.recording import FORMAT, FORMAT_VERSION, LOG, OUTCOME, OUTCOMES, header_of, logs_in
from dpdt.data.store import is_store
from dpdt.errors import DpdtError
from dpdt.files import write_text

NAME = re.compile(r"\d{8}-\d{6}-\d{6}-[0-9a-f]{6}")
# The most bytes that may wait for the disk, and a step's bytes besides its images.
# Past the limit an episode's recording ends, so that memory cannot fill.
MOST_WAITING_BYTES, STEP_BYTES = 2**28, 2000


def as_bytes(values: Any) -> bytes:
    return np.asarray(values, "<f4").tobytes()


class Recorder:
    """Writes episodes to a folder. Its thread starts with the first episode, so a server may fork until then."""

    def __init__(self, folder: Path, contract: Contract) -> None:
        if is_store(folder):
            raise DpdtError(f"{folder} is a Zarr store, which cannot grow step by step; record into another folder")
        self.about = {"observation_names": contract.observation_names, "action_names": contract.action_names}
        latest = next(filter(None, map(header_of, reversed(logs_in(folder)))), {})
        if any(latest.get(key) and latest[key] != names for key, names in self.about.items()):
            raise DpdtError(f"{folder} holds episodes whose dimensions are not this policy's; record into another")
        write_text(probe := folder / f".{secrets.token_hex(4)}", "")
        probe.unlink()
        self.folder, self.contract, self.writer = folder, contract, ThreadPoolExecutor(1)
        # Only one thread changes each counter, so they need no lock.
        self.queued_bytes = self.done_bytes = 0

    async def label(self, name: Any, *, success: bool) -> None:
        """Stores an episode's outcome. Returns once it is on the disk, and raises an error if it cannot be stored."""

        def write() -> None:
            if not (isinstance(name, str) and NAME.fullmatch(name) and (self.folder / f"{name}{LOG}").exists()):
                raise DpdtError(f"there is no recorded episode {name!r:.60}, so the outcome is not stored")
            word = next(word for word, value in OUTCOMES.items() if value == success)
            write_text(self.folder / f"{name}{OUTCOME}", f"{word}\n")

        try:
            await asyncio.wrap_future(self.writer.submit(write))
        except OSError as error:
            raise DpdtError(
                f"the outcome is not stored ({error.strerror}); send it again with episode {name}"
            ) from error


class Log:
    """Writes one episode's file."""

    def __init__(self, recorder: Recorder, **about: Any) -> None:
        self.name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}"
        # Why records were lost, if any were. Nothing is written after a loss, since a gap would make a false episode.
        self.loss: str | None = None
        self._recorder, self._is_dropped = recorder, False
        self._file: BinaryIO | None = None
        about |= recorder.about | {"sensed": recorder.contract.columns}
        self.add({"format": FORMAT, "format_version": FORMAT_VERSION, **about})

    def add(self, record: Mapping[str, Any]) -> None:
        recorder, size = self._recorder, STEP_BYTES + sum(map(np.size, record.get("images", {}).values()))
        self._is_dropped |= recorder.queued_bytes - recorder.done_bytes + size > MOST_WAITING_BYTES
        recorder.queued_bytes += (size := 0 if self._is_dropped else size)
        self.written: Future = recorder.writer.submit(self._write, None if self._is_dropped else dict(record), size)

    def _write(self, record: dict[str, Any] | None, size: int) -> None:
        try:
            if record is None:
                raise DpdtError("the disk is too slow")
            if not self.loss:
                self._file = self._file or (self._recorder.folder / f"{self.name}{LOG}").open("xb")
                if "images" in record:
                    record["images"] = {n: encoded(checked_image(n, each))[1] for n, each in record["images"].items()}
                self._file.write(msgpack.packb(record))
                self._file.flush()
        except Exception as error:  # whatever fails here, the client must hear of it
            self.loss = self.loss or str(error)
        if self._file and (self.loss or (record or {}).keys() & {"end", "closed"}):
            with suppress(OSError):
                self._file.close()
        self._recorder.done_bytes += size
