"""The same episodes, saved in every format as its own tools save them. The fuzzer starts from these too."""

import csv
import json
import pickle
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from dpdt import Episode, write_store


def make_episodes(lengths=(5, 1, 7), seed=0, states=3, actions=2):
    """Every second episode is terminated, starting with the first."""
    random = np.random.default_rng(seed)
    return [
        Episode(
            random.normal(size=(steps, states)),
            random.uniform(-2, 2, size=(steps, actions)),
            random.normal(size=steps),
            terminated=index % 2 == 0,
        )
        for index, steps in enumerate(lengths)
    ]


def record_of(episode):
    last = np.arange(len(episode)) == len(episode) - 1
    return {
        "observations": episode.observations.copy(),
        "actions": episode.actions.copy(),
        "rewards": episode.rewards.copy(),
        "terminals": last & episode.terminated,
        "timeouts": last & (not episode.terminated),
    }


def flat_arrays(episodes):
    records = [record_of(episode) for episode in episodes]
    return {key: np.concatenate([record[key] for record in records]) for key in records[0]}


def save_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options)
    return path


def save_pickle(path, value, protocol=4):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def save_npz(path, arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)
    return path


def save_parquet(path, arrays, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {key: values.tolist() if isinstance(values, np.ndarray) else values for key, values in arrays.items()}
    pq.write_table(pa.table(columns), path, **options)
    return path


def save_csv(path, arrays):
    columns = {}
    for key, values in arrays.items():
        if values.ndim == 1:
            columns[key] = values.tolist()
        else:
            columns |= {f"{key}_{index}": column.tolist() for index, column in enumerate(values.T)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def save_mtdiff(path, episodes):
    with path.open("wb") as file:
        np.save(file, np.array([record_of(episode) for episode in episodes], dtype=object))
    return path


def save_lerobot(folder, episodes, version=3, sentences=("Pick the cube",)):
    tables = [
        {
            "observation.state": episode.observations,
            "action": episode.actions,
            "next.reward": episode.rewards,
            "next.done": record_of(episode)["terminals"],
            "frame_index": np.arange(len(episode)),
            "episode_index": np.full(len(episode), index),
            "task_index": np.full(len(episode), index % len(sentences)),
        }
        for index, episode in enumerate(episodes)
    ]
    joints = [f"joint_{index}" for index in range(episodes[0].actions.shape[1])]
    features = {
        "observation.state": {"dtype": "float32", "names": None},
        "action": {"dtype": "float32", "names": joints if version == 3 else {"motors": joints}},
        "observation.images.top": {"dtype": "video", "shape": [480, 640, 3]},
    }
    (folder / "meta").mkdir(parents=True)
    info = {"total_frames": sum(map(len, episodes)), "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info))
    if version == 3:
        joined = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
        save_parquet(folder / "data/chunk-000/file-000.parquet", joined)
        tasks = {"task_index": list(range(len(sentences))), "__index_level_0__": list(sentences)}
        save_parquet(folder / "meta/tasks.parquet", tasks)
    else:
        for index, table in enumerate(tables):
            save_parquet(folder / f"data/chunk-000/episode_{index:06}.parquet", table)
        lines = [json.dumps({"task_index": index, "task": task}) for index, task in enumerate(sentences)]
        (folder / "meta/tasks.jsonl").write_text("\n".join(lines) + "\n")
    return folder


def save_minari(folder, episodes, data_format="hdf5", as_dict=False, infos=None):
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def box(size):
        return spaces.Box(-9, 9, (size,))

    def observations(episode):
        rows = np.concatenate([episode.observations, np.ones_like(episode.observations[:1])])
        return {"goal": rows[:, :1], "pose": rows[:, 1:]} if as_dict else rows

    states, actions = episodes[0].observations.shape[1], episodes[0].actions.shape[1]
    folder.mkdir()
    space = spaces.Dict(goal=box(1), pose=box(states - 1)) if as_dict else box(states)
    storage = MinariStorage.new(folder / "data", space, box(actions), data_format=data_format)
    storage.update_episodes(
        EpisodeBuffer(
            id=index,
            observations=observations(episode),
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=record_of(episode)["terminals"],
            truncations=record_of(episode)["timeouts"],
            infos=infos or {},
        )
        for index, episode in enumerate(episodes)
    )
    storage.update_metadata({"dataset_id": "lab/arm-v0", "minari_version": "0.5.0"})
    return folder


def save_store(path, episodes):
    write_store(path, {"arm": episodes})
    return path


def save_replay_buffer(path, episodes, zarr_format=2):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    whole = {"config": {"write_empty_chunks": True}}
    for key, values in flat_arrays(episodes).items():
        root.create_array(f"data/{key}", data=values, **whole)
    for camera in episodes[0].images:
        root.create_array(f"data/{camera}", data=np.concatenate([e.images[camera] for e in episodes]), **whole)
    root.create_array("meta/episode_ends", data=np.cumsum([len(episode) for episode in episodes]), **whole)
    return path


def save_zipped_replay_buffer(path, episodes):
    with tempfile.TemporaryDirectory() as scratch:
        save_replay_buffer(Path(scratch) / "replay.zarr", episodes)
        return Path(shutil.move(shutil.make_archive(f"{scratch}/all", "zip", scratch, "replay.zarr"), path))


def save_robomimic(path, episodes, state=("obs/joint_states", "obs/gripper_states"), sentence=None):
    arrays = {}
    for number, episode in enumerate(episodes):
        parts = np.split(episode.observations, range(1, len(state)), axis=1)
        fields = dict(zip(state, parts, strict=True)) | {"actions": episode.actions, "rewards": episode.rewards}
        fields |= {"dones": record_of(episode)["terminals"].astype(int), "states": np.zeros((len(episode), 9))}
        fields |= {f"obs/{camera}": np.asarray(frames) for camera, frames in episode.images.items()}
        arrays |= {f"data/demo_{number}/{key}": values for key, values in fields.items()}
    with h5py.File(save_hdf5(path, arrays), "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
        if sentence:
            file["data"].attrs["problem_info"] = json.dumps({"language_instruction": sentence})
    return path


def save_maniskill(path, episodes):
    arrays = {}
    for number, episode in enumerate(episodes):
        record = record_of(episode)
        states = np.vstack([episode.observations, np.ones_like(episode.observations[:1])])
        fields = {"actions": episode.actions, "rewards": episode.rewards, "env_states/actors/cube": 0 * states}
        fields |= {"terminated": record["terminals"], "truncated": record["timeouts"]}
        if not episode.images:
            fields["obs"] = states
        for camera, frames in episode.images.items():
            fields |= {"obs/agent/qpos": states[:, :1], "obs/extra/tcp_pose": states[:, 1:]}
            fields[f"obs/sensor_param/{camera}/intrinsic_cv"] = np.zeros((len(states), 3, 3))
            fields[f"obs/sensor_data/{camera}/rgb"] = np.stack([*frames, 0 * frames[0]])
        arrays |= {f"traj_{number}/{key}": values for key, values in fields.items()}
    return save_hdf5(path, arrays)


def save_d3rlpy(path, episodes):
    arrays = {"columns": [b"observations", b"actions", b"rewards", b"terminated"], "num_episodes": len(episodes)}
    for number, episode in enumerate(episodes):
        fields = {"observations": episode.observations, "actions": episode.actions, "rewards": episode.rewards[:, None]}
        arrays |= {f"{key}_{number}": values for key, values in (fields | {"terminated": episode.terminated}).items()}
    return save_hdf5(path, arrays | {"version": b"2.1"})


def save_aloha(path, episode):
    arrays = {"observations/qpos": episode.observations, "observations/qvel": 0 * episode.observations}
    arrays |= {f"observations/images/{camera}": np.asarray(frames) for camera, frames in episode.images.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(save_hdf5(path, arrays | {"action": episode.actions}), "a") as file:
        file.attrs["sim"] = True
    return path


def filmed(episodes, cameras=("top",), size=(16, 24)):
    """Each image is of one colour, which tells its camera, episode and step."""

    def images(steps, *marks):
        colours = np.array([[*(20 + 50 * mark for mark in marks), 10 + 20 * (step % 12)] for step in range(steps)])
        return np.broadcast_to(colours[:, None, None], (steps, *size, 3)).astype(np.uint8)

    return [
        replace(episode, images={name: images(len(episode), n, number % 4) for n, name in enumerate(cameras)})
        for number, episode in enumerate(episodes)
    ]


# Each takes a path that does not exist yet and the episodes.
SAMPLES = {
    "diffusion_policy": save_replay_buffer,
    "diffusion_policy_zip": save_zipped_replay_buffer,
    "robomimic": save_robomimic,
    "maniskill": save_maniskill,
    "d3rlpy": save_d3rlpy,
    "store": save_store,
    "lerobot": save_lerobot,
    "minari": save_minari,
    "d4rl": lambda path, episodes: save_hdf5(path, flat_arrays(episodes)),
    "prompt_dt": lambda path, episodes: save_pickle(path, [record_of(episode) for episode in episodes]),
    "meta_dt": lambda path, episodes: save_pickle(path, flat_arrays(episodes)),
    "mtdiff": save_mtdiff,
    "npz": lambda path, episodes: save_npz(path, flat_arrays(episodes)),
    "parquet": lambda path, episodes: save_parquet(path, flat_arrays(episodes)),
    "csv": lambda path, episodes: save_csv(path, flat_arrays(episodes)),
}
