"""The distribution of a t statistic when a few participants' estimates lie far out.

One far estimate holds t near 1 whatever the others say, so Student's table then finds too little.
In its place, each participant's residuals under the hypothesis take a random sign, and t is
computed again. That is Fisher's test of paired differences, and for a regression the restricted
wild cluster bootstrap (Cameron, Gelbach and Miller 2008).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import brentq

from trialwise.inference.individual.group import Parts
from trialwise.inference.summaries import Floats

_FLIPS = 10_000
_SIGNS_AT_ONCE = 2**20
#: How far Σu⁴ / (Σu²)² of the participants' influences may exceed its mean under normal errors.
_MOST_EXCESS = 0.2
#: With fewer there are too few patterns of signs for p to fall below 0.05.
_LEAST_FREEDOM = 6


def heavy_tailed(parts: Parts, df: float) -> bool:
    """Whether a few participants dominate the standard error, among enough to flip."""
    if not (parts and df >= _LEAST_FREEDOM - 1e-6):
        return False
    influence = np.sum([x.total(x.adjusted @ weights * x.resistant) for x, weights in parts], 0)
    return bool((influence**4).sum() > (3 / (df + 3) + _MOST_EXCESS) * (influence**2).sum() ** 2)


def flip_test(
    parts: Parts, estimate: float, sd: float, shared: float, seed: int
) -> tuple[float, float, float]:
    """The 95% limits, between which the test rejects nothing, and the p-value for zero.

    `shared` is the part of the variance that comes from shared parameters, not from residuals.
    """
    p_value = _p_value(parts, sd, shared, np.random.default_rng(seed))
    at_zero = p_value(estimate)

    def limit(side: int) -> float:
        near, far = 0.0, 1e3 * sd + abs(estimate)
        if side * estimate > 0:  # p is not quite monotonic, and must agree with the interval.
            near, far = (near, abs(estimate)) if at_zero < 0.05 else (abs(estimate), far)
        gap = brentq(lambda x: 1 - 2 * (p_value(side * x) < 0.05), near, far, xtol=1e-9 * sd)
        return estimate - side * float(gap)

    return limit(1), limit(-1), at_zero


def _p_value(
    parts: Parts, sd: float, shared: float, random: np.random.Generator
) -> Callable[[float], float]:
    """As a function of the gap, which is the estimate less the value that is tested."""
    # The residuals under the hypothesis are linear in the gap. All that follows holds the two
    # terms of that line, so that one set of flips serves every gap.
    solvers = [each.weights @ weights for each, weights in parts]
    length = sum(each @ each for each in solvers)
    tilt = sum(solver @ each.resistant for solver, (each, _) in zip(solvers, parts, strict=True))
    people = len(parts[0][0].influence)
    pull, own, fitted, overlap = np.zeros((people, 2)), np.zeros((people, 2)), [], []
    for solver, (each, weights) in zip(solvers, parts, strict=True):
        line = np.column_stack([each.resistant - solver * tilt / length, solver / length])
        adjusted = (each.adjusted @ weights)[:, None]
        pull += each.total(solver[:, None] * line)
        own += each.total(adjusted * line)
        fitted.append(each.total(each.basis[..., None] * line[:, None]))
        overlap.append(each.total(each.basis * adjusted))
    refitted, lost = np.hstack(fitted).transpose(2, 0, 1), np.hstack(overlap).T

    tops, bottoms = [], []
    for signs in _signs(people, random):
        influence = signs * own.T[:, None] - signs @ refitted @ lost
        tops.append(signs @ pull)
        bottoms.append(np.einsum("ibn,jbn->bij", influence, influence))
    top, bottom = np.concatenate(tops), np.concatenate(bottoms)
    top[1:, 0] += np.sqrt(shared) * random.standard_normal(len(top) - 1)

    def p_value(gap: float) -> float:
        line = np.array([1.0, gap])
        variance = bottom[1:] @ line @ line + shared
        further = (top[1:] @ line * sd) ** 2 >= gap**2 * variance * (1 - 1e-9)
        return (1 + further.sum()) / len(top)  # The first flip is the data themselves.

    return p_value


def _signs(people: int, random: np.random.Generator) -> Iterator[Floats]:
    """Flip × participant, in chunks. All patterns if they are few, up to the sign of the whole."""
    if people - 1 < np.log2(_FLIPS):
        yield 1.0 - 2 * (np.arange(2 ** (people - 1))[:, None] >> np.arange(people) & 1)
        return
    yield np.ones((1, people))
    step = max(_SIGNS_AT_ONCE // people, 1)
    for start in range(1, _FLIPS, step):
        yield random.choice([-1.0, 1.0], (min(step, _FLIPS - start), people))
