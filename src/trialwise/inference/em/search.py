"""The M-steps: Newton's method on the marginal posterior, within a trust region."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from trialwise.inference.em.cohort import Cohort
from trialwise.inference.em.expectation import expect
from trialwise.inference.em.laplace import Approximation, laplace
from trialwise.inference.em.marginal import Marginal
from trialwise.inference.em.population import Population
from trialwise.inference.em.sample import standard_points
from trialwise.inference.summaries import Floats

#: In units of `Population.scales`.
_FIRST_RADIUS = 0.5


class Stage(NamedTuple):
    """
    Attributes:
        centring: Where the sample goes: around each mode, around the last sample's moments, or
            around those that the stage began with, which makes the score a smooth function.
        tolerance: The stage ends once nothing is further than this from the mode, in SEs.
    """

    centring: Literal["mode", "moments", "fixed"]
    samples: int
    tolerance: float
    steps: int


class Search:
    """`current` is the best position so far, as of the last step that `run` yielded."""

    current: Marginal

    def __init__(
        self, cohorts: Sequence[Cohort], population: Population, random: np.random.Generator
    ) -> None:
        self._cohorts, self._population, self._random = cohorts, population, random
        self._position = population.start
        self._around = [Approximation.flat(cohort) for cohort in cohorts]

    def run(self, stage: Stage) -> Iterator[Marginal]:
        """Go on from the last stage with fresh points, yielding the position after each step."""
        effects = self._population.effects
        points = [
            standard_points(x.size, stage.samples, effects, self._random) for x in self._cohorts
        ]
        self._accept(*self._evaluate(self._position, stage, points), stage)
        yield self.current
        radius = _FIRST_RADIUS
        for _ in range(stage.steps):
            here = self.current
            if here.distance < stage.tolerance:
                break
            step = self._step(radius)
            length = np.abs(step / here.scales).max()
            there, around = self._evaluate(here.position + step, stage, points)
            if not (there.finite and there.value > here.value - 3 * here.value_error):
                radius = length / 4
            else:
                # Near the mode the values differ by less than their noise, but the slopes tell.
                overshot = there.score @ step < -0.5 * here.score @ step
                radius = length / 2 if overshot else max(radius, 1.5 * length)
                self._accept(there, around, stage)
            yield self.current
        self._around = [each.matched for each in self.current.posteriors]

    def _accept(self, marginal: Marginal, around: list[Approximation], stage: Stage) -> None:
        self.current, self._position = marginal, marginal.position
        matched = [each.matched for each in marginal.posteriors]
        self._around = matched if stage.centring == "moments" else around

    def _step(self, radius: float) -> Floats:
        """Newton's step, damped (Levenberg-Marquardt) until it is short and keeps cutpoints apart."""
        here, damping = self.current, 0.0
        while True:
            step = here.covariance(damping) @ here.score
            short = np.abs(step / here.scales).max() <= radius
            if short and self._population.in_order(here.position + 1.25 * step):
                return step
            damping = max(1.5 * damping, 1e-3)

    def _evaluate(
        self, position: Floats, stage: Stage, points: Sequence[Floats]
    ) -> tuple[Marginal, list[Approximation]]:
        population, around = self._population, self._around
        coefficients, spreads = population.split(position)
        # A model may overflow far from the data. Such points get no weight, and such steps fail.
        with np.errstate(all="ignore"):
            if stage.centring == "mode":
                root = population.root(spreads)
                pairs = zip(self._cohorts, around, strict=True)
                around = [laplace(cohort, coefficients, root, last) for cohort, last in pairs]
            parts = [
                expect(cohort, population, position, approximation, own)
                for cohort, approximation, own in zip(self._cohorts, around, points, strict=True)
            ]
            return Marginal.assemble(population, position, parts), around
