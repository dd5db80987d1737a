"""A move of the group-level quantities that holds every participant's parameters still.

Where a likelihood is far from Gaussian, whitening ties some group-level quantities too tightly to
z, and NUTS moves them slowly. In the centred form they are often nearly free, and moving them
there costs no pass over the trials. Alternating the two forms is interweaving (Yu and Meng 2011).
"""

import math

import numpy as np
from scipy.linalg.lapack import dtrtri

from trialwise.inference.sampling.density import Density
from trialwise.inference.sampling.program import Point
from trialwise.inference.summaries import Floats

# A quarter turn of Hamiltonian dynamics, which makes a draw from a Gaussian independent.
_STEPS, _STEP_SIZE = 4, 0.4


class Interweaving:
    """Tuned on some posterior draws."""

    def __init__(self, density: Density, points: list[Point]) -> None:
        self._density, design = density, density.design
        # A coefficient can move if each participant's own effects can make up for it exactly.
        self._offsets = design.mimicry()
        left = np.abs(design.fixed - design.random @ self._offsets[design.participant]).max(
            axis=(0, 1)
        )
        self._free = np.ones(density.group.size, bool)
        self._free[: len(left)] = left <= 1e-10 * np.abs(design.fixed).max(axis=(0, 1))
        # The covariance of a conditional's gradient is its mean precision.
        gradients = np.array([self._evaluate(point.group, point)[1] for point in points])
        precision = gradients.T @ gradients / len(points)
        precision += np.diag(np.diag(precision)) * len(precision) / len(points) / 10
        self._root = np.linalg.inv(np.linalg.cholesky(precision)).T

    def move(self, start: Point, random: np.random.Generator) -> Point:
        """One step of Hamiltonian Monte Carlo, too small to be worth a trip through XLA."""
        value, gradient, point = self._evaluate(start.group, start)
        momentum, size = (
            random.standard_normal(len(gradient)),
            _STEP_SIZE * random.uniform(0.5, 1.2),
        )
        before, group = value - momentum @ momentum / 2, start.group.copy()
        with np.errstate(all="ignore"):
            for _ in range(_STEPS):
                momentum += size / 2 * gradient @ self._root
                group[self._free] += size * self._root @ momentum
                value, gradient, point = self._evaluate(group, start)
                momentum += size / 2 * gradient @ self._root
            gain = value - momentum @ momentum / 2 - before
        accepted = math.isfinite(gain) and gain > -random.exponential()
        return point if accepted else start

    def _evaluate(self, group: Floats, start: Point) -> tuple[float, Floats, Point]:
        """The centred log density, its gradient in what may move, and the point."""
        coefficients, factor, quantities, log_prior = self._density.constrain(group)
        effects = start.effects - self._offsets @ (coefficients - start.coefficients)
        inverse = dtrtri(factor, lower=True)[0]
        standard, people = inverse @ effects.T, len(effects)
        value = (
            log_prior - np.vdot(standard, standard) / 2 - people * np.log(factor.diagonal()).sum()
        )
        pull = inverse.T @ standard
        by_coefficient = pull.T.ravel() @ self._offsets.reshape(effects.size, -1)
        by_factor = pull @ standard.T - people * inverse.T
        gradient = self._density.pull_back(group, by_coefficient, by_factor)
        return value, gradient[self._free], Point(group, coefficients, factor, standard, quantities)
