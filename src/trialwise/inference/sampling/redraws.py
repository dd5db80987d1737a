"""Fresh parameters from the population for one sequence of each participant, the others held still.

Where every session has several readings, a participant has more modes than warm-up can list, and
they move with the group. Candidates from the population need no list. Choosing among them and the
present value in proportion to the likelihood leaves the posterior invariant, as in `jumps`.
"""

import numpy as np
from numpy.typing import NDArray

from trialwise.design import Design
from trialwise.inference.sampling.jumps import Conditional
from trialwise.inference.summaries import Floats

_CANDIDATES = 4
#: A direction this much weaker than the strongest is rounding error.
_NEGLIGIBLE = 1e-12


class Redraws:
    def __init__(self, design: Design) -> None:
        self._design, self._turns = design, int(np.bincount(design.participant).max())
        # An effect that sequences share moves only in a turn that is no one sequence's.
        used = np.bincount(design.participant, np.linalg.matrix_rank(design.random))
        self._turns += bool(used.max() > len(design.effects))
        self._turn = np.arange(len(design.participant)) - design.firsts[design.participant]
        self._held: dict[int, tuple[Floats, NDArray[np.intp]]] = {}

    def redraw(
        self, posterior: Conditional, standard: Floats, random: np.random.Generator
    ) -> Floats:
        """New v, participant × effect."""
        kinds, kind = self._others(int(random.integers(self._turns)))
        held = _span(kinds @ posterior.factor)
        # Where the other sequences leave nothing free, all of them are drawn afresh together.
        held[held.trace(axis1=1, axis2=2) > standard.shape[1] - 0.5] = 0
        steps = random.standard_normal((len(standard), _CANDIDATES, standard.shape[1]))
        steps -= standard[:, None]
        steps -= steps @ held[kind]
        options = np.concatenate([standard[None], standard + steps.swapaxes(0, 1)])
        weights = posterior.log_likelihoods(options)
        chosen = (weights + random.gumbel(size=weights.shape)).argmax(axis=0)
        return options[chosen, np.arange(len(standard))]

    def _others(self, turn: int) -> tuple[Floats, NDArray[np.intp]]:
        """The effects that other sequences use: the distinct spans, and each participant's."""
        if turn not in self._held:
            others = self._design.random * (self._turn != turn)[:, None, None]
            spans = _span(np.add.reduceat(others.mT @ others, self._design.firsts))
            _, first, kind = np.unique(spans.round(9), True, True, axis=0)
            self._held[turn] = spans[first], kind.ravel()
        return self._held[turn]


def _span(matrices: Floats) -> Floats:
    """The orthogonal projection on each matrix's rows."""
    _, sizes, directions = np.linalg.svd(matrices)
    return directions.mT * (sizes > _NEGLIGIBLE * sizes[:, :1])[:, None] @ directions
