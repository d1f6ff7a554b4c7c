"""Tunes the image encoder, through a small policy that is thrown away afterwards.

A step on images costs a hundred times one on their features, so the real policy trains later, on those.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.config.schema import BatchSettings, ModelSettings
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.methods.recipe import Setup
from dpdt.policy.encoders.keypoints import POINTS, KeypointEncoder
from dpdt.policy.hardware import Hardware
from dpdt.policy.layers import small_network
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import TaskPrompts
from dpdt.seeding import generator_for
from dpdt.training import processes
from dpdt.training.batches import Batch
from dpdt.training.image_batches import DISTURBED, RECORDED, ImageBatches, as_read, disturbed, images_at
from dpdt.training.losses import conditioning_of
from dpdt.training.phase import Phase

WINDOWS, MOST_TASKS, WIDTH, LONGEST_CHUNK = 32, 8, 192, 32
RATE, PRETRAINED_RATE = 0.004, 0.0005
THUMBNAIL, SAMPLED_IMAGES = 16, 2048
# Between 0 and 1. A scene in which nothing moves is not blown up.
LEAST_SPREAD = 0.005


def _thumbnails(images: Tensor) -> Tensor:
    planes = images.flatten(0, -4).permute(0, 3, 1, 2).contiguous().float()
    return functional.adaptive_avg_pool2d(planes, THUMBNAIL).flatten(1) / 255


def _samples(data: Sequence[TaskWindows], camera: str, side: int) -> list[np.ndarray]:
    """Of each task."""
    count, random = -(-SAMPLED_IMAGES // len(data)), generator_for("images", camera)
    return [images_at(task, camera, random.permutation(len(task.actions))[:count], side) for task in data]


class _Reader(nn.Module):
    """What one camera's keypoints are trained through."""

    usual: Tensor
    spread: Tensor

    def __init__(self, samples: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.embed, self.task = nn.Linear(2 * POINTS, WIDTH), nn.Embedding(len(samples), 2 * POINTS)
        self.draw = nn.Sequential(small_network(4 * POINTS, 256, 256), nn.GELU(), nn.Linear(256, 3 * THUMBNAIL**2))
        small = [torch.cat([_thumbnails(some) for some in torch.from_numpy(each).split(64)]) for each in samples]
        self.register_buffer("usual", torch.stack([each.mean(0) for each in small]))
        self.register_buffer("spread", torch.stack([(each - each.mean(0)).std() for each in small]).clamp(LEAST_SPREAD))

    def miss(self, points: Tensor, images: Tensor, tasks: Tensor) -> Tensor:
        """Of a drawing from the keypoints of what differs from the task's usual scene. Actions alone say too little."""
        tasks = tasks.repeat_interleave(images.shape[1])
        goal = (_thumbnails(images) - self.usual[tasks]) / self.spread[tasks, None]
        return functional.huber_loss(self.draw(torch.cat([points, self.task(tasks)], 1)), goal, delta=2) * 2


def _loss(encoder: KeypointEncoder, readers: Sequence[_Reader], policy: Policy, batch: Batch) -> Tensor:
    assert batch.tasks is not None
    windows, loss = batch.windows, torch.zeros((), device=policy.device)
    tokens = policy.tokens(windows)[:, :, -1:]
    for camera, reader in zip(encoder.cameras, readers, strict=True):
        with policy.hardware.autocast():
            points = encoder.view(camera).points(as_read(windows[DISTURBED + camera]))
        tokens = tokens + reader.embed(points).view_as(tokens)
        loss = loss + reader.miss(points, windows[RECORDED + camera], batch.tasks) / len(readers)
    outputs, _ = policy.transform(tokens, policy.remember(conditioning_of(policy, batch)))
    misses = policy.head.predict(policy.read_features(outputs), None) - policy.targets(windows)[:, :, -1:]
    return loss + misses.abs().mean()


def tune(
    encoder: KeypointEncoder,
    data: Sequence[TaskWindows],
    declared: Declared,
    steps: int,
    hardware: Hardware,
    run: Callable[[Policy, Phase], object],
    *,
    pretrained: bool,
) -> None:
    """`data` must be `with_rows`."""
    length = np.median(np.concatenate([task.ends - task.starts for task in data]))
    chunk, tasks = int(np.clip(length // 8, 1, LONGEST_CHUNK)), min(len(data), MOST_TASKS)
    model = ModelSettings(
        pretrained=False, blocks=2, heads=0, width=WIDTH, io_hidden=0, context=2, chunk=chunk, head="mean_absolute",
        relative_actions=True, state_change=True,
    )  # fmt: skip
    setup = Setup([str(n) for n in range(len(data))], data, declared, model, BatchSettings(), 1, steps, None)
    policy = setup.policy(prompts := TaskPrompts(len(data), 1, WIDTH), pretrained=False, returns=False)
    samples = {camera: _samples(data, camera, encoder.size) for camera in encoder.cameras}
    readers = [_Reader(each) for each in samples.values()]
    policy.image_encoder, policy.readers = encoder, nn.ModuleList(readers)
    policy.run_on(hardware)

    groups = [([*policy.io_parameters(), *prompts.parameters(), *policy.readers.parameters()], RATE)]
    groups.append((list(encoder.parameters()), RATE))
    if pretrained:
        groups += [(list(encoder.view(camera).resnet.parameters()), PRETRAINED_RATE) for camera in encoder.cameras]
    batches = ImageBatches(data, 2, tasks, WINDOWS // tasks, chunk=chunk, cameras=list(samples), side=encoder.size)
    run(
        policy,
        Phase(
            "encoder", steps, groups, batches, {"action and image": partial(_loss, encoder, readers)}, reads_files=True
        ),
    )

    for camera, each in samples.items():
        view, random, points = encoder.view(camera), generator_for("disturbance", camera), []
        for some in np.array_split(images := np.concatenate(each), -(-len(images) // WINDOWS)):
            pair = (torch.from_numpy(version).to(policy.device) for version in (some, disturbed(some, random)))
            points.append(torch.stack([view.points(as_read(version)) for version in pair]))
        view.fit_axes(*torch.cat(points, 1))
    if processes.count() > 1:
        # Another kind of processor may turn an axis round.
        encoder.load_state_dict(processes.from_first(encoder.cpu().state_dict()))
