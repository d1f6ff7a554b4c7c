"""An image encoder that is fitted on the training episodes, and its features of every episode."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np

from dpdt.config.schema import LEARNED
from dpdt.data.frames import Frames
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.errors import DpdtError
from dpdt.experiment.inputs import ENCODER, ENCODER_TENSORS, features_file
from dpdt.experiment.plans import FeaturesPlan
from dpdt.experiment.workers import Job, side_by_side
from dpdt.files import atomic, file_digest, json_digest, write_bytes, write_json
from dpdt.policy.encoders.resnet import read_resnet
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.training.checkpoint import tensor_bytes
from dpdt.training.warm_start import UnfitStartError, open_start

EPISODES_TO_FIT, IMAGES_TO_FIT = 256, 2048


def _fitted_encoder(plan: FeaturesPlan, split: Split, device: str) -> ImageEncoder:
    vision = plan.vision
    network, tensors = (None, {}) if vision.encoder == LEARNED else read_resnet(vision.encoder, vision.stages)
    sizes = {name: split.store.cameras[name] for name in vision.cameras}
    encoder = ImageEncoder(sizes, vision.side, vision.features, network)
    if encoder.network:
        encoder.network.load_state_dict(tensors)
    episodes = [episode for task in split.training_tasks for episode in split.usable(task)]
    episodes = episodes[:: -(-len(episodes) // EPISODES_TO_FIT)]
    stride = -(-sum(map(len, episodes)) // IMAGES_TO_FIT)
    for camera in vision.cameras:
        encoder.to(device).fit(camera, (episode.images[camera][::stride] for episode in episodes))
    return encoder


def _kept_encoder(plan: FeaturesPlan, split: Split) -> ImageEncoder | None:
    """That of the start. Training passes over a start that is unfit or has other cameras, and says so."""
    if plan.start:
        with suppress(UnfitStartError):
            encoder = open_start(plan.start.unchanged(), split).helper(ImageEncoder)
            return encoder if encoder and set(encoder.cameras) == set(plan.vision.cameras) else None
    return None


def _encode(encoder: ImageEncoder, camera: str, frames: Frames, path: Path, _: object) -> None:
    if not path.exists():
        rows = encoder.look(camera, frames)
        with atomic(path) as draft:
            np.save(draft, rows)


def encode_images(plan: FeaturesPlan, stores: Sequence[Store], folder: Path, job: Job, cache: Path) -> None:
    """Writes the encoder and the features into `folder`. The first store is training's."""
    split, device = Split(stores[0], plan.suite, plan.held_out, review=plan.review), job.hardware.device
    if missing := [name for name in plan.vision.cameras if name not in split.store.cameras]:
        raise DpdtError(f"the data has no camera {missing[0]!r}; its cameras are {list(split.store.cameras)}")
    workers = job.workers()
    encoder = (_kept_encoder(plan, split) or _fitted_encoder(plan, split, device)).to(device)
    write_bytes(folder / ENCODER_TENSORS, tensor_bytes(encoder.state_dict()))
    about = {"config": encoder.config, "columns": encoder.columns, "sha256": file_digest(folder / ENCODER_TENSORS)}
    write_json(folder / ENCODER, about)

    episodes: dict[str, tuple[str, Frames]] = {}
    for store in stores:
        for task in store.tasks:
            images, archives = store.load(task).images, store.archives(task)
            for camera in encoder.cameras:
                for archive, frames in zip(archives[camera], images[camera], strict=True):
                    episodes[features_file(camera, archive)] = camera, frames
    kept = cache / json_digest(about)[:12]
    pieces = [partial(_encode, encoder, *each, kept / name) for name, each in episodes.items()]
    side_by_side(job, "features", pieces, nullcontext, workers)
    for name in episodes:
        shutil.copyfile(kept / name, folder / name)
