"""The work of `features`: eyes that are fitted on the training episodes, and what they make of every reel."""

import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from dpdt.config.schema import LEARNED
from dpdt.data.frames import Frames
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.errors import DpdtError
from dpdt.experiment.plans import FeaturesPlan
from dpdt.experiment.workers import side_by_side
from dpdt.files import atomic, file_digest, json_digest, read_json, write_bytes, write_json
from dpdt.policy.encoders.resnet import read_resnet
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.hardware import divide_threads
from dpdt.stages.inputs import features_file
from dpdt.stages.layout import DATA, EYES, EYES_TENSORS, KEPT_FEATURES, PLANS, TRAIN_STORE
from dpdt.stages.runtime import Stage, real_project
from dpdt.training.checkpoint import load_checkpoint, tensor_bytes

EPISODES_TO_FIT, PICTURES_TO_FIT = 256, 2048


def _fitted_eyes(plan: FeaturesPlan, split: Split, device: str) -> ImageEncoder:
    vision = plan.vision
    network, tensors = (None, {}) if vision.encoder == LEARNED else read_resnet(vision.encoder, vision.stages)
    eyes = ImageEncoder(
        {name: split.store.cameras[name] for name in vision.cameras}, vision.side, vision.features, network
    )
    if eyes.network:
        eyes.network.load_state_dict(tensors)
    episodes = [episode for task in split.training_tasks for episode in split.usable(task)]
    episodes = episodes[:: -(-len(episodes) // EPISODES_TO_FIT)]
    stride = -(-sum(map(len, episodes)) // PICTURES_TO_FIT)
    for camera in vision.cameras:
        eyes.to(device).fit(camera, (episode.images[camera][::stride] for episode in episodes))
    return eyes


def _kept_eyes(plan: FeaturesPlan, start: Path) -> ImageEncoder:
    eyes = load_checkpoint(start).helper(ImageEncoder)
    if eyes is None or set(eyes.cameras) != set(plan.vision.cameras):
        has = ", ".join(eyes.cameras) if eyes else "none"
        raise DpdtError(f"vision.cameras must be those of train.start ({has}); list those, or train from nothing")
    return eyes


def _look(eyes: ImageEncoder, camera: str, frames: Frames, path: Path, _: object) -> None:
    if not path.exists():
        rows = eyes.look(camera, frames)
        with atomic(path) as draft:
            np.save(draft, rows)


def write_features(run: Stage[FeaturesPlan], folder: Path) -> None:
    plan, device = run.plan, run.hardware.device
    split = Split(Store(TRAIN_STORE), plan.suite, plan.held_out)
    if missing := [name for name in plan.vision.cameras if name not in split.store.cameras]:
        raise DpdtError(f"the data has no camera {missing[0]!r}; its cameras are {list(split.store.cameras)}")
    workers = divide_threads(device)
    eyes = _kept_eyes(plan, plan.start.unchanged()).to(device) if plan.start else _fitted_eyes(plan, split, device)
    write_bytes(folder / EYES_TENSORS.name, tensor_bytes(eyes.state_dict()))
    about = {"config": eyes.config, "columns": eyes.columns, "sha256": file_digest(folder / EYES_TENSORS.name)}
    write_json(folder / EYES.name, about)
    # Outside DVC's cache, so that as data grows, the same eyes look only at what is new.
    key = read_json(PLANS / "features.json")
    kept = real_project() / KEPT_FEATURES / json_digest([about, key | {"settings": None}])[:24]
    reels: dict[str, tuple[str, Frames]] = {}
    for store in map(Store, sorted(DATA.glob("*.zarr"))):
        for task in store.tasks:
            images, stored = store.load(task).images, store.reels(task)
            for camera in eyes.cameras:
                for reel, frames in zip(stored[camera], images[camera], strict=True):
                    reels[features_file(camera, reel)] = camera, frames
    pieces = [partial(_look, eyes, *each, kept / name) for name, each in reels.items()]
    side_by_side(run, "features", pieces, nullcontext, workers)
    for name in reels:
        shutil.copyfile(kept / name, folder / name)
