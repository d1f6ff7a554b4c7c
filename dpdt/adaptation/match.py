"""`match` adapts to states alone: it blends the training tasks whose feature statistics best fit the new task's."""

from collections.abc import Sequence

import numpy as np
import scipy
import torch

from dpdt.adaptation.base import Adaptation, AdaptationSettings, Occasion
from dpdt.adaptation.evidence import States
from dpdt.config.base import Count
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.training.features import shared_statistics, signatures, training_statistics

# The noise variance assumed in every direction, as a share of the total measured variance.
NOISE_FLOOR = 1e-4


class MatchSettings(AdaptationSettings):
    neighbours: Count = 64


def without_noise(offsets: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Shrinks offsets along each row of `noise`, so that variation within a task, such as posture, counts less."""
    variances = np.square(noise).sum(axis=1)
    floor = NOISE_FLOOR * variances.sum() or 1.0
    shrinkage = np.sqrt(1 + variances / floor)
    # The divisor is variances / (1 - 1 / shrinkage), in a form that allows a variance of zero.
    return offsets - (offsets @ noise.T / (floor * shrinkage * (1 + shrinkage))) @ noise


def convex_weights(offsets: np.ndarray) -> np.ndarray:
    """Returns weights >= 0 that sum to 1 and bring the weighted sum of the rows nearest to zero."""
    size = np.linalg.norm(offsets) or 1.0
    # Any solution with a soft sum constraint is a multiple of the exact one.
    system = np.vstack([offsets.T / size, np.ones(len(offsets))])
    weights, _ = scipy.optimize.nnls(system, np.append(np.zeros(offsets.shape[1]), 1.0))
    return weights / weights.sum()


@torch.no_grad()
def matched_conditioning(policy: Policy, states: States, candidates: Sequence[int], neighbours: int) -> Conditioning:
    if not candidates:
        return policy.conditioner.shared()
    new = signatures(shared_statistics(policy, states.observations, states.episode_ends))
    noise = policy.episode_noise.cpu().double().numpy()
    offsets = without_noise(signatures(training_statistics(policy)[list(candidates)]) - new, noise)
    nearest = np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")[:neighbours]
    weights = torch.from_numpy(convex_weights(offsets[nearest]))
    return policy.conditioning([candidates[index] for index in nearest]).blend(weights[None])


def match(policy: Policy, states: States, occasion: Occasion) -> Policy:
    return policy.fork(matched_conditioning(policy, states, occasion.candidates, occasion.settings.neighbours))


MATCH = Adaptation(match, States, MatchSettings, only_chooses=True)
