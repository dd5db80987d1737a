"""The likelihood of a few participants, as a function of coefficients and participant effects."""

from __future__ import annotations

import numpy as np

from trialwise.design import Design
from trialwise.engine import Batch
from trialwise.inference.summaries import Floats

#: Working arrays are participant × point × quantity, so this bounds their memory.
_PARTICIPANTS_AT_ONCE = 64
_DIFFERENCE = 1e-6


class Cohort:
    """Each participant's sequences side by side as D inputs, with zeros for those they lack.

    Attributes:
        fixed, random: Participant × D × coefficient, and participant × D × effect.
    """

    def __init__(self, design: Design, batch: Batch, members: range) -> None:
        own = (design.participant >= members.start) & (design.participant < members.stop)
        self.size = len(members)
        self._batch = Batch(
            batch.likelihood, batch.rows[own.repeat(batch.lengths)], batch.lengths[own]
        )
        self._person = design.participant[own] - members.start
        self._place = np.empty_like(self._person)
        for person in range(self.size):
            self._place[self._person == person] = range((self._person == person).sum())
        self._shape = (self.size, self._place.max() + 1, len(design.layout.inputs))
        self._design = design.offset[own], design.fixed[own], design.random[own]
        self.fixed, self.random = (self._side_by_side(each) for each in self._design[1:])
        # A slope is in its predictor's units, which may be anything.
        units = [
            design.predictors[x.predictor] if x.predictor else 1.0 for x in design.layout.inputs
        ]
        self._steps = _DIFFERENCE / np.array([np.nanmax(np.abs(each)) for each in units])

    def evaluate(self, coefficients: Floats, effects: Floats) -> tuple[Floats, Floats]:
        """From participant × point × effect to log-likelihoods, and gradients in the inputs.

        Where a model breaks down, the log-likelihood is −∞ and the gradient zero.
        """
        values, gradients = self._run(self._inputs(coefficients, effects))
        values = self._by_participant(values).sum(axis=1)
        gradients = self._side_by_side(gradients.mT).mT
        broken = ~np.isfinite(values + gradients.sum(axis=-1))
        values[broken], gradients[broken] = -np.inf, 0
        return values, gradients

    def hessians(self, coefficients: Floats, effects: Floats) -> Floats:
        """Each sequence's Hessian in its inputs, by differences, averaged over the points."""
        inputs = self._inputs(coefficients, effects)
        _, base = self._run(inputs)
        rows = [
            np.nan_to_num(self._run(inputs + nudge)[1] - base, posinf=0, neginf=0).mean(axis=1)
            for nudge in np.diag(self._steps)
        ]
        hessians = np.stack(rows, axis=1) / self._steps[:, None]
        return self._by_participant((hessians + hessians.mT) / 2)

    def curvature(self, hessians: Floats, left: Floats, right: Floats) -> Floats:
        """leftᵀ H right, for directions (participant × D × direction) of the inputs."""
        bent = hessians @ right.reshape(*self._shape, right.shape[-1])
        return left.mT @ bent.reshape(right.shape)

    def _inputs(self, coefficients: Floats, effects: Floats) -> Floats:
        offset, fixed, random = self._design
        return (offset + fixed @ coefficients)[:, None] + effects[self._person] @ random.mT

    def _run(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The batch at every point of sequence × point × input."""
        values, gradients = np.empty(inputs.shape[:2]), np.empty(inputs.shape)
        for point in range(inputs.shape[1]):
            values[:, point], gradients[:, point] = self._batch(inputs[:, point])
        return values, gradients

    def _by_participant(self, values: Floats) -> Floats:
        padded = np.zeros(self._shape[:2] + values.shape[1:])
        padded[self._person, self._place] = values
        return padded

    def _side_by_side(self, values: Floats) -> Floats:
        size, places, inputs = self._shape
        return self._by_participant(values).reshape(size, places * inputs, values.shape[-1])


def split_into_cohorts(design: Design, batch: Batch) -> list[Cohort]:
    count = int(design.participant.max()) + 1
    parts = np.array_split(np.arange(count), -(-count // _PARTICIPANTS_AT_ONCE))
    return [Cohort(design, batch, range(part[0], part[-1] + 1)) for part in parts]
