"""A test and interval from the t of rearranged residuals, in place of Student's table."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from scipy.optimize import brentq

from trialwise.inference.individual.group import Parts
from trialwise.inference.individual.rearrangements import Chunk, rearrangements


def resampled_test(
    parts: Parts, estimate: float, sd: float, shared: float, seed: int
) -> tuple[float, float, float] | None:
    """The 95% limits, between which the test rejects nothing, and the p-value for zero.

    `shared` is the part of the variance that comes from shared parameters, not from residuals.
    None where the t-test stands.
    """
    if not (np.isfinite(sd) and (chunks := rearrangements(parts, seed))):
        return None
    p_value = _p_value(parts, chunks, sd, shared, np.random.default_rng([seed, 1]))
    at_zero, furthest = p_value(estimate), 1e3 * sd + abs(estimate)
    if max(p_value(furthest), p_value(-furthest)) > 0.025:  # Too few ways to rearrange them.
        return None

    def limit(side: int) -> float:
        near, far = 0.0, furthest
        if side * estimate > 0:  # p is not quite monotonic, and must agree with the interval.
            near, far = (near, abs(estimate)) if at_zero < 0.05 else (abs(estimate), far)
        gap = brentq(lambda x: 1 - 2 * (p_value(side * x) < 0.05), near, far, xtol=1e-9 * sd)
        return estimate - side * float(gap)

    return limit(1), limit(-1), at_zero


def _p_value(
    parts: Parts, chunks: Iterable[Chunk], sd: float, shared: float, random: np.random.Generator
) -> Callable[[float], float]:
    """As a function of the gap, which is the estimate less the value that is tested."""
    count = len(parts[0][0].participant)
    solvers = [each.weights @ weights for each, weights in parts]
    length = sum(each @ each for each in solvers)
    tilt = sum(solver @ each.resistant for solver, (each, _) in zip(solvers, parts, strict=True))
    # The residuals under the hypothesis are linear in the gap. All that follows holds the two
    # terms of that line, so that one set of rearrangements serves every gap.
    lines = [
        np.stack([each.resistant - solver * tilt / length, solver / length]).reshape(2, count, -1)
        for solver, (each, _) in zip(solvers, parts, strict=True)
    ]
    tops, bottoms = [], []
    for index, signs in chunks:
        estimates, influences = [], []
        for line, solver, (each, weights) in zip(lines, solvers, parts, strict=True):
            rows = (line[:, index] * signs[..., None]).reshape(-1, len(solver))
            estimates.append(rows @ solver)
            rows -= rows @ each.basis @ each.basis.T
            influences.append(each.total((rows * (each.adjusted @ weights)).T))
        tops.append(np.sum(estimates, axis=0).reshape(2, -1).T)
        influence = np.sum(influences, axis=0).reshape(-1, 2, len(tops[-1]))
        bottoms.append(np.einsum("nib,njb->bij", influence, influence))
    top, bottom = np.concatenate(tops), np.concatenate(bottoms)
    top[:, 0] += np.sqrt(shared) * random.standard_normal(len(top))
    constant, linear, square = bottom[:, 0, 0] + shared, 2 * bottom[:, 0, 1], bottom[:, 1, 1]

    def p_value(gap: float) -> float:
        variance = constant + gap * (linear + gap * square)
        further = ((top[:, 0] + gap * top[:, 1]) * sd) ** 2 >= gap**2 * variance * (1 - 1e-9)
        return (1 + further.sum()) / (1 + len(top))  # The data themselves are one of them.

    return p_value
