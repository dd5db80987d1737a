"""Jumps between the modes of a participant's posterior, which NUTS alone almost never makes.

Someone who always invests nothing may expect betrayal, or may ignore their beliefs; between the
two readings lies a valley. Given the group, participants are independent, so one pass over the
trials weighs a candidate for each of them. Choosing among some candidates and the present value in
proportion to posterior / proposal leaves the posterior invariant, whatever the proposal (iterated
sampling importance resampling; Andrieu, Doucet and Holenstein 2010).
"""

import numpy as np
from numpy.typing import NDArray

from trialwise.design import Design
from trialwise.engine import Batch
from trialwise.inference.summaries import Floats

_STARTS, _STEPS = 24, 50
_MOST_MODES = 4
#: A mode further below the highest than this, in log density, is left out.
_DEEPEST = 12.0
_CANDIDATES = 8
_DEGREES_OF_FREEDOM = 5


class Conditional:
    """Each participant's posterior given the group, over v, where their effects are L v."""

    def __init__(self, design: Design, batch: Batch, coefficients: Floats, factor: Floats) -> None:
        self._batch, self._owner = batch, design.participant
        self._firsts = design.firsts
        self._base, self._loadings = (
            design.offset + design.fixed @ coefficients,
            design.random @ factor,
        )
        self.factor, self.shape = factor, (len(self._firsts), len(factor))

    def __call__(self, standard: Floats) -> tuple[Floats, Floats]:
        """The log densities and their gradients, from point × participant × effect."""
        values, gradients = self._evaluate(standard)
        gradients = np.add.reduceat(_times(self._loadings.mT, gradients), self._firsts, axis=1)
        gradients = np.where(np.isfinite(values)[..., None], gradients - standard, 0)
        return values - (standard**2).sum(axis=-1) / 2, gradients

    def log_likelihoods(self, standard: Floats) -> Floats:
        return self._evaluate(standard)[0]

    def _evaluate(self, standard: Floats) -> tuple[Floats, Floats]:
        """Participants' log-likelihoods, −∞ where the model breaks, and sequences' gradients."""
        inputs = self._base + _times(self._loadings, standard[:, self._owner])
        values, gradients = map(np.array, zip(*map(self._batch, inputs), strict=True))
        usable = np.isfinite(values) & np.isfinite(gradients).all(axis=-1)
        return np.add.reduceat(np.where(usable, values, -np.inf), self._firsts, axis=1), gradients


class Modes:
    """For each participant, an equal mixture of t distributions around their modes."""

    def __init__(self, posterior: Conditional, known: Floats, random: np.random.Generator) -> None:
        """Climb from `known` points (point × participant × effect) and from scattered ones."""
        scattered = random.normal(0, 2.5, (_STARTS, *posterior.shape))
        points, heights = _climb(posterior, np.concatenate([known, scattered]))
        people, lowest = np.arange(heights.shape[1]), heights.max(axis=0) - _DEEPEST
        centres, roots, found = [], [], []
        for _ in range(_MOST_MODES):
            best = heights.argmax(axis=0)
            found.append(heights[best, people] > lowest)
            centres.append(points[best, people])
            roots.append(_laplace_root(posterior, centres[-1]))
            distances = (_times(np.linalg.inv(roots[-1]), points - centres[-1]) ** 2).sum(axis=-1)
            heights = np.where(distances < 4, -np.inf, heights)
        #: How many modes each participant has.
        self.counts = np.maximum(np.sum(found, axis=0), 1)
        # Held as effects, which the data pin down whatever the group's spread.
        self._centres, self._roots = (
            np.array(centres) @ posterior.factor.T,
            posterior.factor @ roots,
        )
        self._inverses = np.linalg.inv(self._roots)
        present = np.arange(_MOST_MODES)[:, None] < self.counts
        self._log_heights = np.where(present, np.linalg.slogdet(self._inverses)[1], -np.inf)

    def jump(self, posterior: Conditional, standard: Floats, random: np.random.Generator) -> Floats:
        """New v, participant × effect."""
        people, size = np.arange(len(standard)), (_CANDIDATES, len(standard))
        mode = random.integers(self.counts, size=size)
        noise = random.standard_normal((*size, standard.shape[1]))
        noise /= np.sqrt(random.chisquare(_DEGREES_OF_FREEDOM, (*size, 1)) / _DEGREES_OF_FREEDOM)
        effects = self._centres[mode, people] + _times(self._roots[mode, people], noise)
        options = np.concatenate([standard[None], effects @ np.linalg.inv(posterior.factor).T])
        weights = posterior(options)[0] - self._log_density(options @ posterior.factor.T)
        return options[(weights + random.gumbel(size=weights.shape)).argmax(axis=0), people]

    def _log_density(self, effects: Floats) -> Floats:
        """Up to a constant for each participant."""
        squares = (_times(self._inverses, effects[:, None] - self._centres) ** 2).sum(axis=-1)
        power = (_DEGREES_OF_FREEDOM + effects.shape[-1]) / 2
        return np.logaddexp.reduce(
            self._log_heights - power * np.log1p(squares / _DEGREES_OF_FREEDOM), axis=1
        )


def _times(matrices: NDArray[np.floating], vectors: Floats) -> Floats:
    return np.einsum("...ab,...b->...a", matrices, vectors)


def _climb(posterior: Conditional, points: Floats) -> tuple[Floats, Floats]:
    """A fixed number of BFGS steps from every point at once. Roughly is near enough."""
    (heights, slopes), identity = posterior(points), np.eye(points.shape[-1])
    inverse, reach = np.tile(identity, (*heights.shape, 1, 1)), np.ones((*heights.shape, 1))
    for _ in range(_STEPS):
        step = _times(inverse, slopes)
        step *= reach / np.maximum(np.linalg.norm(step, axis=-1, keepdims=True), reach)
        new_heights, new_slopes = posterior(points + step)
        up, change = new_heights > heights, slopes - new_slopes
        bend = (step * change).sum(axis=-1, keepdims=True)
        scaled = step / np.where((bend > 1e-10) & up[..., None], bend, np.inf)
        keep = identity - scaled[..., None] * change[..., None, :]
        inverse = keep @ inverse @ keep.mT + scaled[..., None] * step[..., None, :]
        heights, up = np.maximum(heights, new_heights), up[..., None]
        points, slopes = np.where(up, points + step, points), np.where(up, new_slopes, slopes)
        reach = np.where(
            up, np.minimum(2 * reach, 1), np.linalg.norm(step, axis=-1, keepdims=True) / 3 + 1e-12
        )
    return points, heights


def _laplace_root(posterior: Conditional, centres: Floats) -> Floats:
    """A root of the covariance that the curvature implies, no wider than the population."""
    steps = 1e-5 * np.eye(centres.shape[1] + 1, centres.shape[1], -1)
    here, *moved = posterior(centres + steps[:, None])[1]
    precision = np.stack([here - each for each in moved], axis=-1) / 1e-5
    values, vectors = np.linalg.eigh((precision + precision.mT) / 2)
    return vectors / np.sqrt(values.clip(1, 1e10))[:, None]
