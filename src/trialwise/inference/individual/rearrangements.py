"""When far estimates put Student's table out, and how residuals may then be rearranged instead.

One far estimate holds t near 1 whatever the others say, so the table finds too little. Several, in
groups of unequal size, mostly fall in the larger, and the table finds too much.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from trialwise.inference.individual.group import Parts
from trialwise.inference.summaries import Floats

#: Rearrangement × sequence: whose residuals each sequence takes, and with which sign.
Chunk = tuple[NDArray[np.intp], Floats]

_COUNT = 10_000
_AT_ONCE = 2**18
#: Of the estimate's distribution. Beyond them a level of 5% can be out by a point.
_MOST_SKEW, _MOST_KURTOSIS = 0.2, 0.2
#: The share of the squared weights that permuting participants may leave in place.
_MOST_COMMON = 0.1


def rearrangements(parts: Parts, seed: int) -> Iterator[Chunk] | None:
    """Those other than the data's own. None if the table will do, or nothing would."""
    if not parts:
        return None
    count, random = len(parts[0][0].participant), np.random.default_rng(seed)
    solver = np.hstack([(each.weights @ weights).reshape(count, -1) for each, weights in parts])
    residuals = np.hstack([each.resistant.reshape(count, -1) for each, _ in parts])
    used = np.abs(solver) > 1e-9 * np.abs(solver).max()
    skew, kurtosis = _shape(solver, residuals, used)
    if not (abs(skew) > _MOST_SKEW or kurtosis > _MOST_KURTOSIS):
        return None
    participant = parts[0][0].participant
    strata = _strata(participant, used.any(axis=1))
    common = sum((solver[each].sum(axis=0) ** 2).sum() / len(each) for each in strata)
    if common <= _MOST_COMMON * (solver**2).sum():
        return _permutations(strata, count, random)
    return _flips(participant, random) if abs(skew) <= _MOST_SKEW else None


def _shape(weights: Floats, residuals: Floats, used: NDArray[np.bool_]) -> tuple[float, float]:
    """The skewness and excess kurtosis of Σ weights × draws from each input's used residuals."""
    shares = used / used.sum(axis=0).clip(1)
    centred = residuals - (shares * residuals).sum(axis=0)
    second, third, fourth = ((shares * centred**power).sum(axis=0) for power in (2, 3, 4))
    variance = max((second * weights**2).sum(), 1e-100)
    skew = (third * weights**3).sum() / variance**1.5
    return skew, ((fourth - 3 * second**2) * weights**4).sum() / variance**2


def _strata(participant: NDArray[np.intp], used: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """For each number of sequences, participant × sequence, of those who enter the estimate."""
    order = np.argsort(participant, kind="stable")
    sizes = (np.bincount(participant) * (np.bincount(participant, used) > 0))[participant[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes[sizes > 0])]


def _permutations(
    strata: list[NDArray[np.intp]], count: int, random: np.random.Generator
) -> Iterator[Chunk]:
    """Participants change places, each with all their sequences (Freedman and Lane 1983)."""
    for size in _sizes(count):
        index = np.tile(np.arange(count), (size, 1))
        for each in strata:
            index[:, each] = each[random.permuted(np.tile(np.arange(len(each)), (size, 1)), axis=1)]
        yield index, np.ones((1, count))


def _flips(participant: NDArray[np.intp], random: np.random.Generator) -> Iterator[Chunk]:
    """Each participant's residuals take one sign. For paired differences this is Fisher's test."""
    owner, index = np.unique(participant, return_inverse=True)[1], np.arange(len(participant))[None]
    people = owner.max() + 1
    if people - 1 < np.log2(_COUNT):  # Every pattern, up to the sign of the whole.
        yield index, 1.0 - 2 * (np.arange(1, 2 ** (people - 1))[:, None] >> owner & 1)
        return
    for size in _sizes(len(owner)):
        yield index, random.choice([-1.0, 1.0], (size, people))[:, owner]


def _sizes(sequences: int) -> Iterator[int]:
    step = max(_AT_ONCE // sequences, 1)
    return (min(step, _COUNT - start) for start in range(1, _COUNT, step))
