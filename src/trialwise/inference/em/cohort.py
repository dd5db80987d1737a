"""The likelihood of a few participants, as a function of coefficients and participant effects."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from trialwise.design import Design
from trialwise.engine import Batch
from trialwise.inference.summaries import Floats

#: Working arrays are participant × point × quantity, so this bounds their memory.
_POINTS_AT_ONCE = 2**16
#: A call to the likelihood takes this many points, which fills the lanes however few the people.
_COPIES = 8
_DIFFERENCE = 1e-6


class Cohort:
    """Each participant's sequences side by side as D inputs, with zeros for those they lack.

    Attributes:
        members: The participants' indices in the study, in order.
        fixed, random: Participant × D × coefficient, and participant × D × effect.
        absorbed: Whether a change in each coefficient can be undone by a participant's effects.
        undoing: Participant × effect × coefficient: the change in the effects that does so.
    """

    def __init__(self, design: Design, batch: Batch, members: NDArray[np.intp]) -> None:
        own = np.isin(design.participant, members)
        self.members, self.size = members, len(members)
        rows, lengths = batch.rows[own.repeat(batch.lengths)], batch.lengths[own]
        self._batches = {
            copies: Batch(batch.likelihood, np.tile(rows, (copies, 1)), np.tile(lengths, copies))
            for copies in (1, _COPIES)
        }
        self._person = np.searchsorted(members, design.participant[own])
        self._place = np.empty_like(self._person)
        for person in range(self.size):
            self._place[self._person == person] = range((self._person == person).sum())
        self._shape = (self.size, self._place.max() + 1, len(design.layout.inputs))
        self._design = design.offset[own], design.fixed[own], design.random[own]
        self.fixed, self.random = (self._side_by_side(each) for each in self._design[1:])
        self.undoing = -np.linalg.pinv(self.random) @ self.fixed
        left = np.linalg.norm(self.fixed + self.random @ self.undoing, axis=1)
        self.absorbed = left <= 1e-9 * np.linalg.norm(self.fixed, axis=1)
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
        sequences, points, size = inputs.shape
        copies = 1 if points % _COPIES else _COPIES
        calls = inputs.swapaxes(0, 1).reshape(-1, copies * sequences, size)
        values, gradients = zip(*map(self._batches[copies], calls), strict=True)
        return (
            np.reshape(values, (points, sequences)).T,
            np.reshape(gradients, (points, sequences, size)).swapaxes(0, 1),
        )

    def _by_participant(self, values: Floats) -> Floats:
        padded = np.zeros(self._shape[:2] + values.shape[1:])
        padded[self._person, self._place] = values
        return padded

    def _side_by_side(self, values: Floats) -> Floats:
        size, places, inputs = self._shape
        return self._by_participant(values).reshape(size, places * inputs, values.shape[-1])


def split_into_cohorts(
    design: Design, batch: Batch, members: NDArray[np.intp], points: int
) -> list[Cohort]:
    count = min(-(-len(members) * points // _POINTS_AT_ONCE), len(members))
    return [Cohort(design, batch, part) for part in np.array_split(members, count)]
