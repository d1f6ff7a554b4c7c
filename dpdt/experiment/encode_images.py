"""Tunes an image encoder on the training episodes, and computes its features for every episode."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dpdt.config.schema import LEARNED
from dpdt.data.episodes import Trajectories
from dpdt.data.frames import Frames
from dpdt.data.reading import Store
from dpdt.data.scaling import Declared
from dpdt.envs.simulators import lacks_cameras
from dpdt.errors import DpdtError
from dpdt.experiment.inputs import ENCODER, ENCODER_TENSORS, check_ignored_dims, features_file, split_of
from dpdt.experiment.learners import why_so_many
from dpdt.experiment.plans import FeaturesPlan
from dpdt.experiment.split import Split
from dpdt.experiment.workers import Job, side_by_side
from dpdt.files import atomic, file_digest, json_digest, write_bytes, write_json
from dpdt.methods.fitting import PhaseRunner
from dpdt.methods.tuning import WINDOWS, tune
from dpdt.policy.encoders.keypoints import KeypointEncoder
from dpdt.policy.encoders.resnet import read_resnet
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.hardware import Hardware, own_device
from dpdt.progress import say
from dpdt.seeding import seed_for
from dpdt.training.checkpoint import tensor_bytes
from dpdt.training.image_batches import with_rows
from dpdt.training.warm_start import UnfitStartError, open_start

LONGEST_SIDE, SHORTEST_SIDE = 96, 16
RANDOM_STEM = {"stem": [3, 64, 7, 2], "blocks": []}
STEPS_A_ROOT = 20
# Seconds on one core of a recent processor: for a step, for a pixel in the stem, and for a pixel in each stage.
STEP_SECONDS, PIXEL_SECONDS, STAGE_SECONDS = 0.008, 1.8e-7, 1.1e-6


def _cameras(plan: FeaturesPlan, split: Split) -> list[str]:
    held = list(split.store.cameras)
    if plan.cameras is not None:
        if missing := [name for name in plan.cameras if name not in held]:
            raise DpdtError(f"the data has no camera {missing[0]!r}; its cameras are {held}")
        return list(plan.cameras)
    if held and split.simulated and (cause := lacks_cameras(split.suite, split.store.cameras)):
        say(f"The data's cameras are not used, unless vision.cameras lists them: {cause}")
        return []
    return held


def _tuned_encoder(plan: FeaturesPlan, split: Split, cameras: Sequence[str], job: Job) -> ImageEncoder:
    vision, data = plan.vision, []
    for task in split.training_tasks:
        used = list(split.usable(task))
        successes = [episode for episode in used if episode.success is not False]
        data.append(with_rows(Trajectories.of(successes or used), plan.focus_steps))
    sizes = {name: split.store.cameras[name] for name in cameras}
    side = vision.size or int(np.clip(np.max(list(sizes.values())), SHORTEST_SIDE, LONGEST_SIDE))
    network, tensors = (RANDOM_STEM, {}) if vision.encoder == LEARNED else read_resnet(vision.encoder, vision.stages)
    torch.manual_seed(seed_for("encoder", plan.seed))
    encoder = KeypointEncoder(sizes, side, vision.features, network)
    for camera in cameras if tensors else ():
        encoder.view(camera).resnet.load_state_dict(tensors)

    pixel = PIXEL_SECONDS + bool(tensors) * vision.stages * STAGE_SECONDS
    affordable = max(1, int(60 * plan.minutes / (STEP_SECONDS + WINDOWS * len(cameras) * side**2 * pixel)))
    useful = round(STEPS_A_ROOT * sum(len(task.actions) for task in data) ** 0.5)
    steps = min(useful, affordable)
    say(f"The encoder of {', '.join(cameras)} takes {steps:,} steps: {why_so_many(useful, affordable)}")
    declared = Declared(ignored_dims=[*plan.ignored_dims, *split.suite.hidden_dims], robot=split.robot)
    check_ignored_dims(plan.ignored_dims, split)
    hardware = Hardware(own_device(job.hardware.device), job.hardware.precision)
    run = PhaseRunner(plan.seed, job.resume / "encoder")
    tune(encoder, data, declared, steps, hardware, run, pretrained=bool(tensors))
    return encoder


def _kept_encoder(plan: FeaturesPlan, split: Split, cameras: Sequence[str]) -> ImageEncoder | None:
    """Returns the warm start's encoder, if it fits. Training skips a start that does not, and tells the user."""
    if plan.start:
        with suppress(UnfitStartError):
            encoder = open_start(plan.start.unchanged(), split).image_encoder
            return encoder if isinstance(encoder, KeypointEncoder) and set(encoder.cameras) == set(cameras) else None
    return None


def _encode(encoder: ImageEncoder, camera: str, frames: Frames, path: Path, _: object) -> None:
    if not path.exists():
        rows = encoder.look(camera, frames)
        with atomic(path) as draft:
            np.save(draft, rows)


def encode_images(plan: FeaturesPlan, stores: Sequence[Store], folder: Path, job: Job, cache: Path) -> None:
    """Writes the encoder and the features into `folder`, if any camera is used. The first store is training's."""
    split = split_of(plan, stores[0], None)
    if not (cameras := _cameras(plan, split)):
        return
    encoder = _kept_encoder(plan, split, cameras) or _tuned_encoder(plan, split, cameras, job)
    encoder.to(own_device(job.hardware.device))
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
    # torch's threads are running by now, and do not survive a fork.
    side_by_side(job, "features", pieces, nullcontext, 1)
    for name in episodes:
        shutil.copyfile(kept / name, folder / name)
