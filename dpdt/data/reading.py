"""Reads a store. Zarr reads a missing chunk as zeros, so every array is checked against its digest."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dpdt.data.columns import COLUMNS
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.frame_archive import FrameArchive
from dpdt.data.frames import Frames
from dpdt.data.recording import is_recording, read_recording
from dpdt.data.store import BY_EPISODE, CHUNK_ROWS, FORMAT_VERSION, FRAMES, is_store
from dpdt.errors import DpdtError, nearest_choice
from dpdt.files import json_digest
from dpdt.limits import ARRAY_BYTES, check_limit

READ_ROWS = 8 * CHUNK_ROWS
DTYPES = {
    "terminations": "bool",
    "truncations": "bool",
    "episode_ends": "int64",
    "episode_numbers": "int64",
    "success": "int8",
}


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not is_store(path):
            if (path / "zarr.json").is_file():
                raise DpdtError(f"{path} is a Zarr group but not a dpdt store; write one with `dpdt.write_store`")
            raise DpdtError(f"{path} is not a store; make one with `dpdt convert`")
        with self._damage_in("zarr.json"):
            self._root = zarr.open_group(path, mode="r", zarr_format=3)
            manifest: dict[str, Any] = dict(self._root.attrs)
            if manifest["format_version"] > FORMAT_VERSION:
                raise DpdtError(
                    f"{path} has store format {manifest['format_version']}, "
                    f"but this dpdt reads up to {FORMAT_VERSION}; upgrade dpdt"
                )
            if manifest.pop("sha256") != json_digest(manifest):
                raise ValueError("it does not match its digest")
            self.observation_names: list[str] = manifest["observation_names"]
            self.action_names: list[str] = manifest["action_names"]
            self.has_rewards: bool = manifest["has_rewards"]
            # The shape of one row of each column. Format 1 lists none: it has only these.
            core = {"observations": [len(self.observation_names)], "actions": [len(self.action_names)]}
            core |= {"rewards": []} if self.has_rewards else {}
            self._stored: dict[str, list[int]] = manifest.get("columns") or core
            # Format 2 could hold success only a step at a time. It is the outcome, as in `Episode`.
            self.columns = {name: row for name, row in self._stored.items() if name != "success" or name in COLUMNS}
            # The height and width of each camera's first image.
            self.cameras: dict[str, list[int]] = manifest.get("cameras", {})
            self.provenance: dict[str, Any] = manifest["provenance"]
            self._entries = {entry["name"]: entry for entry in manifest["tasks"]}
        self.tasks: list[str] = list(self._entries)

    def load(self, task: str, kept: np.ndarray | None = None) -> Trajectories:
        """Returns the task's episodes, or only those that `kept` marks. The others are never all in memory."""
        if task not in self._entries:
            raise DpdtError(f"{self.path} has no task {task!r}; {nearest_choice(task, self.tasks)}")
        entry = self._entries[task]
        lengths = np.diff(self._read(entry, "episode_ends"), prepend=0)
        kept = np.ones(len(lengths), bool) if kept is None else kept
        marks = {"episodes": kept, "steps": np.repeat(kept, lengths)}
        fields = {f: self._read(entry, f, marks[self._unit(f)]) for f in entry["sha256"] if f != "episode_ends"}
        ends = lengths[kept].cumsum()
        success = fields.get("success", np.full(len(ends), -1, np.int8))
        if "success" in self._stored:
            success = np.array([steps.max() >= 0.5 for steps in np.split(success, ends[:-1])], np.int8)
        return Trajectories(
            {name: fields[name] for name in self.columns},
            ends,
            fields["terminations"][ends - 1],
            fields.get("final_observations", np.full((len(ends), len(self.observation_names)), np.nan, np.float32)),
            fields.get("episode_numbers", np.full(len(ends), -1)),
            {
                camera: [Frames(archives[n], range(lengths[n])) for n in np.flatnonzero(kept)]
                for camera, archives in self.archives(task).items()
            },
            success,
        )

    def archives(self, task: str) -> dict[str, list[FrameArchive]]:
        """Returns the frame archive of each of the task's episodes, by camera."""
        folder, digests = self.path / self._entries[task]["group"] / FRAMES, self._entries[task].get("frames", {})
        return {camera: [FrameArchive(folder / f"{digest}.zip") for digest in each] for camera, each in digests.items()}

    def episodes(self, task: str) -> int:
        return self._entries[task]["episodes"]

    def numbers(self, task: str) -> np.ndarray:
        """Returns the number that each episode has in its source, or -1 if it has none."""
        entry = self._entries[task]
        has_any = "episode_numbers" in entry["sha256"]
        return self._read(entry, "episode_numbers") if has_any else np.full(entry["episodes"], -1)

    def origins(self, task: str) -> list[int | None]:
        """Returns each episode's index in the provenance's `inputs`, or None where that is unknown.

        A script can copy one store's provenance to another, so it counts only if it fits the episodes.
        """
        runs = self.provenance.get("origins", {}).get(task, ())
        found = [index for index, count in runs for _ in range(count)]
        return found if len(found) == self.episodes(task) else [None] * self.episodes(task)

    def digest(self, task: str) -> str:
        """Returns a digest of the task's episodes, which does not depend on what else the store holds."""
        return json_digest([self._entries[task].get(part) for part in ("sha256", "frames")])

    def _unit(self, field: str) -> str:
        return "episodes" if field in BY_EPISODE and field not in self._stored else "steps"

    def _read(self, entry: dict[str, Any], field: str, wanted: np.ndarray | None = None) -> np.ndarray:
        key = f"{entry['group']}/{field}"
        row = self._stored.get("observations" if field == "final_observations" else field, [])
        shape = (entry[self._unit(field)], *row)
        with self._damage_in(key):
            array = self._root[key]
            if not isinstance(array, zarr.Array) or array.shape != shape or array.chunks != (CHUNK_ROWS, *row):
                raise ValueError("its shape is not the recorded one")
            # The digest covers bytes only, and the same bytes are other numbers under another type.
            if array.dtype != ("float32" if field in self._stored else DTYPES.get(field, "float32")):
                raise ValueError("its type is not the recorded one")
            check_limit(f"{self.path}: the size in bytes of {key}", array.nbytes, ARRAY_BYTES)
            if sum(file.is_file() for file in (self.path / key / "c").rglob("*")) < array.nchunks:
                raise ValueError("a chunk is missing")
            wanted = np.ones(shape[0], bool) if wanted is None else wanted
            values, digest, filled = np.empty((wanted.sum(), *row), array.dtype), hashlib.sha256(), 0
            for first in range(0, shape[0], READ_ROWS):
                block, own = np.ascontiguousarray(array[first : first + READ_ROWS]), wanted[first : first + READ_ROWS]
                digest.update(block.data)
                values[filled : (filled := filled + own.sum())] = block if own.all() else block[own]
            if digest.hexdigest() != entry["sha256"][field]:
                raise ValueError("it does not match its digest")
        return values

    @contextmanager
    def _damage_in(self, part: str) -> Iterator[None]:
        try:
            yield
        except DpdtError:
            raise
        except Exception as error:  # Zarr and its codecs share no error type
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise DpdtError(f"{self.path} is damaged in {part} ({cause}); restore it or make it again") from error


def read_store(path: str | PathLike[str]) -> dict[str, list[Episode]]:
    """Returns each task's episodes from a store or a host's recording. Images are read only when asked for."""
    if not is_store(Path(path)) and is_recording(Path(path)):
        tasks: dict[str, list[Episode]] = {}
        for recorded in read_recording(Path(path)):
            tasks.setdefault(recorded.header["task"], []).append(recorded.episode)
        return tasks
    store = Store(Path(path))
    return {task: list(store.load(task)) for task in store.tasks}
