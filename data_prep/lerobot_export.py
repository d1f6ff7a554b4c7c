"""Exports a store as a LeRobot v3 dataset, with a video for each episode and camera."""

import json
from collections.abc import Sequence
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.formats.lerobot import recognises
from data_prep.formats.lerobot_cameras import NEEDS_EXTRA
from dpdt.data.episodes import Episode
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


def write_video(frames: Frames, path: Path, rate: float, size: Sequence[int]) -> np.ndarray:
    """Writes the frames as an H.264 video, and returns a sample of their colours, scaled from 0 to 1."""
    import av

    colours = []
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        # LeRobot seeks to single frames, and so wants key frames close together.
        stream: Any = container.add_stream("h264", Fraction(rate).limit_denominator(1001), {"crf": "18", "g": "2"})
        stream.height, stream.width = size
        stream.pix_fmt = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"
        for number, image in enumerate(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")))
            if number % 10 == 0:
                colours.append(image[:: -(-size[0] // COLOURS_A_SIDE), :: -(-size[1] // COLOURS_A_SIDE)])
        container.mux(stream.encode())
    return np.concatenate([each.reshape(-1, 3, 1, 1) for each in colours]) / np.float32(255)


def _columns(episode: Episode, index: int, first_row: int, task: int, rate: float) -> dict[str, np.ndarray]:
    steps = np.arange(len(episode))
    is_last = steps == steps[-1]
    return {
        "observation.state": episode.observations,
        "action": episode.actions,
        **({} if episode.rewards is None else {"next.reward": episode.rewards}),
        "next.done": is_last,
        "next.truncated": is_last & (not episode.terminated),
        **episode.extras,
        "timestamp": (steps / rate).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full(len(steps), index),
        "index": first_row + steps,
        "task_index": np.full(len(steps), task),
    }


def _cells(values: np.ndarray) -> pa.Array:
    """Converts a column to Arrow. A vector of one value becomes a scalar, as LeRobot expects."""
    if values.ndim == 1 or values.shape[1] == 1:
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


def _features(store: Store, columns: dict[str, list[np.ndarray]], rate: float) -> dict[str, Any]:
    names, features = {"observation.state": store.observation_names, "action": store.action_names}, dict[str, Any]()
    for key, (values, *_) in columns.items():
        features[key] = {"dtype": str(values.dtype), "shape": [values[0].size], "names": names.get(key)}
    for camera, (height, width) in store.cameras.items():
        features[f"observation.images.{camera}"] = {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": {"video.height": height, "video.width": width, "video.codec": "h264", "video.fps": rate},
        }
    return features


def export_lerobot(store: Store, destination: Path, rate: float | None = None, *, overwrite: bool = False) -> None:
    if not (rate := rate or store.provenance.get("rate")):
        raise DpdtError(f"{store.path} does not say how many steps make a second; give --rate")
    if store.cameras and not find_spec("av"):
        raise DpdtError(NEEDS_EXTRA)
    rate = int(rate) if rate == int(rate) else rate
    episodes = [(task, episode) for task in store.tasks for episode in store.load(task)]
    seen: dict[str, list[np.ndarray]] = {}
    entries, rows, outcomes = [], 0, {episode.success for _, episode in episodes}
    with (
        atomic(destination, overwrite=overwrite, check=_only_a_dataset, own=("data", "meta", "videos")) as draft,
        progress("Exporting", len(episodes)) as report,
    ):
        for index, (task, episode) in enumerate(episodes):
            place = {"chunk_index": index // FILES_A_CHUNK, "file_index": index % FILES_A_CHUNK}
            columns = _columns(episode, index, rows, store.tasks.index(task), rate)
            if outcomes - {None}:
                # A flag has no way to say "unknown", so a store with some such episodes gets numbers, and -1 for them.
                last = -1 if episode.success is None else columns["next.done"] & episode.success
                columns["next.success"] = np.full(len(episode), last, np.int64 if None in outcomes else bool)
            table = pa.table({key: _cells(values) for key, values in columns.items()})
            pq.write_table(table, _made(draft / DATA_PATH.format(**place)))
            entry: dict[str, Any] = {"episode_index": index, "tasks": [task], "length": len(episode)}
            entry |= {"dataset_from_index": rows, "dataset_to_index": rows + len(episode)}
            entry |= {f"data/{name}": value for name, value in place.items()}
            for camera, frames in episode.images.items():
                path = _made(draft / VIDEO_PATH.format(video_key=(key := f"observation.images.{camera}"), **place))
                columns[key] = write_video(frames, path, rate, store.cameras[camera])
                span = place | {"from_timestamp": 0.0, "to_timestamp": len(episode) / rate}
                entry |= {f"videos/{key}/{name}": value for name, value in span.items()}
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
            "robot_type": None,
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
            "features": _features(store, seen, rate),
        }
        write_json(draft / "meta/info.json", info)
