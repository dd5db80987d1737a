"""Regression of per-sequence estimates on a design, valid however a person's sessions correlate.

Generalised least squares under a working covariance with one correlation within participants,
then CR2 standard errors and Satterthwaite degrees of freedom (Bell and McCaffrey 2002).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import stdtr, stdtrit

from trialwise.inference.summaries import Floats

_MOST_CORRELATION = 0.95
_REWEIGHTINGS = 20


class Regression(NamedTuple):
    """With N participants, R rows and F coefficients, and the rows whitened.

    Attributes:
        covariance: (F, F), if the working model were true.
        solver: (F, sequences, inputs), the weights that give the coefficients from the values.
        influence: (N, F), whose cross-product is the robust covariance.
        drift: (N, F), each participant's influence by way of the working correlation.
        weights: (R, F), those that give the coefficients from the rows.
        adjusted: (R, F), the weights that give `influence` from the residuals.
        basis: (R, F), orthonormal for the design.
        resistant: (R), the residuals of a fit that far values hardly move.
        participant: Of each sequence. A sequence has a row for each input.
    """

    coefficients: Floats
    covariance: Floats
    solver: Floats
    influence: Floats
    drift: Floats
    weights: Floats
    adjusted: Floats
    basis: Floats
    resistant: Floats
    participant: NDArray[np.intp]

    def total(self, rows: Floats) -> Floats:
        """The sum over each participant's rows."""
        cluster = self.participant.repeat(len(rows) // len(self.participant))
        return _sums(rows, cluster, len(self.influence))


#: A sum of weighted coefficients of regressions.
Parts = Sequence[tuple[Regression, Floats]]


def regress(
    values: Floats, design: Floats, participant: NDArray[np.intp], people: int
) -> Regression:
    """`values` are sequence × input, and `design` is sequence × input × coefficient."""
    count, inputs, terms = design.shape
    order = np.argsort(participant, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(participant[order])) + 1)
    plain = np.linalg.pinv(design.reshape(-1, terms)) @ values.ravel()
    sd, correlation, errors = _working(np.nan_to_num(values - design @ plain), participant, people)
    sizes = np.bincount(participant)[participant, None]

    def whiten(array: Floats) -> Floats:
        """The inverse root of the working covariance subtracts a part of each person's mean."""
        share = 1 - np.sqrt((1 - correlation) / (1 + (sizes - 1) * correlation))
        means = _sums(array, participant, people)[participant] / sizes[..., None]
        return (array - share[..., None] * means) / (sd * np.sqrt(1 - correlation))[:, None]

    basis, triangle = np.linalg.qr(whiten(design).reshape(-1, terms))
    weights = basis @ np.linalg.inv(triangle).T
    whitened = whiten(values[..., None]).ravel()
    residuals = whitened - basis @ (basis.T @ whitened)
    adjusted = weights.copy()
    for sequences in members:
        # (I − H)^(−1/2) on one person's rows undoes the shrinkage of their residuals.
        rows = (sequences[:, None] * inputs + np.arange(inputs)).ravel()
        vectors, singular, _ = np.linalg.svd(basis[rows], full_matrices=False)
        rest = 1 - singular**2
        factor = np.where(rest > 1e-9, np.maximum(rest, 1e-9) ** -0.5, 0.0)
        adjusted[rows] += vectors * (factor - 1) @ (vectors.T @ weights[rows])
    # dβ/dρ is −weights × the residuals, times the change in their whitened covariance.
    each = residuals.reshape(count, inputs)
    means = _sums(each, participant, people)[participant] / sizes
    change = means * (sizes - 1) / (1 + (sizes - 1) * correlation)
    change -= (each - means) / (1 - correlation)
    slopes = -np.einsum("si,sif->if", change, weights.reshape(count, inputs, terms))
    cluster = np.repeat(participant, inputs)
    return Regression(
        weights.T @ whitened,
        weights.T @ weights,
        whiten(weights.reshape(count, inputs, terms)).transpose(2, 0, 1),
        _sums(adjusted * residuals[:, None], cluster, people),
        errors @ slopes,
        weights,
        adjusted,
        basis,
        _resist(residuals, basis),
        participant,
    )


