"""How large each coefficient can plausibly be, whatever the units and origins of predictors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trialwise.design.factors import Column, Part
from trialwise.design.frame import Frame
from trialwise.design.matrices import ALIASED, Matrices
from trialwise.design.spans import Floats


def standard(part: Part, frame: Frame) -> tuple[float, float]:
    """The origin and the unit in which a part's effect is of the size of a group difference.

    For a continuous predictor they are its mean and SD. For one with two values the unit is the
    gap between them, and the origin is zero if that lies between them, else the nearer.
    """
    if not frame.factors[part.factor].numeric:
        return 0.0, 1.0
    sample = frame.sample(Column((part,)).evaluate(frame.values, len(frame.sequence)))
    low, high = float(sample.min()), float(sample.max())
    if ((sample == low) | (sample == high)).all():
        return (min(max(0.0, low), high), high - low) if high > low else (0.0, abs(low) or 1.0)
    return float(sample.mean()), float(sample.std(ddof=1))


def scales(columns: Sequence[Column], matrices: Matrices) -> list[float]:
    """The SD of each coefficient, if those of the standardised columns are N(0, 1).

    A slope is divided by its predictor's unit. A coefficient that applies where an uncentred
    predictor is zero, such as the intercept at age 0, is widened by what the slope adds on the
    way there; otherwise its prior would pull that slope towards zero.
    """
    if not columns:
        return []
    raw = matrices.matrix(columns)
    parts = {part for column in columns for part in column.parts}
    standards = {part: standard(part, matrices.frame) for part in parts}
    units = np.array([np.prod([standards[part][1] for part in each.parts]) for each in columns])
    centred = np.ones_like(raw)
    for index, column in enumerate(columns):
        for part in column.parts:
            values = matrices.column(Column((part,)))[matrices.answered]
            centred[:, index] *= values - standards[part][0]
    weights, possible = _express(raw, centred)
    # Without its lower-order terms a column cannot be centred, and is only rescaled.
    weights[:, ~possible] = np.eye(len(columns))[:, ~possible]
    return _tidy(np.linalg.norm(weights / units, axis=1))


def centres(matrices: Matrices) -> list[float]:
    """The coefficients that make the formula 1 everywhere, or zeros if there are none."""
    if not matrices.fixed or not matrices.fixed[0].parts:
        return [float(not column.parts) for column in matrices.fixed]
    raw = matrices.matrix(matrices.fixed)
    weights, possible = _express(raw, np.ones((len(raw), 1)))
    return _tidy(weights[:, 0] * possible[0])


def _express(matrix: Floats, targets: Floats) -> tuple[Floats, np.ndarray]:
    """The weights on the matrix's columns that give each target, and whether they do."""
    lengths, sizes = np.linalg.norm(matrix, axis=0), np.linalg.norm(targets, axis=0)
    weights = np.linalg.lstsq(matrix / lengths, targets)[0]
    errors = np.linalg.norm(matrix / lengths @ weights - targets, axis=0)
    weights[np.abs(weights) < 1e-10 * sizes] = 0
    return weights / lengths[:, None], errors <= ALIASED * sizes


def _tidy(values: Floats) -> list[float]:
    # Rounding error would otherwise print as normal(0, 0.9999999).
    return [float(f"{value:.8g}") + 0.0 for value in values]
