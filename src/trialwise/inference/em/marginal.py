"""The posterior of the group-level quantities at one position, with participants integrated out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from trialwise.inference.em.expectation import Posteriors, Sums
from trialwise.inference.em.laplace import Approximation
from trialwise.inference.em.population import Population
from trialwise.inference.summaries import Floats

#: In units of `Population.scales`: a direction with less information than this is flat.
_FLAT = 1e-8


@dataclass(frozen=True, eq=False)
class Marginal:
    """
    Attributes:
        value, score, information: The log posterior, its gradient and its negative Hessian.
        noise: The Monte Carlo covariance of the score.
    """

    position: Floats
    scales: Floats
    value: float
    score: Floats
    information: Floats
    noise: Floats
    posteriors: Sequence[Posteriors]

    @classmethod
    def assemble(
        cls, population: Population, position: Floats, parts: Sequence[tuple[Sums, Posteriors]]
    ) -> Marginal:
        sums, posteriors = zip(*parts, strict=True)
        total = Sums(*(np.sum(each, axis=0) for each in zip(*sums, strict=True)))
        count = sum(len(each.weights) for each in posteriors)
        spreads, (gradient, products) = population.split(position)[1], population.split(total.means)
        # The complete-data score is linear in the statistics.
        linear = block_diag(
            np.eye(len(gradient)), population.score(spreads, np.eye(len(spreads)), 0)
        )
        prior = population.prior(position)
        information = prior.information - linear.T @ total.curvature @ linear
        information[len(gradient) :, len(gradient) :] += population.information(
            spreads, products, count
        )
        return cls(
            position,
            population.scales,
            prior.value + sum(each.log_marginal.sum() for each in posteriors),
            prior.score + np.append(gradient, population.score(spreads, products, count)),
            (information + information.T) / 2,
            linear.T @ total.noise @ linear,
            posteriors,
        )

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value + self.score.sum() + self.information.sum()))

    def gather(self, part: Callable[[Posteriors], Floats]) -> Floats:
        """Something of every cohort, in the order of the study's participants."""
        return np.concatenate([part(each) for each in self.posteriors])[self._order]

    def approximation(self, matched: bool) -> Approximation:
        parts = [each.matched if matched else each.around for each in self.posteriors]
        return Approximation(*map(np.concatenate, zip(*parts, strict=True))).of(self._order)

    @property
    def log_marginals(self) -> Floats:
        return self.gather(lambda each: each.log_marginal)

    @property
    def effective_sizes(self) -> Floats:
        return self.gather(lambda each: each.effective_size)

    @property
    def value_error(self) -> float:
        """The Monte Carlo SE of `value` if the points were independent; ours are more even."""
        excess = self.gather(lambda each: 1 / each.effective_size - 1 / each.weights.shape[1])
        return float(np.sqrt(max(excess.sum(), 0.0)))

    @property
    def is_peak(self) -> bool:
        """Whether the information is positive definite."""
        return bool(self._spectrum[0][0] > _FLAT)

    @property
    def flattest(self) -> int:
        """The part of the position that weighs most in the direction of least information."""
        return int(np.abs(self._spectrum[1][:, 0]).argmax())

    def covariance(self, damping: float = 0.0) -> Floats:
        """The inverse information. Away from a peak its eigenvalues lose their sign."""
        root = self.covariance_root(damping)
        return root @ root.T

    def covariance_root(self, damping: float = 0.0) -> Floats:
        values, vectors = self._spectrum
        # The symmetric root, which unlike the eigenvectors has no arbitrary signs.
        root = vectors / np.sqrt(np.maximum(np.abs(values), _FLAT) + damping) @ vectors.T
        return self.scales[:, None] * root

    @property
    def distance(self) -> float:
        """The most that Newton's step would move anything, in its standard errors."""
        covariance = self.covariance()
        return float(np.max(np.abs(covariance @ self.score) / np.sqrt(covariance.diagonal())))

    @property
    def position_error(self) -> float:
        """The largest Monte Carlo error of the mode, in standard errors."""
        covariance = self.covariance()
        shares = (covariance @ self.noise @ covariance).diagonal() / covariance.diagonal()
        return float(np.sqrt(shares.max()))

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(np.concatenate([each.members for each in self.posteriors]))

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self.information * np.outer(self.scales, self.scales))
