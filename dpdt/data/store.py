"""Writing a store: a Zarr v3 group with a sub-group a task. docs/formats.md gives the layout."""

import copy
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from dpdt.data.episodes import Episode, Trajectories
from dpdt.errors import DpdtError
from dpdt.files import atomic, json_digest
from dpdt.limits import TASKS, check_limit

FORMAT = "dpdt-store"
FORMAT_VERSION = 1
CHUNK_ROWS = 8192
# Each append rewrites metadata and the last chunk, so episodes are gathered first.
BUFFER_BYTES = 32 * 2**20


def group_key(task: str) -> str:
    """A folder name for any task name, distinct even where the file system ignores letter case."""
    slug = re.sub(r"[^a-z0-9_-]+", "-", task.lower()).strip("-_")[:60]
    digest = hashlib.sha256(task.encode(errors="backslashreplace")).hexdigest()
    return task if slug == task else f"{slug or 'task'}.{digest[:12]}"


def is_store(path: Path) -> bool:
    return (path / "zarr.json").is_file()


class _TaskWriter:
    def __init__(self, group: zarr.Group) -> None:
        self.group = group
        self.steps = self.episodes = 0
        self.arrays: dict[str, Any] = {}
        self.digests: dict[str, Any] = {}

    def append(self, episodes: list[Episode]) -> None:
        flat = Trajectories.of(episodes)
        terminations, truncations = np.zeros((2, len(flat.actions)), dtype=bool)
        terminations[flat.episode_ends - 1] = flat.terminated
        truncations[flat.episode_ends - 1] = ~flat.terminated
        fields = {
            "observations": flat.observations,
            "actions": flat.actions,
            "rewards": flat.rewards,
            "terminations": terminations,
            "truncations": truncations,
            "episode_ends": flat.episode_ends + self.steps,
        }
        for field, values in fields.items():
            if values is None:
                continue
            if field not in self.arrays:
                self.digests[field] = hashlib.sha256()
                self.arrays[field] = self.group.create_array(
                    field,
                    shape=(0, *values.shape[1:]),
                    chunks=(CHUNK_ROWS, *values.shape[1:]),
                    dtype=values.dtype,
                    dimension_names=["episode" if field == "episode_ends" else "step", field][: values.ndim],
                    compressors=ZstdCodec(level=1, checksum=True),
                    config={"write_empty_chunks": True},
                )
            self.arrays[field].append(values)
            self.digests[field].update(values.tobytes())
        self.steps += len(flat.actions)
        self.episodes += len(flat)


class StoreWriter:
    """Takes episodes of any task in any order, holding only a bounded buffer in memory.

    The names and `provenance` may be set at any time before the store is finished.
    """

    def __init__(self, path: Path) -> None:
        self.observation_names: Sequence[str] | None = None
        self.action_names: Sequence[str] | None = None
        self.provenance: dict[str, Any] = {}
        self._root = zarr.open_group(path, mode="w-", zarr_format=3)
        self._tasks: dict[str, _TaskWriter] = {}
        self._buffer: dict[str, list[Episode]] = {}
        self._buffered_bytes = 0
        self._shape: tuple[int, int, bool] | None = None

    def add(self, task: str, episode: Episode) -> None:
        if not isinstance(task, str) or not task:
            raise DpdtError(f"a task's name must be non-empty text, not {task!r}")
        if not isinstance(episode, Episode):
            raise DpdtError(f"task {task!r} holds a {type(episode).__name__}; wrap each in `dpdt.Episode`")
        shape = (episode.observations.shape[1], episode.actions.shape[1], episode.rewards is not None)
        self._shape = self._shape or shape
        if shape != self._shape:
            raise DpdtError(
                f"task {task!r} has {_describe(*shape)}, but earlier episodes have "
                f"{_describe(*self._shape)}; one store holds one layout, so convert them apart"
            )
        if task not in self._tasks:
            check_limit("the number of tasks", len(self._tasks) + 1, TASKS)
            self._tasks[task] = _TaskWriter(self._root.create_group(group_key(task), attributes={"task": task}))
        # A generator may fill the same arrays again for its next episode.
        self._buffer.setdefault(task, []).append(copy.deepcopy(episode))
        # The constant stands for the Python objects, which outweigh a very short episode.
        self._buffered_bytes += episode.observations.nbytes + episode.actions.nbytes + 1000
        if self._buffered_bytes > BUFFER_BYTES:
            self._flush()

    def sort_tasks(self, key: Callable[[str], Any]) -> None:
        """Tasks are otherwise listed in the order of their first episodes."""
        self._tasks = {task: self._tasks[task] for task in sorted(self._tasks, key=key)}

    def _flush(self) -> None:
        for task, episodes in self._buffer.items():
            self._tasks[task].append(episodes)
        self._buffer, self._buffered_bytes = {}, 0

    def finish(self) -> None:
        if self._shape is None:
            raise DpdtError("there are no episodes to store")
        self._flush()
        manifest: dict[str, Any] = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "observation_names": _names("observation", self.observation_names, self._shape[0]),
            "action_names": _names("action", self.action_names, self._shape[1]),
            "has_rewards": self._shape[2],
            "provenance": _as_json(self.provenance),
            "tasks": [
                {
                    "name": name,
                    "group": task.group.basename,
                    "episodes": task.episodes,
                    "steps": task.steps,
                    "sha256": {field: digest.hexdigest() for field, digest in task.digests.items()},
                }
                for name, task in self._tasks.items()
            ],
        }
        self._root.update_attributes({**manifest, "sha256": json_digest(manifest)})


def _describe(states: int, actions: int, rewards: bool) -> str:
    return f"{states} observation and {actions} action dimensions {'with' if rewards else 'without'} rewards"


def _as_json(provenance: dict[str, Any]) -> Any:
    """As it will be read back, or the digest would not match: JSON turns number keys into text."""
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


@contextmanager
def create_store(destination: Path, *, overwrite: bool = False) -> Iterator[StoreWriter]:
    """A writer whose store appears at `destination` only if the block succeeds."""
    if overwrite and destination.exists() and not is_store(destination):
        raise DpdtError(f"{destination} exists and is not a store, so it is not overwritten; choose another path")
    with atomic(destination, overwrite=overwrite) as draft:
        writer = StoreWriter(draft)
        yield writer
        writer.finish()


def write_store(
    destination: str | PathLike[str],
    tasks: Mapping[str, Iterable[Episode]],
    *,
    observation_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    provenance: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write each task's episodes to a store that `data.source` can name. Generators are streamed."""
    with create_store(Path(destination), overwrite=overwrite) as writer:
        writer.observation_names, writer.action_names = observation_names, action_names
        writer.provenance = dict(provenance or {})
        for task, episodes in tasks.items():
            empty = True
            for episode in episodes:
                writer.add(task, episode)
                empty = False
            if empty:
                raise DpdtError(f"task {task!r} has no episodes; give it some or leave it out")
