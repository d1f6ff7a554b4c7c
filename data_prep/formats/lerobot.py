"""Reads a LeRobot dataset, v2 or v3: steps in Parquet files under `data/`, described by `meta/`."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.formats import parquet_table
from data_prep.formats.base import Episodes, Fault, Reading, first_bytes
from data_prep.formats.boundaries import Holding, split_episodes
from data_prep.formats.dpdt_store import LEROBOT
from data_prep.formats.fields import Fields, choose_fields, success_among
from data_prep.formats.lerobot_cameras import camera_frames, kept_cameras
from data_prep.formats.rows import Block, marks, outcome
from data_prep.text import label, natural_order
from dpdt.errors import DpdtError
from dpdt.files import read_json

STATE = ("observation.state", "observation.environment_state")
OTHER_TASK = Fault(
    "task_index and meta/episodes name different tasks",
    "the task of meta/episodes was taken; mend task_index, which merges often leave as it was",
)


def recognises(path: Path, _head: bytes) -> bool:
    return (path / "meta" / "info.json").is_file()


def read(path: Path, reading: Reading) -> Episodes:
    info = read_json(path / "meta" / "info.json")
    features = info.get("features") if isinstance(info, dict) else None
    if not isinstance(features, dict) or not all(isinstance(about, dict) for about in features.values()):
        raise DpdtError("meta/info.json lists no features; use a dataset of LeRobot v2 or v3")
    files = sorted((path / "data").rglob("[!.]*.parquet"), key=lambda file: natural_order(file.as_posix()))
    if not files:
        raise DpdtError("there are no Parquet files under data/; download the whole dataset")
    for file in files:
        first_bytes(file, file.relative_to(path).as_posix())
    cameras = [key for key, about in features.items() if about.get("dtype") in ("video", "image")]
    columns = parquet_table.row_shapes(files[0])
    shapes = {key: shape for key, shape in columns.items() if key.rpartition(".")[0] not in cameras}
    shapes |= dict.fromkeys(cameras, parquet_table.IMAGE)
    state = STATE if set(STATE) <= set(shapes) else ()
    fields = choose_fields(
        shapes, reading, task_key="task_index", usual_state=state, cameras=kept_cameras(path, features, reading)
    )
    if info.get("codebase_version") == "v3.0":
        about = {key: info.get(key) for key in ("robot_type", "fps", "features")}
        reading.stated[LEROBOT] = about | {"keys": _keys_of(fields)}
    described = _described_episodes(path)
    holding = Holding(
        tasks_alternate=True, frames=camera_frames(path, info, described, files, dict(fields.cameras), reading)
    )
    only_task = list(_task_sentences(path).values()) if fields.task is None else []
    reading.expected_rows = max(map(len, holding.frames.values()), default=0)
    sentences = _task_sentences(path) if fields.task == "task_index" and not reading.options.task else None
    for task, episode in _judged_whole(split_episodes(_blocks(path, files, fields, reading), fields, reading, holding)):
        about = described.get(episode.number, {})
        if fields.success is None and reading.options.success_key is None:
            for key, value in success_among(about, reading).items():
                reading.note(f"Success: {key} in meta/episodes")
                episode = replace(episode, success=outcome(marks(value)))
        if sentences is not None and task not in sentences:
            raise DpdtError(f"task_index {task} is not among the tasks under meta/; restore them or give --task")
        task = task if sentences is None else sentences[str(task)]
        stated = label(listed[0]) if len(listed := about.get("tasks") or only_task) == 1 else None
        if sentences and stated != task and stated in sentences.values():
            reading.found(OTHER_TASK, f"episode {episode.number}")
            task = stated
        widths = episode.observations.shape[1], episode.actions.shape[1]
        reading.observation_names = _names(features, fields.state, widths[0]) or reading.observation_names
        reading.action_names = _names(features, fields.action, widths[1]) or reading.action_names
        if isinstance(rate := info.get("fps"), int | float) and 0 < rate < math.inf:
            reading.stated["rate"] = rate
        yield task or stated, episode
    # Fetching only some episodes is usual, so this is no fault.
    if (declared := info.get("total_frames", reading.rows)) != reading.rows:
        reading.note(f"meta/info.json gives {declared} frames, but the files under data/ hold {reading.rows}")


def _keys_of(fields: Fields) -> dict[str, list[str]]:
    """Returns the dataset's own features for each column of an export, so that the export can have the same."""
    single = {
        "next.reward": None if fields.is_cost else fields.reward,
        "next.done": fields.terminated,
        "next.truncated": fields.truncated,
        "next.success": fields.success,
        "intervention": fields.intervention,
        **{f"observation.images.{camera}": key for camera, key in fields.cameras.items()},
    }
    vectors = {"observation.state": fields.state, "action": fields.action, **fields.extras}
    return {name: list(keys) for name, keys in vectors.items()} | {name: [key] for name, key in single.items() if key}


def _judged_whole(parts: Episodes) -> Episodes:
    """Gives all sub-task parts of an episode the same outcome, since only the last part can show success."""
    for number, same in groupby(parts, lambda part: part[1].number):
        if number is None:
            yield from same
            continue
        own = list(same)
        success = max((part.success for _, part in own if part.success is not None), default=None)
        yield from ((task, replace(part, success=success)) for task, part in own)


def _blocks(path: Path, files: list[Path], fields: Fields, reading: Reading) -> Iterator[Block]:
    for file in files:
        try:
            yield from parquet_table.blocks(file, fields, reading.rows)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{file.relative_to(path).as_posix()}: {error}") from error


def _described_episodes(path: Path) -> dict[Any, dict[str, Any]]:
    """Returns each episode's row of metadata, without its statistics, keyed by episode number."""
    rows = []
    for table in sorted((path / "meta/episodes").rglob("[!.]*.parquet")):
        with pq.ParquetFile(table) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            rows += file.read(columns, use_threads=False).to_pylist()
    return {row.get("episode_index"): row for row in rows or _json_lines(path / "meta/episodes.jsonl")}


def _json_lines(file: Path) -> list[dict[str, Any]]:
    rows = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()] if file.exists() else []
    return [row for row in rows if isinstance(row, dict)]


def _task_sentences(path: Path) -> dict[str, str]:
    if (table := path / "meta" / "tasks.parquet").exists():
        first_bytes(table, "meta/tasks.parquet")
        rows = pq.ParquetFile(table).read(use_threads=False).to_pylist()
    else:
        rows = _json_lines(path / "meta/tasks.jsonl")
    # v3 keeps the sentence as the index of a pandas table.
    return {
        (index := label(row.get("task_index"))): label(row.get("task") or row.get("__index_level_0__") or "")
        or f"task_{index}"
        for row in rows
    }


def _names(features: dict[str, Any], keys: Sequence[str], width: int) -> list[str] | None:
    found = []
    for key in keys:
        names = features.get(key, {}).get("names")
        if isinstance(names, dict) and len(names) == 1:
            [names] = names.values()  # v2.0 wraps them: {"motors": [...]}
        if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
            [names] = names
        if not isinstance(names, list):
            return None
        found += [str(name) if len(keys) == 1 else f"{key}.{name}" for name in names]
    return found if len(found) == width else None
