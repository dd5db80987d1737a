"""Warm-up: short windows, after each of which all chains' draws improve one shared geometry."""

import math
from collections.abc import Callable

import numpy as np

from trialwise.inference.sampling.chains import Chains
from trialwise.inference.sampling.density import Geometry, Point
from trialwise.inference.sampling.whitening import Approximation, approximate
from trialwise.inference.summaries import Floats
from trialwise.model import InputError

_CURVATURE_DRAWS = 100
_GRADIENT_DRAWS = 400
_ATTEMPTS = 20
DEBUG = False


def windows(iterations: int) -> list[int]:
    """Lengths that grow from 3 by half each time. The last only tunes the step size."""
    last = max(iterations // 6, 1)
    lengths, length = [], 3.0
    while (left := iterations - last - sum(lengths)) >= 2.5 * length:
        lengths.append(int(length))
        length *= 1.5
    return [*lengths, left, last]


class Warmup:
    def __init__(self, chains: Chains, whiten: bool) -> None:
        self._chains, self._density = chains, chains.density
        self._whiten = whiten and bool(self._density.design.effects)
        centre, spread = self._density.group.typical()
        self.geometry = Geometry(
            centre, np.diag(spread / 10), Approximation.none(self._density.design)
        )

    def start(self, random: np.random.Generator) -> None:
        """Scatter the chains, so that R-hat can tell if they fail to meet."""
        self._chains.use(self.geometry)
        positions = np.array([self._first_position(random) for _ in range(len(self._chains))])
        self._chains.restart(positions, 0.1)

    def run(self, iterations: int, target: float, tick: Callable[[float], None]) -> None:
        *adapting, last = windows(iterations)
        done = 0
        for length in adapting:
            self._chains.run(length, lambda more, done=done: tick(done + more), min(target, 0.8))  # type: ignore[misc]
            self.learn()
            done += length
        self.tune(last, target, lambda more: tick(done + more))

    def learn(self) -> None:
        """Fit the geometry to the chains' draws, and restart them where they are."""
        chains, density, draws = self._chains, self._density, self._chains.draws()
        if DEBUG:
            print(chains.kept, {k: round(v.mean(), 3) for k, v in draws.statistics.items()})
        points = draws.pooled()
        if self._whiten:
            some = _thin(points, _CURVATURE_DRAWS)
            effects = (some.factor @ some.standard).mT
            approximation = approximate(density.design, density.batch, some.coefficients, effects)
            self.geometry = self.geometry._replace(approximation=approximation)
            chains.use(self.geometry)
        positions = density.position(_thin(points, _GRADIENT_DRAWS), self.geometry)
        gradients = np.array([chains.evaluate(position)[1] for position in positions])
        size = density.group.size
        root = self.geometry.root @ _metric_root(positions[:, :size], gradients[:, :size])
        self.geometry = self.geometry._replace(centre=points.group.mean(axis=0), root=root)
        self._restart()

    def tune(self, iterations: int, target: float, tick: Callable[[float], None]) -> None:
        """Find one step size for all chains, and restart them where they are."""
        self._chains.run(iterations, tick, target)
        self._restart()

    def _restart(self) -> None:
        draws = self._chains.draws()
        latest = Point(*(each[:, -1] for each in draws.points))
        sizes = draws.statistics["step_size"][:, self._chains.kept // 2 :]
        self._chains.use(self.geometry)
        positions = self._density.position(latest, self.geometry)
        self._chains.restart(positions, math.exp(np.log(sizes).mean()))

    def _first_position(self, random: np.random.Generator) -> Floats:
        for attempt in range(_ATTEMPTS):
            position = random.uniform(-1, 1, self._density.size) * 0.8**attempt
            position[: self._density.group.size] *= 5
            value, gradient, _ = self._chains.evaluate(position)
            if np.isfinite(value) and np.isfinite(gradient).all():
                return position
        raise InputError(
            f"{self._density.design.layout.model.__name__} gives these data a likelihood or a "
            "gradient that is not finite, even at its typical parameter values. Find the trials "
            "with trialwise.trajectories, and look for a log of zero, a division by zero or a "
            "response that the model holds impossible."
        )


def _thin(points: Point, most: int) -> Point:
    chosen = np.unique(np.linspace(0, len(points.group) - 1, most).astype(int))
    return Point(*(each[chosen] for each in points))


def _metric_root(positions: Floats, gradients: Floats) -> Floats:
    """A root of Σ with Σ Cov(gradient) Σ = Cov(position).

    For a Gaussian that is its covariance, exactly, from as few draws as it has dimensions; in
    general it minimises the Fisher divergence from a standard normal.
    """
    with np.errstate(all="ignore"):
        scale = np.sqrt(positions.std(axis=0) / gradients.std(axis=0))
        ridge = np.eye(len(scale)) * (RIDGE * len(scale) / len(positions))
        spread, steepness = (
            np.atleast_2d(np.cov(x.T)) for x in (positions / scale, gradients * scale)
        )
    if not (np.isfinite(spread).all() and np.isfinite(steepness).all()):
        return np.eye(len(scale))  # The chains have not moved yet.
    # The ridge draws the correlations towards zero while draws are few.
    spread, steepness = (x + ridge * np.diag(x) for x in (spread, steepness))
    half, inverse_half = _power(steepness, 0.5), _power(steepness, -0.5)
    return scale[:, None] * (inverse_half @ _power(half @ spread @ half, 0.25))


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(values.max() * 1e-14) ** exponent @ vectors.T


RIDGE = 0.1
