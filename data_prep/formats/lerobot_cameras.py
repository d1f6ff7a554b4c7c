"""Reads LeRobot images from one video per episode (v2), spans of shared videos (v3), or cells of the tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from data_prep.formats.base import Fault, Reading, file_version, first_bytes
from data_prep.formats.fields import WITHOUT, chosen_cameras, is_rgb
from dpdt.data.frames import Frames, decoded
from dpdt.errors import DpdtError

NEEDS_EXTRA = "videos need the cameras extra: pip install '.[cameras]' in the dpdt checkout"


def _decoded_from(container: Any, stream: Any, seconds: float, tolerance: float) -> Iterator[Any]:
    """Decodes from `seconds` or earlier. In an open GOP, frames just before a keyframe need the previous GOP."""
    origin, margin = stream.start_time or 0, 0.0
    while True:
        container.seek(origin + int(max(seconds - margin, 0) / stream.time_base), stream=stream)
        first = list(islice(frames := container.decode(stream), 1))
        if margin >= seconds or (first and (first[0].pts - origin) * stream.time_base < seconds + tolerance):
            return chain(first, frames)
        margin = 2 * margin + 0.25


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

    def spare_frames(self) -> int:
        """Counts the frames beyond the last step from the file's index alone, so faults show before any long work."""
        if not self.file.exists():
            raise self._fault("is missing")
        first_bytes(self.file, self.called)
        with self._opened() as (_, stream):
            held = stream.frames - round(self.start * self.rate) if stream.frames else self.steps
        frames = held if self.end is None else min(held, round((self.end - self.start) * self.rate))
        # Some writers give the time of the last frame as the end, and not that of the one after.
        if min(held, frames + 1) < self.steps:
            raise self._fault(f"has {max(frames, 0):,} frames for {self.steps:,} steps")
        return max(frames - self.steps, 0)

    def images(self, rows: range) -> Iterator[np.ndarray]:
        with self._opened() as (container, stream):
            origin, row = stream.start_time or 0, rows.start
            for frame in _decoded_from(container, stream, self.start + row / self.rate, 0.5 / self.rate):
                place = (float((frame.pts - origin) * stream.time_base) - self.start) * self.rate
                if place < rows.start - 0.5:
                    continue
                if abs(place - row) >= 0.5:
                    raise self._fault(f"has no frame at the time of step {row:,}, so it does not line up")
                yield frame.to_ndarray(format="rgb24")
                if (row := row + 1) == rows.stop:
                    return
        raise self._fault(f"ends after {row:,} frames of {self.steps:,}")


LONG_VIDEO = Fault(
    "a video has more frames than its episode has steps",
    "its first frames were kept; check that they are the right take",
)
V2_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def kept_cameras(path: Path, features: dict[str, Any], reading: Reading) -> dict[str, str]:
    """Returns the cameras to read. If the dataset has no video files, video cameras are skipped unless named."""
    kinds = {key: about.get("dtype") for key, about in features.items() if is_rgb(about.get("shape") or ())}
    cameras = chosen_cameras((key for key in kinds if kinds[key] in ("video", "image")), reading)
    if not any(kinds[key] == "video" for key in cameras.values()):
        return cameras
    if reading.cameras is not None or any((path / "videos").rglob("*.mp4")):
        if not find_spec("av"):
            raise DpdtError(f"{NEEDS_EXTRA}, {WITHOUT}")
        return cameras
    reading.note("No videos were read: there are none under videos/")
    return {name: key for name, key in cameras.items() if kinds[key] == "image"}


def _locate(starts: np.ndarray, rows: range) -> Iterator[tuple[int, range]]:
    """Yields each part that holds some of the rows, with its local range of them. `starts` ends with the total."""
    for part in range(int(np.searchsorted(starts, rows.start, side="right")) - 1, len(starts) - 1):
        if starts[part] >= rows.stop:
            return
        yield part, range(max(rows.start - starts[part], 0), min(rows.stop, starts[part + 1]) - starts[part])


