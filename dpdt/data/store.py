"""Writes a store: a Zarr v3 group with one sub-group per task. docs/formats.md gives the layout."""

import copy
import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.codecs import ZstdCodec
from zarr.storage import LocalStore

from dpdt.data.columns import CORE, MARKS
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.frame_archive import ArchiveWriter
from dpdt.data.robot import INTEGER_ACTIONS
from dpdt.errors import DpdtError
from dpdt.files import atomic, json_digest, link_or_copy, read_json
from dpdt.limits import DIMENSIONS, TASKS, check_limit

FORMAT = "dpdt-store"
FORMAT_VERSION = 3
# The arrays with one row an episode; all others have one a step.
BY_EPISODE = ("episode_ends", "final_observations", "episode_numbers", "success")
# The sub-group of a task that holds its frame archives.
FRAMES = "frames"
# A node's metadata, an array's chunk or a frame archive, after the folder of its node.
OWN_FILE = re.compile(r"(.+)/(?:zarr\.json|c(?:/\d+)+|[0-9a-f]{64}\.zip)")
CHUNK_ROWS = 8192
# Each append rewrites metadata and the last chunk, so episodes are gathered first.
BUFFER_BYTES = 32 * 2**20


def group_key(task: str) -> str:
    """Returns a folder name for any task name, distinct even where the file system ignores letter case."""
    slug = re.sub(r"[^a-z0-9_-]+", "-", task.lower()).strip("-_")[:60]
    digest = hashlib.sha256(task.encode(errors="backslashreplace")).hexdigest()
    return task if slug == task else f"{slug or 'task'}.{digest[:12]}"


def is_store(path: Path) -> bool:
    """Returns whether the path is a dpdt store, not just any Zarr group. A truncated manifest still names dpdt."""
    if not (path / "zarr.json").is_file():
        return False
    try:
        return read_json(path / "zarr.json")["attributes"]["format"] == FORMAT
    except (ValueError, RecursionError):
        return FORMAT.encode() in (path / "zarr.json").read_bytes()[:100]
    except (KeyError, TypeError):
        return False


