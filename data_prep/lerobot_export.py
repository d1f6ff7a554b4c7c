"""Exports a store as a LeRobot v3 dataset, with a video for each episode and camera."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.formats.dpdt_store import LEROBOT
from data_prep.formats.lerobot import recognises
from data_prep.formats.lerobot_cameras import NEEDS_EXTRA
from data_prep.text import listed, one_line
from dpdt.data.episodes import Episode
from dpdt.data.frame_archive import encoded
from dpdt.data.frames import Frames
from dpdt.data.reading import Store
from dpdt.errors import DpdtError
from dpdt.files import atomic, write_json
from dpdt.progress import progress

FILES_A_CHUNK = 1000
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
COLOURS_A_SIDE = 8


def _only_a_dataset(destination: Path) -> None:
    if not recognises(destination, b""):
        raise DpdtError(f"{destination} is not a LeRobot dataset, so it is not overwritten; choose another path")


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_video(
    frames: Frames, path: Path, rate: float, size: Sequence[int], codec: str = "h264", pixels: str | None = None
) -> None:
    import av

    # The AV1 encoder would print its settings for every video.
    os.environ.setdefault("SVT_LOG", "1")
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        # LeRobot seeks to single frames, and so wants key frames close together.
        stream: Any = container.add_stream(codec, Fraction(rate).limit_denominator(1001), {"crf": "18", "g": "2"})
        stream.height, stream.width = size
        stream.pix_fmt = pixels or ("yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p")
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")))
        container.mux(stream.encode())


def _colours(frames: Frames) -> np.ndarray:
    """Returns a sample of the images' colours, scaled from 0 to 1."""
    some = frames.picked(np.arange(0, len(frames), 10))
    grids = [image[:: -(-len(image) // COLOURS_A_SIDE), :: -(-image.shape[1] // COLOURS_A_SIDE)] for image in some]
    return np.concatenate([each.reshape(-1, 3, 1, 1) for each in grids]) / np.float32(255)


def _columns(episode: Episode, index: int, first_row: int, task: int, rate: float, outcomes: set) -> dict[str, Any]:
    steps = np.arange(len(episode))
    is_last = steps == steps[-1]
    # A flag has no way to say "unknown", so a store with some such episodes gets numbers, and -1 for them.
    success = np.full(len(steps), -1 if episode.success is None else is_last & episode.success)
    return {
        "observation.state": episode.observations,
        "action": episode.actions,
        **({} if episode.rewards is None else {"next.reward": episode.rewards}),
        "next.done": is_last,
        "next.truncated": is_last & (not episode.terminated),
        **({"next.success": success.astype(np.int64 if None in outcomes else bool)} if outcomes - {None} else {}),
        **episode.extras,
        "timestamp": (steps / rate).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full(len(steps), index),
        "index": first_row + steps,
        "task_index": np.full(len(steps), task),
    }


def _cells(values: np.ndarray) -> pa.Array:
    """Converts a column to Arrow. A vector of one value becomes a scalar, as LeRobot expects."""
    if values.shape[1] == 1:
        return pa.array(values.ravel())
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def _statistics(parts: Sequence[np.ndarray]) -> dict[str, Any]:
    values = np.concatenate(parts, dtype=np.float64)
    found = {name: getattr(values, name)(0) for name in ("min", "max", "mean", "std")}
    found |= {f"q{share:02}": np.percentile(values, share, axis=0) for share in (1, 10, 50, 90, 99)}
    return {name: np.atleast_1d(value).tolist() for name, value in found.items()} | {"count": [len(values)]}


def _write_tasks(tasks: Sequence[str], path: Path) -> None:
    """Writes the task sentences as the index of a pandas table, which is how LeRobot reads them."""
    index = "__index_level_0__"
    columns: list[dict[str, Any]] = [
        {"name": "task_index", "field_name": "task_index", "pandas_type": "int64", "numpy_type": "int64"},
        {"name": None, "field_name": index, "pandas_type": "unicode", "numpy_type": "object"},
    ]
    about = {"index_columns": [index], "column_indexes": [], "columns": [c | {"metadata": None} for c in columns]}
    table = pa.table({"task_index": range(len(tasks)), index: tasks}, metadata={"pandas": json.dumps(about)})
    pq.write_table(table, _made(path))


@dataclass(frozen=True)
class _Schema:
    """Holds what LeRobot needs two datasets to share before it merges them, and the features of each of our columns."""

    robot_type: str | None
    fps: float
    features: dict[str, Any]
    keys: dict[str, list[str]]

    @classmethod
    def of(cls, store: Store, columns: dict[str, np.ndarray], rate: float) -> "_Schema":
        names = {"observation.state": store.observation_names, "action": store.action_names}
        features: dict[str, Any] = {
            key: {"dtype": str(values.dtype), "shape": [values[0].size], "names": names.get(key)}
            for key, values in columns.items()
        }
        for camera, (height, width) in store.cameras.items():
            features[f"observation.images.{camera}"] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {"video.height": height, "video.width": width, "video.codec": "h264", "video.fps": rate},
            }
        return cls(None, rate, features, {})

    def features_of(self, column: str) -> list[str]:
        return [key for key in self.keys.get(column, [column]) if key in self.features]

    def lacking(self, ours: "_Schema") -> list[str]:
        """Returns what a dataset of this schema has that our columns cannot give."""
        filled = []
        for column, own in ours.features.items():
            keys = self.features_of(column)
            shapes = [self.features[key].get("shape", ()) for key in keys]
            # An image's channels may come first or last.
            if sum(map(math.prod, shapes)) == math.prod(own["shape"]) and {*map(len, shapes)} == {len(own["shape"])}:
                filled += keys
        rate = [] if self.fps == ours.fps else [f"the rate of {self.fps} Hz"]
        return [key for key in self.features if key not in filled] + rate

    def arranged(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self.features_of("next.truncated"):
            # With no flag beside it to say otherwise, `done` is read as the end of the task itself.
            columns = columns | {"next.done": columns["next.done"] & ~columns["next.truncated"]}
        found = {}
        for column, values in columns.items():
            rest = values.reshape(len(values), -1)
            for key in self.features_of(column):
                own, rest = np.hsplit(rest, self.features[key]["shape"])
                found[key] = own.astype(self.features[key]["dtype"])
        return found


def _schema_for(store: Store, ours: _Schema) -> tuple[_Schema, list[str]]:
    """Returns the schema of the store's source if it has one that can be filled, or else ours with the reason."""
    if LEROBOT not in store.provenance:
        return ours, []
    theirs = _Schema(**store.provenance[LEROBOT])
    if lacking := theirs.lacking(ours):
        problem = f"the store lacks, or has changed, {listed(lacking)}"
        return ours, [one_line(f"warning: LeRobot will not merge this dataset with its source, since {problem}")]
    return theirs, []


def export_lerobot(store: Store, destination: Path, rate: float | None = None, *, overwrite: bool = False) -> list[str]:
    """Writes the dataset and returns any warnings. A store made from a LeRobot dataset gets that one's features."""
    if not (rate := rate or store.provenance.get("rate")):
        raise DpdtError(f"{store.path} does not say how many steps make a second; give --rate")
    if store.cameras and not find_spec("av"):
        raise DpdtError(NEEDS_EXTRA)
    rate = int(rate) if rate == int(rate) else rate
    episodes = [(task, episode) for task in store.tasks for episode in store.load(task)]
    seen: dict[str, list[np.ndarray]] = {}
    entries, rows, outcomes = [], 0, {episode.success for _, episode in episodes}
    schema, warnings = _schema_for(store, _Schema.of(store, _columns(episodes[0][1], 0, 0, 0, rate, outcomes), rate))
    with (
        atomic(destination, overwrite=overwrite, check=_only_a_dataset, own=("data", "meta", "videos")) as draft,
        progress("Exporting", len(episodes)) as report,
    ):
        for index, (task, episode) in enumerate(episodes):
            place = {"chunk_index": index // FILES_A_CHUNK, "file_index": index % FILES_A_CHUNK}
            columns = schema.arranged(_columns(episode, index, rows, store.tasks.index(task), rate, outcomes))
            cells = {key: _cells(values) for key, values in columns.items()}
            entry: dict[str, Any] = {"episode_index": index, "tasks": [task], "length": len(episode)}
            entry |= {"dataset_from_index": rows, "dataset_to_index": rows + len(episode)}
            entry |= {f"data/{name}": value for name, value in place.items()}
            if outcomes - {None} and not schema.features_of("next.success"):
                entry["success"] = episode.success
            for camera, frames in episode.images.items():
                [key] = schema.features_of(f"observation.images.{camera}")
                columns[key], video = _colours(frames), schema.features[key].get("info") or {}
                if schema.features[key]["dtype"] == "image":
                    cells[key] = pa.array([{"bytes": encoded(image)[1], "path": ""} for image in frames])
                    continue
                # LeRobot joins videos without encoding them again, so ours need the codec of theirs.
                path, codec = _made(draft / VIDEO_PATH.format(video_key=key, **place)), video.get("video.codec", "h264")
                write_video(frames, path, rate, store.cameras[camera], codec, video.get("video.pix_fmt"))
                span = place | {"from_timestamp": 0.0, "to_timestamp": len(episode) / rate}
                entry |= {f"videos/{key}/{name}": value for name, value in span.items()}
            pq.write_table(pa.table(cells), _made(draft / DATA_PATH.format(**place)))
            for key, values in columns.items():
                seen.setdefault(key, []).append(values)
                entry |= {f"stats/{key}/{name}": value for name, value in _statistics([values]).items()}
            entries.append(entry | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
            rows += len(episode)
            report(index + 1)
        pq.write_table(pa.Table.from_pylist(entries), _made(draft / "meta/episodes/chunk-000/file-000.parquet"))
        _write_tasks(store.tasks, draft / "meta/tasks.parquet")
        write_json(draft / "meta/stats.json", {key: _statistics(parts) for key, parts in seen.items()})
        info = {
            "codebase_version": "v3.0",
            "robot_type": schema.robot_type,
            "total_episodes": len(episodes),
            "total_frames": rows,
            "total_tasks": len(store.tasks),
            "chunks_size": FILES_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": rate,
            "splits": {"train": f"0:{len(episodes)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if store.cameras else None,
            "features": schema.features,
        }
        write_json(draft / "meta/info.json", info)
    return warnings
