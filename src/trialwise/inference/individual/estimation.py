"""The maximum for a whole study: each sequence's own inputs, and those that all share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trialwise.engine import Batch
from trialwise.inference.individual.chunks import in_order, part, spans
from trialwise.inference.individual.search import AGREEMENT, FINE, Maxima, Search
from trialwise.inference.individual.space import Space
from trialwise.inference.progress import Report
from trialwise.inference.summaries import Floats
from trialwise.model import InputError

#: The cutpoints around a category that nobody used come this close.
LEAST_GAP = 1e-5
_MOST_CYCLES = 20


@dataclass(frozen=True)
class Estimation:
    search: Search
    batch: Batch
    #: Start × input.
    starts: Floats
    cores: int
    report: Report

    def run(self) -> tuple[Maxima, bool]:
        """Each sequence's maximum, and whether moving the shared inputs has ceased to gain."""
        space = self.search.space
        if not space.shared.any():
            return self._explore(space), True
        shared = _first_shared(space)
        maxima = self._explore(space.holding(shared))
        # Profiling follows each sequence's present maximum, so look for better ones afterwards.
        for _ in range(_MOST_CYCLES):
            if not np.isfinite(before := self._total(maxima)[0]):
                break
            maxima = self._profile(maxima)
            maxima = self._explore(space.holding(maxima.point[0, space.shared]), maxima.point)
            if self._total(maxima)[0] < before + AGREEMENT:
                return maxima, True
        return maxima, False

    def shortfall(self, maxima: Maxima, shared_covariance: Floats) -> float:
        """What a Newton step in the shared inputs would still gain."""
        gradient = self._total(maxima)[1]
        return float(gradient @ shared_covariance @ gradient / 2)

    def _explore(self, space: Space, known: Floats | None = None) -> Maxima:
        def work(batch: Batch, span: NDArray[np.intp]) -> Maxima:
            found = self.search.polished(batch, self.starts, space)
            if known is None:
                return found
            kept = self.search.polished(batch, known[span, None], space)
            kept.agreed[:] = np.where(found.value > kept.value - AGREEMENT, found.agreed, 0)
            better = found.value > kept.value
            return Maxima(*(np.where(better, a.T, b.T).T for a, b in zip(found, kept, strict=True)))

        return self._in_chunks(work, len(self.starts), "Searching each sequence")

    def _profile(self, maxima: Maxima) -> Maxima:
        """Maximise over the shared inputs, with every sequence's own inputs at their best."""
        from scipy.optimize import LinearConstraint, minimize  # Slow to import.

        space, best = self.search.space, maxima
        scale, count = space.scale[space.shared], len(maxima.value)

        def loss(scaled: Floats) -> tuple[float, Floats]:
            nonlocal best
            held, warm = space.holding(scaled * scale), best.point[:, None]
            found = self._in_chunks(
                lambda batch, span: self.search.best(batch, warm[span], FINE, held),
                1,
                "Estimating shared parameters",
            )
            value, gradient = self._total(found)
            if not np.isfinite(value):
                return 1e10, np.zeros(len(scale))
            if value > self._total(best)[0]:
                best = found
            return -value / count, -gradient * scale / count

        gaps = neighbours(space) * scale
        minimize(
            loss,
            maxima.point[0, space.shared] / scale,
            jac=True,
            method="SLSQP",
            bounds=np.array([space.lower, space.upper]).T[space.shared] / scale[:, None],
            constraints=[LinearConstraint(gaps, LEAST_GAP)] if len(gaps) else [],
            options={"ftol": 1e-8 / count, "maxiter": 200},
        )
        return best

    def _total(self, maxima: Maxima) -> tuple[float, Floats]:
        """The profile and its gradient, which by the envelope theorem is the partial one."""
        shared = self.search.space.shared
        values, slopes, _ = self.search.penalty.at(maxima.point[:1])
        with np.errstate(invalid="ignore"):
            gradient = (maxima.gradient.sum(axis=0) + slopes[0])[shared]
        return maxima.value.sum() + values[0, shared].sum(), gradient

    def _in_chunks(
        self, work: Callable[[Batch, NDArray[np.intp]], Maxima], starts: int, doing: str
    ) -> Maxima:
        lengths = self.batch.lengths
        pieces = spans(len(lengths), 2 * self.search.slots(lengths.max()) // starts)
        found = []
        for each in in_order(lambda span: work(part(self.batch, span), span), pieces, self.cores):
            found.append(each)
            self.report(doing, len(found), len(pieces))
        return Maxima(*map(np.concatenate, zip(*found, strict=True)))


def neighbours(space: Space) -> Floats:
    """A row for each gap between two cutpoints: its weights on the shared inputs."""
    inputs = [
        each for each, shared in zip(space.layout.inputs, space.shared, strict=True) if shared
    ]
    later = [(each.element or 0) > 1 for each in inputs]
    return (np.eye(len(inputs)) - np.eye(len(inputs), k=-1))[later]


def _first_shared(space: Space) -> Floats:
    values = np.zeros(len(space.lower))
    for index in np.flatnonzero(space.shared):
        each, parameter = space.layout.inputs[index], space.parameters[index]
        typical, low, high = parameter.typical_values, space.lower[index], space.upper[index]
        typical = parameter.to_link(typical) if index in space.linked else typical
        if typical[0] < low or typical[-1] > high:
            typical = np.linspace(low, high, parameter.size + 2)[1:-1]
        if (np.diff(typical) < LEAST_GAP).any():
            raise InputError(f"The bounds of {each.parameter} leave them no room. Widen them.")
        values[index] = typical[(each.element or 1) - 1]
    return values[space.shared]