@dataclass(frozen=True)
class Layout:
    """Holds the row shape of each column, which all episodes of a store share. An episode may lack the `MARKS`."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    cameras: tuple[str, ...] = ()

    @classmethod
    def of(cls, episode: Episode) -> "Layout":
        shapes = ((name, values.shape[1:]) for name, values in episode.columns.items() if name not in MARKS)
        return cls(tuple(shapes), tuple(episode.images))

    def __str__(self) -> str:
        shapes = dict(self.shapes)
        rewards = "with" if "rewards" in shapes else "without"
        extras = "".join(f" and {name} ({math.prod(shape)})" for name, shape in self.shapes if name not in CORE)
        sizes = f"{shapes['observations'][0]} state and {shapes['actions'][0]} action dimensions"
        cameras = f" and the camera{'s' * (len(self.cameras) > 1)} {', '.join(self.cameras)}" if self.cameras else ""
        return f"{sizes} {rewards} rewards{extras}{cameras}"


class _Folder(LocalStore):
    """Writes one array's files, but links those that the same array in the `earlier` store has already.

    An append therefore writes only its new chunks, and still never changes a file of the store that it replaces.
    """

    earlier: Path | None = None

    async def set(self, key: str, value: Buffer) -> None:
        path, content = self.root / key, value.to_bytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if self.earlier and (same := self.earlier / key).is_file() and same.read_bytes() == content:
            link_or_copy(same.resolve(), path)
        else:
            path.write_bytes(content)


class _TaskWriter:
    """Writes one task. Its group is made only at the first write, so that a refusal never waits for the disk."""

    def __init__(self, root: Path, earlier: Path, task: str) -> None:
        self.root, self.earlier, self.task = root, earlier, task
        self.steps = 0
        self.buffer: list[Episode] = []
        self.arrays: dict[str, Any] = {}
        self.digests: dict[str, Any] = {}
        self.by_episode: dict[str, list[np.ndarray]] = {name: [] for name in BY_EPISODE}
        # By camera, the digest of each episode's archive.
        self.archives: dict[str, list[str]] = {}

    @cached_property
    def group(self) -> Path:
        zarr.create_group(folder := self.root / group_key(self.task), zarr_format=3, attributes={"task": self.task})
        return folder

    @cached_property
    def frames(self) -> Path:
        zarr.create_group(self.group / FRAMES, zarr_format=3)
        return self.group / FRAMES

    def flush(self) -> None:
        if not self.buffer:
            return
        flat, self.buffer = Trajectories.of(self.buffer), []
        terminations, truncations = np.zeros((2, len(flat.actions)), dtype=bool)
        terminations[flat.episode_ends - 1] = flat.terminated
        truncations[flat.episode_ends - 1] = ~flat.terminated
        self._fill(mark for mark in MARKS if mark in flat.columns)
        for name, values in {**flat.columns, "terminations": terminations, "truncations": truncations}.items():
            self._append(name, values)
        self.by_episode["episode_ends"].append(flat.episode_ends + self.steps)
        self.by_episode["final_observations"].append(flat.final_observations)
        self.by_episode["episode_numbers"].append(flat.episode_numbers)
        self.by_episode["success"].append(flat.success)
        self.steps += len(flat.actions)

    def _fill(self, marks: Iterable[str]) -> None:
        """Pads these mark columns with zeros for the episodes so far that lack them."""
        for mark in marks:
            if missing := self.steps - (self.arrays[mark].shape[0] if mark in self.arrays else 0):
                self._append(mark, np.zeros(missing, np.float32))

    def finish(self, marks: Iterable[str]) -> dict[str, Any]:
        """Writes the task's remaining arrays, and returns its entry in the manifest."""
        self.flush()
        self._fill(marks)
        ends, finals, numbers, success = (np.concatenate(self.by_episode[name]) for name in BY_EPISODE)
        self._append("episode_ends", ends)
        if not np.isnan(finals).all():
            self._append("final_observations", finals)
        if (numbers >= 0).any():
            self._append("episode_numbers", numbers)
        # A plugin may have declared it a column, which is then written already.
        if (success >= 0).any() and "success" not in self.arrays:
            self._append("success", success)
        digests = {name: digest.hexdigest() for name, digest in self.digests.items()}
        counts = {"episodes": len(ends), "steps": self.steps}
        return {"name": self.task, "group": self.group.name, **counts, "sha256": digests} | (
            {"frames": self.archives} if self.archives else {}
        )

    def _append(self, name: str, values: np.ndarray) -> None:
        if name in self.arrays:
            self.arrays[name].append(values)
        else:
            folder = _Folder(self.group / name)
            folder.earlier = self.earlier / self.group.name / name
            self.arrays[name] = zarr.create_array(
                folder,
                data=values,
                chunks=(CHUNK_ROWS, *values.shape[1:]),
                dimension_names=["episode" if name in BY_EPISODE else "step", name][: values.ndim],
                compressors=ZstdCodec(level=1, checksum=True),
                config={"write_empty_chunks": True},
            )
        self.digests.setdefault(name, hashlib.sha256()).update(values.tobytes())


class StoreWriter:
    """Takes episodes of any task in any order, holding only a bounded buffer in memory.

    The names and `provenance` may be set at any time before the store is finished.
    """

    def __init__(self, path: Path, earlier: Path, archives: ArchiveWriter | None = None) -> None:
        self.observation_names: Sequence[str] | None = None
        self.action_names: Sequence[str] | None = None
        self.provenance: dict[str, Any] = {}
        self.archives = archives or ArchiveWriter()
        self._path, self._earlier = path, earlier
        self._cameras: dict[str, list[int]] = {}
        self._tasks: dict[str, _TaskWriter] = {}
        self._buffered_bytes = 0
        self._layout: Layout | None = None
        self._marks = set[str]()

    def add(self, task: str, episode: Episode) -> None:
        if not isinstance(task, str) or not task:
            raise DpdtError(f"a task's name must be non-empty text, not {task!r}")
        if not isinstance(episode, Episode):
            raise DpdtError(f"task {task!r} holds a {type(episode).__name__}; wrap each in `dpdt.Episode`")
        layout = Layout.of(episode)
        for name, shape in layout.shapes:
            check_limit(f"the width of {name}", math.prod(shape), DIMENSIONS)
        self._layout = self._layout or layout
        if layout != self._layout:
            raise DpdtError(
                f"task {task!r} has {layout}, but earlier episodes have {self._layout}; "
                "one store holds one layout, so convert them apart"
            )
        self._marks |= episode.extras.keys() & MARKS
        if task not in self._tasks:
            check_limit("the number of tasks", len(self._tasks) + 1, TASKS)
            self._tasks[task] = _TaskWriter(self._path, self._earlier, task)
        for camera, frames in episode.images.items():
            archive = self.archives.write(frames, self._tasks[task].frames)
            self._tasks[task].archives.setdefault(camera, []).append(archive.path.stem)
            if camera not in self._cameras:
                self._cameras[camera] = list(next(archive(range(1))).shape[:2])
        # A generator may fill the same arrays again for its next episode.
        self._tasks[task].buffer.append(copy.deepcopy(replace(episode, images={}) if episode.images else episode))
        self._buffered_bytes += episode.memory
        if self._buffered_bytes > BUFFER_BYTES:
            for each in self._tasks.values():
                each.flush()
            self._buffered_bytes = 0

    def sort_tasks(self, key: Callable[[str], Any]) -> None:
        """Sorts the tasks, which are otherwise listed in the order of their first episodes."""
        self._tasks = {task: self._tasks[task] for task in sorted(self._tasks, key=key)}

    def finish(self) -> None:
        if self._layout is None:
            raise DpdtError("there are no episodes to store")
        marks = [mark for mark in MARKS if mark in self._marks]
        shapes: dict[str, tuple[int, ...]] = dict(self._layout.shapes) | dict.fromkeys(marks, ())
        manifest: dict[str, Any] = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "observation_names": _names("observation", self.observation_names, shapes["observations"][0]),
            "action_names": _names("action", self.action_names, shapes["actions"][0]),
            "has_rewards": "rewards" in shapes,
            "columns": {name: list(shape) for name, shape in shapes.items()},
            **({"cameras": self._cameras} if self._cameras else {}),
            "provenance": _as_json(self.provenance),
            "tasks": [task.finish(marks) for task in self._tasks.values()],
        }
        zarr.create_group(self._path, zarr_format=3, attributes={**manifest, "sha256": json_digest(manifest)})