def _resist(residuals: Floats, basis: Floats) -> Floats:
    """Huber's fit, bending at the median residual. Least squares spreads a far value over all."""
    for _ in range(_REWEIGHTINGS):
        weighted = basis.T / np.maximum(np.abs(residuals), np.median(np.abs(residuals)) + 1e-9)
        residuals = residuals - basis @ np.linalg.solve(weighted @ basis, weighted @ residuals)
    return residuals


def _working(
    residuals: Floats, participant: NDArray[np.intp], people: int
) -> tuple[Floats, Floats, Floats]:
    """Each input's SD, and its correlation ρ between a person's sequences, by moments.

    Also each participant's influence on ρ, which is none where ρ is held at a limit.
    """
    variance = (residuals**2).mean(axis=0)
    variance = np.where(variance > 1e-20, variance, 1.0)
    sizes = np.bincount(participant)
    squares = _sums(residuals**2, participant, people)
    pairs = max(int(sizes @ (sizes - 1)), 1)
    products = (_sums(residuals, participant, people) ** 2 - squares) / pairs
    correlation = products.sum(axis=0) / variance
    held = correlation.clip(0, _MOST_CORRELATION)
    errors = (products - correlation * squares / len(residuals)) / variance
    return np.sqrt(variance), held, errors * (held == correlation)


def _sums(array: Floats, group: NDArray[np.intp], count: int) -> Floats:
    members = csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (count, len(group)))
    return (members @ array.reshape(len(group), -1)).reshape(count, *array.shape[1:])


def spread(parts: Parts) -> tuple[float, float]:
    """The variance and degrees of freedom of the sum.

    Both are NaN if the sum rests on somebody whose residuals say nothing, such as the only member
    of a group.
    """
    people = len(parts[0][0].influence)
    variance = (np.sum([each.influence @ weights for each, weights in parts], 0) ** 2).sum()
    # Under the working model the variance is a quadratic form whose matrix is diag(own) − U Uᵀ.
    own, overlaps, modelled = np.zeros(people), [], 0.0
    for each, weights in parts:
        rows = each.adjusted @ weights
        own += each.total(rows**2)
        overlaps.append(each.total(each.basis * rows[:, None]))
        modelled += float(weights @ each.covariance @ weights)
    overlap = np.hstack(overlaps)
    lost = (overlap**2).sum(axis=1)
    trace = (own - lost).sum()
    if not trace > (1 - 1e-6) * modelled:
        return np.nan, np.nan
    return variance, trace**2 / (own @ own - 2 * own @ lost + ((overlap.T @ overlap) ** 2).sum())


def unsettled(parts: Parts) -> float:
    """The variance that `spread` misses because the working correlation is an estimate.

    Its error counts twice: it moves the sum, and it fits the residuals (Kenward and Roger 1997).
    """
    return float(2 * (np.sum([each.drift @ weights for each, weights in parts], 0) ** 2).sum())


def t_table(estimate: Floats, variance: Floats, df: Floats) -> pd.DataFrame:
    """`estimate`, `sd`, 95% limits, a two-sided `p_value` and `df`."""
    # When all estimates are equal, as at one bound, their scatter says nothing of their error.
    sd = np.sqrt(np.where(variance > 1e-24 * np.maximum(estimate**2, 1.0), variance, np.nan))
    reach, t = stdtrit(df, 0.975) * sd, estimate / sd
    columns = {"estimate": estimate, "sd": sd, "lower": estimate - reach, "upper": estimate + reach}
    return pd.DataFrame(columns | {"p_value": 2 * stdtr(df, -np.abs(t)), "df": df})
