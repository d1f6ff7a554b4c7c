"""Tunes the image encoder, through a small policy that is thrown away afterwards.

A step on images costs a hundred times one on their features, so the real policy trains later, on those.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.config.schema import BatchSettings, ModelSettings
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.methods.readers import HORIZONS, Forecast, Reader
from dpdt.methods.recipe import Setup
from dpdt.policy.encoders.keypoints import KeypointEncoder
from dpdt.policy.hardware import Hardware
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import TaskPrompts
from dpdt.seeding import generator_for
from dpdt.training import processes
from dpdt.training.batches import Batch
from dpdt.training.image_batches import DISTURBED, LATER, RECORDED, ImageBatches, as_read, disturbed, images_at
from dpdt.training.losses import conditioning_of
from dpdt.training.phase import Phase, Run

WINDOWS, MOST_TASKS, WIDTH, LONGEST_CHUNK = 32, 8, 192, 32
RATE, PRETRAINED_RATE = 0.004, 0.0005
SAMPLED_IMAGES = 2048
# With a forecast: the opening share of an episode that most images are drawn from, and the forecast's loss weight.
OPENING, FORECAST_WEIGHT = 1 / 4, 5


def _samples(data: Sequence[TaskWindows], camera: str, side: int) -> list[np.ndarray]:
    """Returns a random sample of each task's images."""
    count, random = -(-SAMPLED_IMAGES // len(data)), generator_for("images", camera)
    return [images_at(task, camera, random.permutation(len(task.actions))[:count], side) for task in data]


def _loss(
    encoder: KeypointEncoder, readers: Sequence[Reader], forecast: Forecast | None, policy: Policy, batch: Batch
) -> Tensor:
    assert batch.tasks is not None
    windows, loss = batch.windows, torch.zeros((), device=policy.device)
    tokens, seen = policy.tokens(windows)[:, :, -1:], []
    for camera, reader in zip(encoder.cameras, readers, strict=True):
        with policy.hardware.autocast():
            points = encoder.view(camera).points(as_read(windows[DISTURBED + camera]))
        seen.append(points)
        tokens = tokens + reader.embed(points).view_as(tokens)
        loss = loss + reader.miss(points, windows[RECORDED + camera], batch.tasks) / len(readers)
    if forecast:
        loss = loss + FORECAST_WEIGHT * forecast.miss(seen, windows[LATER], batch.tasks)
    outputs, _ = policy.transform(tokens, policy.remember(conditioning_of(policy, batch)))
    misses = policy.head.predict(policy.read_features(outputs), None) - policy.targets(windows)[:, :, -1:]
    return loss + misses.abs().mean()


def tune(
    encoder: KeypointEncoder,
    data: Sequence[TaskWindows],
    declared: Declared,
    steps: int,
    hardware: Hardware,
    run: Run,
    *,
    pretrained: bool,
) -> None:
    """Trains the encoder and fits its feature axes. `data` must come from `with_rows`."""
    length = np.median(np.concatenate([task.ends - task.starts for task in data]))
    chunk, tasks = int(np.clip(length // 8, 1, LONGEST_CHUNK)), min(len(data), MOST_TASKS)
    model = ModelSettings(
        pretrained=False, blocks=2, heads=0, width=WIDTH, io_hidden=0, context=2, chunk=chunk, head="mean_absolute",
        relative_actions=True, state_change=True,
    )  # fmt: skip
    setup = Setup([str(n) for n in range(len(data))], data, declared, model, BatchSettings(), 1, steps, None)
    policy = setup.policy(prompts := TaskPrompts(len(data), 1, WIDTH), pretrained=False, returns=False)
    samples = {camera: _samples(data, camera, encoder.size) for camera in encoder.cameras}
    readers = [Reader(each, WIDTH) for each in samples.values()]
    forecast, horizons = None, []
    if len(data) > 1:
        # Each task gets few images, so they are spent where only the image tells the way.
        forecast = Forecast(data, policy.scaling.observation_gain[: data[0].observations.shape[1]] > 0, len(readers))
        horizons = [math.ceil(share * length) for share in HORIZONS]
        data = [TaskWindows(task.data, math.ceil(OPENING * length)) for task in data]
    policy.image_encoder, policy.readers = encoder, nn.ModuleList([*readers, *filter(None, [forecast])])
    policy.run_on(hardware)

    groups = [([*policy.io_parameters(), *prompts.parameters(), *policy.readers.parameters()], RATE)]
    groups.append((list(encoder.parameters()), RATE))
    if pretrained:
        groups += [(list(encoder.view(camera).resnet.parameters()), PRETRAINED_RATE) for camera in encoder.cameras]
    batches = ImageBatches(
        data, 2, tasks, WINDOWS // tasks, chunk=chunk, cameras=list(samples), side=encoder.size, horizons=horizons
    )
    losses = {"action and image": partial(_loss, encoder, readers, forecast)}
    run(policy, Phase("encoder", steps, groups, batches, losses, reads_files=True))

    for camera, each in samples.items():
        view, random, points = encoder.view(camera), generator_for("disturbance", camera), []
        for some in np.array_split(images := np.concatenate(each), -(-len(images) // WINDOWS)):
            pair = (torch.from_numpy(version).to(policy.device) for version in (some, disturbed(some, random)))
            points.append(torch.stack([view.points(as_read(version)) for version in pair]))
        recorded, moved = torch.cat(points, 1)
        view.fit_axes(recorded.split(list(map(len, each))), moved)
    if processes.count() > 1:
        # Another kind of processor may flip the sign of an axis.
        encoder.load_state_dict(processes.from_first(encoder.cpu().state_dict()))
