"""Gaussian approximations to each participant's likelihood, as a function of their effects."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trialwise.inference.em.cohort import Cohort
from trialwise.inference.summaries import Floats

_NEWTON_STEPS = 25
_HALVINGS = 12
#: In population SDs.
_LONGEST_STEP = 2.0
#: In log density. The mode only centres the importance sample, so it need not be exact.
_SMALLEST_GAIN = 1e-3


def times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def invert(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.inv(matrices), dtype=float)


class Approximation(NamedTuple):
    """log p(y | β, u) ≈ −½ uᵀ precision u + uᵀ (shift + coupling β), up to terms without u.

    It leaves out the population's density, so it stays usable as the population changes.
    """

    precision: Floats
    shift: Floats
    coupling: Floats

    @classmethod
    def flat(cls, size: int, effects: int, coefficients: int) -> Approximation:
        shapes = (size, effects, effects), (size, effects), (size, effects, coefficients)
        return cls(*map(np.zeros, shapes))

    @classmethod
    def matching(
        cls, coefficients: Floats, root: Floats, mean: Floats, precision: Floats, response: Floats
    ) -> Approximation:
        """The one that gives a posterior this mean, precision, and response of its mean to β."""
        inverse = np.linalg.inv(root)
        precision = inverse.T @ _no_wider_than_population(root.T @ precision @ root) @ inverse
        shift = times(precision, mean - response @ coefficients)
        return cls(precision - inverse.T @ inverse, shift, precision @ response)

    def of(self, members: NDArray[np.intp]) -> Approximation:
        return Approximation(*(each[members] for each in self))

    def posterior(
        self, coefficients: Floats, root: Floats, power: float = 1.0
    ) -> tuple[Floats, Floats]:
        """The mean and a root of the covariance of population × approximation ^ power."""
        whitened = np.eye(len(root)) + power * root.T @ self.precision @ root
        factor = root @ np.linalg.inv(np.linalg.cholesky(whitened)).mT
        shift = power * (self.shift + self.coupling @ coefficients)
        return times(factor @ factor.mT, shift), factor


def _no_wider_than_population(whitened: Floats) -> Floats:
    """Precisions in units of the population's, with eigenvalues from 1 up to what doubles hold."""
    values, vectors = np.linalg.eigh(whitened)
    return vectors * np.clip(values, 1, 1e12)[:, None] @ vectors.mT


def laplace(
    cohort: Cohort, coefficients: Floats, root: Floats, last: Approximation
) -> Approximation:
    """The approximation at each participant's posterior mode, by Newton's method from the last.

    Likelihoods are not concave, so upward curvature is dropped, and a step is shortened until it
    climbs.
    """
    loadings, inverse = cohort.random @ root, np.linalg.inv(root)

    def climb(standard: Floats) -> tuple[Floats, Floats]:
        values, gradients = cohort.evaluate(coefficients, (standard @ root.T)[:, None])
        slopes = times(loadings.mT, gradients[:, 0]) - standard
        return values[:, 0] - (standard**2).sum(axis=1) / 2, slopes

    standard = last.posterior(coefficients, root)[0] @ inverse.T
    # After a long step of the population, its own mean can be the better start.
    standard[climb(standard)[0] < climb(0 * standard)[0]] = 0
    value, slope = climb(standard)
    moving = np.ones(cohort.size, bool)
    for _ in range(_NEWTON_STEPS):
        hessians = cohort.hessians(coefficients, (standard @ root.T)[:, None])
        whitened = np.eye(len(root)) - cohort.curvature(hessians, loadings, loadings)
        covariance = invert(_no_wider_than_population(whitened))
        step = times(covariance, slope)
        moving &= (step * slope).sum(axis=1) / 2 > _SMALLEST_GAIN
        if not moving.any():
            break
        step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / _LONGEST_STEP, 1)
        waiting = moving.copy()
        for halvings in range(_HALVINGS):
            tried = standard + step / 2**halvings
            new_value, new_slope = climb(tried)
            up = waiting & (new_value > value)
            standard[up], value[up], slope[up] = tried[up], new_value[up], new_slope[up]
            if not (waiting := waiting & ~up).any():
                break
        moving &= ~waiting
    response = root @ covariance @ cohort.curvature(hessians, loadings, cohort.fixed)
    precision = inverse.T @ whitened @ inverse
    return Approximation.matching(coefficients, root, standard @ root.T, precision, response)
