"""Runs the defaults on logs with cameras, and writes FOLDER/pixels.csv.gz. It needs DPDT_REFERENCE_DATA.

Finished work is kept, and FOLDER may be the gauntlet's. `--lerobot` names the Python of an environment that holds
LeRobot and gym-pusht; its ACT and Diffusion Policy then get the CPU time that dpdt took on PushT.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from data_prep.convert import convert
from dpdt.api.training import checked, open_split, train_policy
from dpdt.config.schema import ReadOptions, VisionSettings
from dpdt.data.reading import Store
from dpdt.data.robot import pose_matrix
from dpdt.data.store import write_store
from dpdt.envs.simulators import Simulators, UntilSuccess
from dpdt.evaluation.measures import action_error, held_chunks, own_prompt, play, predicted_chunks
from dpdt.evaluation.rows import COLUMNS, Row, write_rows
from dpdt.experiment.split import Split
from dpdt.files import read_json, write_json
from dpdt.policy.policy import Policy
from dpdt.policy.pretrained import locate
from dpdt.seeding import seed_for
from dpdt.sensors import senses_of
from dpdt.training.checkpoint import save_checkpoint
from flows.runs.git import git
from tools.gauntlet.experts import filmed

# By log: its reference file, if any; its overrides; and the episodes that score each task.
LOGS: dict[str, tuple[str | None, dict[str, Any], int]] = {
    "pusht": (
        "pusht/pusht_cchi_v7_replay.zarr",
        {"suite": "pusht", "vision.cameras": ["img"], "suites.pusht.ignored_dims": [2, 3, 4]},
        100,
    ),
    "mt10": (None, {"suite": "mt10", "vision.cameras": ["corner"]}, 20),
    "mt50": (None, {"suite": "mt50", "vision.cameras": ["corner"]}, 10),
    "so101_cloth": ("lerobot/so101_cloth", {"data.held_out": 0.25}, 0),
}
VARIANTS = {
    "default": {},
    "brief": {"train.minutes": 0.5},
    "briefest": {"train.minutes": 0.15},
    "learned": {"vision.encoder": "learned"},
    "blind": {"vision.cameras": []},
}
VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "as recorded": lambda image: image,
    "shifted": lambda image: np.pad(image, [(4, 0), (4, 0), (0, 0)], mode="edge")[:-4, :-4],
    "darker": lambda image: (0.8 * image).astype(np.uint8),
    "brighter": lambda image: (1.2 * image).clip(max=255).astype(np.uint8),
}
DEMONSTRATIONS, FEWER_EPISODES = 50, 50
PEERS = ("act", "diffusion")
MEASURES = ("action_error", "return", "success")


def store_of(folder: Path, name: str) -> Store:
    if not (path := folder / "logs" / f"{name}_pixels.zarr").exists():
        if file := LOGS[name][0]:
            convert([Path(os.environ["DPDT_REFERENCE_DATA"]) / file], path, ReadOptions())
        else:
            write_store(path, filmed(name, DEMONSTRATIONS))
    return Store(path)


def _path(folder: Path, name: str, variant: str, seed: int) -> Path:
    return folder / "pixels" / f"{name} {variant} {seed}.json"


def _through(view: str, encode: Callable, state: np.ndarray, images: dict, *rest: Any) -> Any:
    return encode(state, {camera: VIEWS[view](image) for camera, image in images.items()}, *rest)


def _played(policy: Policy, split: Split, episodes: int, seed: int, view: str) -> Iterator[Row]:
    senses, is_pusht = senses_of(policy), split.suite.name == "pusht"
    senses = replace(senses, encode=partial(_through, view, senses.encode))
    with (Simulators if is_pusht else UntilSuccess)(split.suite, 1, senses) as envs:
        for task in policy.tasks:
            for number, each in enumerate(play([own_prompt(policy, task)], envs, episodes, seed)[0]):
                scores = {"return": each.total_reward if is_pusht else None, "success": float(bool(each.success))}
                yield {"task": task, "episode": number, "view": view} | scores


def _scored(name: str, variant: str, policy: Policy, split: Split, seed: int) -> Iterator[Row]:
    if split.simulated:
        yield from _played(policy, split, LOGS[name][2], seed, "as recorded")
        for view in list(VIEWS)[1:] if (name, variant) == ("pusht", "default") else ():
            yield from _played(policy, split, FEWER_EPISODES, seed, view)
        return
    (task,) = policy.tasks
    poses = pose_matrix(policy.spec.actions, policy.spec.observation_dim)
    for number, each in enumerate(split.held_out(task)):
        yield {
            "task": task,
            "episode": number,
            "view": "as recorded",
            "action_error": action_error(predicted_chunks(own_prompt(policy, task), each), each),
            "holding_error": action_error(held_chunks(policy.spec.chunk, poses, each), each),
        }


def ours(folder: Path, name: str, variant: str, seed: int) -> list[Row]:
    """The seed also tunes the encoder, which in the pipeline all seeds share."""
    params, store = checked(LOGS[name][1] | VARIANTS[variant] | {"data.seed": seed}, seed), store_of(folder, name)
    with tempfile.TemporaryDirectory() as scratch:
        began = time.process_time()
        split = open_split(params, store, Path(scratch))
        policy = train_policy(params, split, Path(scratch)).policy
        assert policy is not None
        spent = {"method": "dpdt", "cpu_seconds": time.process_time() - began}
        save_checkpoint(policy, folder / "checkpoints" / f"{name}-pixels-{variant}-{seed}")
        return [spent | row for row in _scored(name, variant, policy, split, seed)]


def theirs(folder: Path, python: str, peer: str, seed: int) -> list[Row]:
    """On our frames, and from our starts."""
    store, seconds = store_of(folder, "pusht"), read_json(_path(folder, "pusht", "default", seed))[0]["cpu_seconds"]
    data = store.load(task := store.tasks[0])
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(
            given := Path(scratch) / "given.npz",
            images=np.concatenate(list(map(np.asarray, data.images["img"]))),
            states=data.observations[:, :2],
            actions=data.actions,
            ends=data.episode_ends,
            starts=[seed_for("evaluation", seed, task, number) for number in range(FEWER_EPISODES)],
        )
        weights, scores = locate(VisionSettings().encoder, None, "model.safetensors"), Path(scratch) / "scores.json"
        arguments = peer, given, weights, seconds, seed, scores
        subprocess.run([python, Path(__file__).with_name("lerobot_peers.py"), *map(str, arguments)], check=True)
        about = {"method": peer, "task": task, "view": "as recorded", "cpu_seconds": seconds}
        return [about | row for row in read_json(scores)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--logs", nargs="*", default=list(LOGS), choices=LOGS)
    parser.add_argument("--variants", nargs="+", default=["default"], choices=[*VARIANTS, *PEERS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--lerobot", default="python")
    given = parser.parse_args()
    torch.set_num_threads(1)
    (given.folder / "logs").mkdir(parents=True, exist_ok=True)
    commit = git(Path(__file__).parent, "rev-parse", "--short", "HEAD").strip()
    for name, variant, seed in itertools.product(given.logs, given.variants, given.seeds):
        if variant in PEERS and name != "pusht":
            continue
        if not (path := _path(given.folder, name, variant, seed)).exists():
            run, first = (theirs, given.lerobot) if variant in PEERS else (ours, name)
            about = {"suite": name, "variant": variant, "seed": seed, "commit": commit}
            about |= {"split": "seen", "adaptation": "own_prompt"}
            write_json(path, [about | row for row in run(given.folder, first, variant, seed)])
        for view, rows in itertools.groupby(read_json(path), lambda row: row["view"]):
            scores = [next(row[key] for key in MEASURES if row.get(key) is not None) for row in rows]
            print(f"{name}, {variant}, {view}, seed {seed}: {fmean(scores):.3f}", flush=True)
    rows = [row for path in sorted(given.folder.glob("pixels/*.json")) for row in read_json(path)]
    write_rows(
        given.folder / "pixels.csv.gz", rows, (*COLUMNS, "variant", "view", "holding_error", "cpu_seconds", "commit")
    )


if __name__ == "__main__":
    main()
