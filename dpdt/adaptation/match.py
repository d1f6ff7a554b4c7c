"""From states alone: the blend of training tasks whose feature statistics best rebuild the new task's."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import nnls

from dpdt.adaptation.evidence import States
from dpdt.adaptation.seam import Adaptation, AdaptationSettings, Occasion
from dpdt.model.conditioning import Conditioning
from dpdt.model.policy import Policy
from dpdt.settings import Count
from dpdt.training.features import shared_statistics


class MatchSettings(AdaptationSettings):
    neighbours: Count = 64


def signatures(statistics: torch.Tensor) -> np.ndarray:
    """(..., blocks, 2, width) to vectors, with deviations for variances so that both halves share a unit."""
    means, variances = statistics.double().cpu().unbind(-2)
    return torch.cat([means, variances.sqrt()], dim=-1).flatten(-2).numpy()


def convex_weights(offsets: np.ndarray) -> np.ndarray:
    """Weights >= 0 that sum to 1 and bring the weighted sum of the rows nearest to zero."""
    size = np.linalg.norm(offsets) or 1.0
    # Any solution with a soft sum constraint is a multiple of the exact one.
    system = np.vstack([offsets.T / size, np.ones(len(offsets))])
    weights, _ = nnls(system, np.append(np.zeros(offsets.shape[1]), 1.0))
    return weights / weights.sum()


@torch.no_grad()
def matched_conditioning(policy: Policy, states: States, candidates: Sequence[int], neighbours: int) -> Conditioning:
    if not candidates:
        return policy.conditioner.shared()
    new = signatures(shared_statistics(policy, states.observations, states.episode_ends))
    offsets = signatures(policy.task_features[list(candidates)]) - new
    nearest = np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")[:neighbours]
    weights = torch.from_numpy(convex_weights(offsets[nearest]))
    return policy.conditioning([candidates[index] for index in nearest]).blend(weights[None])


def match(policy: Policy, states: States, occasion: Occasion) -> Policy:
    return policy.fork(matched_conditioning(policy, states, occasion.candidates, occasion.settings.neighbours))


MATCH = Adaptation(match, States, MatchSettings)
