"""A stretch of a video file, as an episode's pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.formats.cameras import WITHOUT
from data_prep.formats.heads import head_of
from dpdt.errors import DpdtError

NEEDS_EXTRA = "videos need the cameras extra: pip install '.[cameras]' in the dpdt checkout"


@dataclass(frozen=True)
class Clip:
    file: Path
    # Its episode, camera and file, for messages.
    called: str
    steps: int
    rate: float
    # In seconds. With no end, it is the whole file.
    start: float = 0
    end: float | None = None

    def _fault(self, problem: str) -> DpdtError:
        return DpdtError(f"{self.called} {problem}; fetch or record it again, {WITHOUT}")

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        import av

        try:
            with self.file.open("rb") as file, av.open(file, mode="r", format="mp4") as container:
                yield container, container.streams.video[0]
        except (av.FFmpegError, IndexError) as error:
            raise self._fault("is cut short or is no MP4 video") from error

    def check(self) -> None:
        """From the file's index alone, so that a fault shows before any long work."""
        if not self.file.exists():
            raise self._fault("is missing")
        head_of(self.file, self.called)
        with self._opened() as (_, stream):
            held = stream.frames - round(self.start * self.rate) if stream.frames else self.steps
        frames = held if self.end is None else min(held, round((self.end - self.start) * self.rate))
        if frames != self.steps:
            raise self._fault(f"has {max(frames, 0):,} frames for {self.steps:,} steps")

    def pictures(self, rows: range) -> Iterator[np.ndarray]:
        with self._opened() as (container, stream):
            origin, row = stream.start_time or 0, rows.start
            container.seek(origin + int((self.start + row / self.rate) / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                place = (float((frame.pts - origin) * stream.time_base) - self.start) * self.rate
                if place < rows.start - 0.5:
                    continue
                if abs(place - row) >= 0.5:
                    raise self._fault(f"has no frame at the time of step {row:,}, so it does not line up")
                yield frame.to_ndarray(format="rgb24")
                if (row := row + 1) == rows.stop:
                    return
        raise self._fault(f"ends after {row:,} frames of {self.steps:,}")