def _as_json(provenance: dict[str, Any]) -> Any:
    """Returns the provenance as it will be read back, so that the digest matches: JSON turns number keys into text."""
    try:
        return json.loads(json.dumps(provenance, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise DpdtError(f"provenance must be plain JSON values ({error})") from error


def _names(field: str, given: Sequence[str] | None, count: int) -> list[str]:
    if given is None:
        return [f"{field}_{index}" for index in range(count)]
    if len(given) != count:
        raise DpdtError(f"there are {len(given)} {field} names for {count} dimensions; give one name each")
    return [str(name) for name in given]


def _only_a_store(destination: Path) -> None:
    if not is_store(destination):
        raise DpdtError(f"{destination} already exists and is not a store, so it is left alone; choose another path")


def _keep_other_files(old: Path, new: Path) -> None:
    """Carries any files that a user put inside the old store over to the store that replaces it."""
    try:
        tasks = read_json(old / "zarr.json")["attributes"]["tasks"]
        folders = {"."} | {f"{t['group']}/{name}".rstrip("/") for t in tasks for name in ("", FRAMES, *t["sha256"])}
    except (ValueError, KeyError, TypeError):
        folders = None  # with a damaged manifest, only the files' names tell
    for path in sorted(old.rglob("*")):
        relative = path.relative_to(old)
        own = OWN_FILE.fullmatch(f"./{relative.as_posix()}")
        is_own = own and (folders is None or own[1].removeprefix("./") in folders)
        if is_own or (path.is_dir() and not path.is_symlink()):
            continue
        if os.path.lexists(new / relative):
            raise DpdtError(f"{path} is no part of the store, and the new store needs its name; move it")
        (new / relative).parent.mkdir(parents=True, exist_ok=True)
        link_or_copy(path, new / relative)


@contextmanager
def create_store(
    destination: Path, *, overwrite: bool = False, archives: ArchiveWriter | None = None
) -> Iterator[StoreWriter]:
    """Yields a writer whose store appears at `destination` only if the block succeeds."""
    with atomic(destination, overwrite=overwrite, check=_only_a_store) as draft:
        writer = StoreWriter(draft, destination, archives)
        yield writer
        writer.finish()
        if overwrite and is_store(destination):
            _keep_other_files(destination, draft)


def write_store(
    destination: str | PathLike[str],
    tasks: Mapping[str, Iterable[Episode]],
    *,
    observation_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    provenance: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes each task's episodes to a store that `data.source` can name. Generators are streamed."""
    check_limit("the number of tasks", len(tasks), TASKS)
    with create_store(Path(destination), overwrite=overwrite) as writer:
        writer.observation_names, writer.action_names = observation_names, action_names
        writer.provenance = dict(provenance or {})
        for task, episodes in tasks.items():
            empty = True
            for episode in episodes:
                writer.add(task, episode)
                empty = False
                if episode.has_integer_actions:
                    writer.provenance[INTEGER_ACTIONS] = True
            if empty:
                raise DpdtError(f"task {task!r} has no episodes; give it some or leave it out")
