"""The M-steps: Newton's method on the marginal posterior, within a trust region."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trialwise.design import Design
from trialwise.engine import Batch
from trialwise.inference.em.cohort import Cohort, split_into_cohorts
from trialwise.inference.em.expectation import expect
from trialwise.inference.em.laplace import Approximation, laplace
from trialwise.inference.em.marginal import Marginal
from trialwise.inference.em.population import Population
from trialwise.inference.em.sample import standard_points
from trialwise.inference.summaries import Floats

#: In units of `Population.scales`.
_FIRST_RADIUS = 0.5
#: A participant whose effective sample is below this share of the stage's gets more points.
_LEAST_SHARE = 1 / 8
_BOOST, _MOST_EFFORT = 4, 16
#: In a large study somebody always falls short by chance, so after this many restarts of a stage
#: only those below `FEWEST_EFFECTIVE` get more.
_RESTARTS = 1
#: With fewer effective points, one participant's noise can distort the standard errors.
FEWEST_EFFECTIVE = 30
_ROUNDING = 1e-6

Points = Sequence[tuple[Cohort, Floats]]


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
        self, design: Design, batch: Batch, population: Population, random: np.random.Generator
    ) -> None:
        self._design, self._batch, self._population = design, batch, population
        self._random, self._position = random, population.start
        self._effort = np.ones(design.participant.max() + 1, int)
        self._around = Approximation.flat(
            len(self._effort), population.effects, population.coefficients
        )

    def run(self, stage: Stage) -> Iterator[Marginal]:
        """Go on from the last stage with fresh points, yielding the position after each E-step."""
        steps, radius = 0, _FIRST_RADIUS
        for restarts in count():
            points = self._draw_points(stage.samples)
            self._accept(self._evaluate(self._position, stage, points), stage)
            yield self.current
            while not (starved := self._starved(stage, restarts)).any():
                if steps == stage.steps or self._finished(stage):
                    break
                if stage.centring == "moments":  # Points are biased by their own moments.
                    points = self._draw_points(stage.samples)
                steps, radius = steps + 1, self._advance(stage, points, radius)
                yield self.current
            self._around = self.current.approximation(matched=True)
            if not starved.any():
                return
            self._effort[starved] *= _BOOST

    def _finished(self, stage: Stage) -> bool:
        """Close enough; or hopeless, since steps on a handful of fixed points only chase them."""
        thin = self._population.effects and self.current.effective_sizes.min() < FEWEST_EFFECTIVE
        return self.current.distance < stage.tolerance or (bool(thin) and stage.centring == "fixed")

    def _starved(self, stage: Stage, restarts: int) -> NDArray[np.bool_]:
        """Who needs more points, and may have them."""
        least = max(_LEAST_SHARE * stage.samples * (restarts < _RESTARTS), FEWEST_EFFECTIVE)
        sampled = self._population.effects > 0 and stage.centring != "mode"
        return (self.current.effective_sizes < least) & (self._effort < _MOST_EFFORT) & sampled

    def _draw_points(self, samples: int) -> Points:
        effects, points = self._population.effects, []
        for effort in np.unique(self._effort):
            members, size = np.flatnonzero(self._effort == effort), int(effort * samples)
            for cohort in split_into_cohorts(self._design, self._batch, members, size):
                points.append((cohort, standard_points(cohort.size, size, effects, self._random)))
        return points

    def _advance(self, stage: Stage, points: Points, radius: float) -> float:
        """Try one step, and give the next radius."""
        here, step = self.current, self._step(radius)
        length = np.abs(step / here.scales).max()
        there = self._evaluate(here.position + step, stage, points)
        if not (there.finite and there.value > here.value - 5 * here.value_error - _ROUNDING):
            return float(length / 4)
        self._accept(there, stage)
        # Near the mode the values differ by less than their noise, but the slopes tell.
        overshot = there.score @ step < -0.5 * here.score @ step
        return float(length / 2 if overshot else max(radius, 1.5 * length))

    def _accept(self, marginal: Marginal, stage: Stage) -> None:
        self.current, self._position = marginal, marginal.position
        self._around = marginal.approximation(matched=stage.centring == "moments")

    def _step(self, radius: float) -> Floats:
        """Newton's step, damped (Levenberg-Marquardt) until it is short and keeps the order."""
        here, damping = self.current, 0.0
        while True:
            step = here.covariance(damping) @ here.score
            short = np.abs(step / here.scales).max() <= radius
            if short and self._population.in_order(here.position + 1.25 * step):
                return step
            damping = max(1.5 * damping, 1e-3)

    def _evaluate(self, position: Floats, stage: Stage, points: Points) -> Marginal:
        population, parts = self._population, []
        coefficients, spreads = population.split(position)
        # A model may overflow far from the data. Such points get no weight, and such steps fail.
        with np.errstate(all="ignore"):
            for cohort, own in points:
                around = self._around.of(cohort.members)
                if stage.centring == "mode":
                    around = laplace(cohort, coefficients, population.root(spreads), around)
                parts.append(expect(cohort, population, position, around, own))
            return Marginal.assemble(population, position, parts)