def _clips(
    path: Path, info: dict[str, Any], described: dict[int, Any], camera: str, key: str, lengths: dict[int, int]
) -> Iterator[Clip]:
    wanted = [f"videos/{key}/{name}" for name in ("chunk_index", "file_index", "from_timestamp", "to_timestamp")]
    template = info.get("video_path") or V2_PATH
    for episode, steps in lengths.items():
        chunk, file, start, end = map(described.get(episode, {}).get, wanted)
        if "file_index" in template and file is None:
            raise DpdtError(f"episode {episode}, camera {camera}: meta/episodes names no video; restore it, {WITHOUT}")
        # Some v2 datasets call an episode's chunk by v3's name.
        own = episode // info.get("chunks_size", 1000)
        numbers = {"episode_chunk": own, "chunk_index": own if chunk is None else chunk, "file_index": file}
        name = template.format(video_key=key, episode_index=episode, **numbers)
        yield Clip(path / name, f"episode {episode}, camera {camera}: {name}", steps, info["fps"], start or 0, end)


def _check(clips: list[Clip], reading: Reading) -> None:
    for clip in clips:
        if spare := clip.spare_frames():
            reading.found(LONG_VIDEO, f"{clip.called.partition(':')[0]}, {spare:,} more")
    for first, second in pairwise(sorted(clips, key=lambda clip: (clip.file, clip.start))):
        if first.file == second.file and round((second.start - first.start) * first.rate) < first.steps:
            raise DpdtError(f"{second.called} shares frames with {first.called}; mend meta/episodes, {WITHOUT}")


def _filmed(clips: list[Clip]) -> Frames:
    starts = np.cumsum([0, *(clip.steps for clip in clips)])

    def read(rows: range) -> Iterator[np.ndarray]:
        for part, own in _locate(starts, rows):
            yield from clips[part].images(own)

    def version(rows: range) -> str:
        return str([(file_version(clips[part].file), clips[part].start, own) for part, own in _locate(starts, rows)])

    return Frames(read, range(starts[-1]), version)


def _embedded(
    files: list[Path], starts: np.ndarray, episodes: np.ndarray, camera: str, key: str, rows: range
) -> Iterator[np.ndarray]:
    row = rows.start
    for part, own in _locate(starts, rows):
        with pq.ParquetFile(files[part], buffer_size=2**20, pre_buffer=False) as file:
            edges = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))])
            for group, inner in _locate(edges, own):
                batches = file.iter_batches(64, row_groups=[group], columns=[key], use_threads=False)
                for cell in islice((cell for batch in batches for cell in batch[0]), inner.start, inner.stop):
                    if not (content := (cell.as_py() or {}).get("bytes")):
                        raise DpdtError(
                            f"episode {episodes[row]}, camera {camera}: an image is missing; restore it, {WITHOUT}"
                        )
                    yield decoded(content)
                    row += 1


def _embedded_version(files: list[Path], starts: np.ndarray, key: str, rows: range) -> str:
    return str([(file_version(files[part]), key, own) for part, own in _locate(starts, rows)])


def camera_frames(
    path: Path,
    info: dict[str, Any],
    described: dict[int, Any],
    files: list[Path],
    cameras: dict[str, str],
    reading: Reading,
) -> dict[str, Frames]:
    """Returns each camera's frames, which span all the rows of the dataset."""
    if not cameras:
        return {}
    episodes = np.concatenate([pq.ParquetFile(file).read(["episode_index"])[0].to_numpy() for file in files])
    firsts = np.flatnonzero(np.diff(episodes, prepend=-1))
    lengths = dict(zip(episodes[firsts].tolist(), np.diff(firsts, append=len(episodes)).tolist(), strict=True))
    frames, starts = {}, np.cumsum([0, *(pq.read_metadata(file).num_rows for file in files)])
    for camera, key in cameras.items():
        if info["features"][key]["dtype"] == "image":
            read = partial(_embedded, files, starts, episodes, camera, key)
            frames[camera] = Frames(read, range(len(episodes)), partial(_embedded_version, files, starts, key))
            continue
        clips = list(_clips(path, info, described, camera, key, lengths))
        _check(clips, reading)
        frames[camera] = _filmed(clips)
    return frames
