"""These batches add the images of each window's last step, which are read from the store on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from dpdt.data.episodes import Trajectories
from dpdt.data.frame_archive import FrameArchive
from dpdt.data.windows import TaskWindows
from dpdt.training import processes
from dpdt.training.batches import Batch, TaskBatches

# A batch's columns: each step's row in its task, and the prefixes of a camera's recorded and augmented images.
ROW, RECORDED, DISTURBED = "row_in_task", "recorded_", "disturbed_"
# In a batch: the states that followed each window's last step.
LATER = "later_states"
# The augmentation's largest shift, as a share of the side, and its largest changes of brightness and of each colour.
SHIFT, BRIGHTNESS, TINT = 0.05, 0.3, 0.05


def with_rows(data: Trajectories, focus_steps: int | None) -> TaskWindows:
    return TaskWindows(replace(data, columns={**data.columns, ROW: np.arange(len(data.actions))}), focus_steps)


def images_at(task: TaskWindows, camera: str, rows: np.ndarray, side: int) -> np.ndarray:
    """Returns a camera's images at these rows, shrunk to (rows, side, side, 3)."""
    images = []
    for row, episode in zip(rows, np.searchsorted(task.ends, rows, side="right"), strict=True):
        frames = task.data.images[camera][episode]
        assert isinstance(frames.read, FrameArchive)
        images.append(frames.read.shrunk(frames.rows[row - task.starts[episode]], side))
    return np.stack(images)


def disturbed(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Augments images with a random shift, brightness and tint, as if the camera were nudged and the light changed."""
    side, most = images.shape[-2], max(1, round(SHIFT * images.shape[-2]))
    padded = np.pad(images, [(0, 0), (most, most), (most, most), (0, 0)], mode="edge")
    corners = random.integers(2 * most + 1, size=(len(images), 2))
    moved = np.stack([each[y : y + side, x : x + side] for each, (y, x) in zip(padded, corners, strict=True)])
    light = random.uniform(1 - BRIGHTNESS, 1 + BRIGHTNESS, (len(images), 1, 1, 1))
    gains = light * random.uniform(1 - TINT, 1 + TINT, (len(images), 1, 1, 3))
    # NumPy is slow to broadcast along the three colours, so a row of gains is spelled out.
    return np.minimum(moved * np.tile(gains.astype(np.float32), (1, 1, side, 1)) + 0.5, 255).astype(np.uint8)


def as_read(images: Tensor) -> Tensor:
    """Converts bytes of shape (..., side, side, 3) to floats of shape (images, 3, side, side) in [0, 1]."""
    return images.flatten(0, -4).float().div_(255).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class ImageBatches(TaskBatches):
    cameras: Sequence[str] = field(kw_only=True)
    side: int = field(kw_only=True)
    # How many steps later each of the LATER states is.
    horizons: Sequence[int] = field(default=(), kw_only=True)

    def __call__(self, random: np.random.Generator) -> Batch:
        batch = super().__call__(random)
        assert batch.tasks is not None
        rows = batch.windows[ROW][:, :, -1].numpy()
        if self.horizons:
            tasks = [self.data[task] for task in batch.tasks.tolist()]
            later = [t.observations[t.rows_after(each, self.horizons)] for t, each in zip(tasks, rows, strict=True)]
            batch.windows.columns[LATER] = torch.from_numpy(np.stack(later))
        # A process reads only the windows that it trains on.
        own = slice(processes.rank(), None, processes.count()) if processes.count() > 1 else slice(None)
        for camera in self.cameras:
            images = np.zeros((*rows.shape, self.side, self.side, 3), np.uint8)
            for index, task in enumerate(batch.tasks.tolist()):
                images[index, own] = images_at(self.data[task], camera, rows[index, own], self.side)
            changed = disturbed(images.reshape(-1, *images.shape[2:]), random).reshape(images.shape)
            batch.windows.columns[RECORDED + camera] = torch.from_numpy(images)
            batch.windows.columns[DISTURBED + camera] = torch.from_numpy(changed)
        return batch
