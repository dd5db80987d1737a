"""Weighted points that stand for each participant's posterior."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from trialwise.inference.em.cohort import Cohort
from trialwise.inference.em.laplace import Approximation
from trialwise.inference.summaries import Floats

#: The proposal mixes population × approximation ^ power, in these shares. A link that saturates
#: gives a posterior the population's tails; the last part covers them, and bounds every weight.
_POWERS = (1.0, 0.35, 0.0)
_SHARES = (5 / 8, 2 / 8, 1 / 8)


class Sample(NamedTuple):
    """Arrays over participant × point.

    Attributes:
        weights: They sum to 1 for each participant.
        gradients: Of the log-likelihood, in the cohort's inputs.
        log_marginal: For each participant, the log-likelihood with their effects integrated out.
    """

    effects: Floats
    weights: Floats
    gradients: Floats
    log_marginal: Floats

    @property
    def effective_size(self) -> Floats:
        return 1 / (self.weights**2).sum(axis=1)

    def mean(self, values: Floats) -> Floats:
        return (self.weights[:, None] @ values)[:, 0]

    def centre(self, values: Floats) -> Floats:
        return values - self.mean(values)[:, None]

    def covariance(self, left: Floats, right: Floats) -> Floats:
        """One of the two must be centred."""
        return (left * self.weights[..., None]).mT @ right


def standard_points(
    participants: int, count: int, effects: int, random: np.random.Generator
) -> Floats:
    """Sobol' points as normal deviates, shifted for each participant so that errors cancel."""
    if not effects:
        return np.zeros((participants, 1, 0))
    from scipy.stats import qmc  # Slow to import.

    even = qmc.Sobol(effects, seed=random).random_base2((count - 1).bit_length())[:count]
    shifted = (even + random.random((participants, 1, effects))) % 1
    return ndtri(np.maximum(shifted, 1e-16))


def importance_sample(
    cohort: Cohort, coefficients: Floats, root: Floats, around: Approximation, points: Floats
) -> Sample:
    count = points.shape[1]
    parts = np.split(points, np.round(np.cumsum(_SHARES[:-1]) * count).astype(int), axis=1)
    gaussians = [around.posterior(coefficients, root, power) for power in _POWERS]
    effects = np.hstack(
        [mean[:, None] + z @ factor.mT for z, (mean, factor) in zip(parts, gaussians, strict=True)]
    )
    densities = np.stack([_log_normal(effects - mean[:, None], x) for mean, x in gaussians])
    highest = densities.max(axis=0)
    mixture = np.tensordot([part.shape[1] for part in parts], np.exp(densities - highest), 1)

    values, gradients = cohort.evaluate(coefficients, effects)
    log_weights = values + densities[_POWERS.index(0)] - highest - np.log(mixture)
    largest = log_weights.max(axis=1, keepdims=True)
    weights = np.exp(np.where(np.isfinite(largest), log_weights - largest, 0.0))
    total = weights.sum(axis=1, keepdims=True)
    # A point without weight can have a gradient whose square overflows.
    gradients[weights < 1e-30] = 0
    return Sample(effects, weights / total, gradients, (largest + np.log(total))[:, 0])


def _log_normal(deviations: Floats, factor: Floats) -> Floats:
    """Without the constant in 2π, which cancels from the weights."""
    standard = deviations @ np.linalg.inv(factor).mT
    squares = np.einsum("nmq,nmq->nm", standard, standard)
    return -squares / 2 - np.linalg.slogdet(factor)[1][:, None]


def resample(effects: Floats, weights: Floats, count: int) -> Floats:
    """`count` equally weighted points for each participant, by systematic resampling."""
    marks = (np.arange(count) + 0.5) / count
    chosen = np.array([np.searchsorted(each, marks) for each in weights.cumsum(axis=1)])
    return np.take_along_axis(effects, chosen[..., None], axis=1)
