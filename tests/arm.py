"""A toy robot for the guard's tests: two joints in radians that lag their commands, and a wheel that takes a speed."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from dpdt.config.schema import BatchSettings
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.experiment.encode_images import RANDOM_STEM
from dpdt.methods import METHODS
from dpdt.policy.encoders.keypoints import KeypointEncoder
from dpdt.policy.origin import Origin
from dpdt.training.guarding import add_guard
from tests import toy

SHAPE, RATE = (24, 32), 8


def image(pose):
    """A blue gripper over a reddish table."""
    rows, columns = np.mgrid[-2 : 2 : SHAPE[0] * 1j, -2 : 2 : SHAPE[1] * 1j]
    dot = np.exp(-((columns - pose[0]) ** 2 + (rows - pose[1]) ** 2) / 0.2)
    return ([200, 150, 120] - dot[..., None] * [180, 100, -120]).astype(np.uint8)


def sweeps(count, seed=0, steps=30, *, camera=False):
    random, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        commands = np.linspace([-1.5, 1.4], [0.5, 0.4], steps) + random.normal(0, 0.03, 2)
        poses = [commands[0]]
        for command in commands[:-1]:
            poses.append(poses[-1] + 0.5 * (command - poses[-1]))
        images = {"top": np.array(list(map(image, poses)))} if camera else {}
        episodes.append(
            Episode(np.array(poses), np.column_stack([commands, random.normal(3, 1, steps)]), images=images)
        )
    return episodes


def pushed():
    """A mass with a place and a speed, under random forces."""
    forces = np.random.default_rng(0).normal(size=(3, 60))
    speeds = forces.cumsum(1) - forces
    return [Episode(np.column_stack([v.cumsum() / 10, v]), f) for v, f in zip(speeds, forces, strict=True)]


def untrained(episodes, max_change=None, declared=None, rate=RATE, size=16, **model):
    """A guarded policy with random weights, whose actions therefore test the guard; and the guard's notices."""
    encoder = None
    if episodes[0].images:
        sizes = {name: frames[0].shape[:2] for name, frames in episodes[0].images.items()}
        torch.manual_seed(0)
        encoder = KeypointEncoder(sizes, size, 4, RANDOM_STEM).requires_grad_(False)
        for view in encoder.views:
            view.axes.normal_(std=0.2)
        columns = encoder.columns.items()
        episodes = [replace(e, extras={c: encoder.look(name, e.images[name]) for c, name in columns}) for e in episodes]
    data = [TaskWindows(Trajectories.of(episodes))]
    setup = toy.make_setup(blocks=1, **model)
    setup = replace(setup, tasks=["sweep the table"], data=data, declared=declared or Declared(), batch=BatchSettings())
    torch.manual_seed(0)
    policy = METHODS["dpdt"].build(setup)
    policy.origin = Origin("dpdt", rate=rate)
    if encoder:
        policy.image_encoder = encoder
    return policy, add_guard(policy, data, max_change)


@cache
def seeing():
    return untrained(sweeps(4, camera=True), chunk=4, execute=3)[0]
