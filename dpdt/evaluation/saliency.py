"""Saliency maps show where a policy looks: how much its actions change when one patch of an image is blurred."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dpdt.data.episodes import Episode
from dpdt.data.windows import Windows
from dpdt.evaluation.measures import Case
from dpdt.policy.encoders.vision import IMAGES_A_PASS

STEPS, GRID = 3, 12


def _hidden_in_turn(image: Tensor) -> Tensor:
    """Returns the image, then a copy for each grid patch with that patch blurred. A blank would look like an object."""
    side = image.shape[-1]
    blurred = functional.interpolate(functional.adaptive_avg_pool2d(image, 4), side, mode="bilinear")
    patches = torch.eye(GRID**2 + 1, device=image.device)[:, 1:].view(-1, 1, GRID, GRID)
    masks = (3 * functional.interpolate(patches, side, mode="bilinear")).clamp(max=1)
    return image + masks * (blurred - image)


@torch.no_grad()
def saliency(case: Case, episode: Episode) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
    """Returns a few of each camera's images, each with a (GRID, GRID) map of action changes in the head's units."""
    policy, encoder = case.policy, case.policy.image_encoder
    assert encoder is not None
    found: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {camera: [] for camera in encoder.cameras}
    for step in np.linspace(0, len(episode) - 1, STEPS + 2)[1:-1].astype(int).tolist():
        rows = np.arange(max(0, step + 1 - policy.spec.context), step + 1)
        columns = policy.columns_of(episode) | {"returns": np.full(len(episode), float(case.target_return), np.float32)}
        recorded = Windows(**{name: torch.from_numpy(values[rows])[None, None] for name, values in columns.items()})
        recorded = recorded.to(policy.device).map(lambda values: values.repeat_interleave(GRID**2 + 1, 1))
        for column, camera in encoder.columns.items():
            image = episode.images[camera][step]
            hidden = _hidden_in_turn(encoder.resize_all(camera, [image]).to(policy.device))
            features = torch.cat([encoder(camera, some) for some in hidden.split(IMAGES_A_PASS)])
            # Earlier steps move alike, or the blur would read as motion.
            moved = recorded[column] + (features - features[0])[None, :, None]
            plans = policy(Windows(**recorded.columns | {column: moved}), case.conditioning)[0, :, -1]
            found[camera].append((image, (plans[1:] - plans[0]).abs().mean(1).view(GRID, GRID).cpu().numpy()))
    return found
