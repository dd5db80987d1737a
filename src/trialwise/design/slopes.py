"""Columns that change from trial to trial, as each sequence's level and slopes on predictors."""

from __future__ import annotations

import numpy as np

from trialwise.design.factors import Column
from trialwise.design.matrices import Matrices
from trialwise.design.spans import Floats, Span, varies
from trialwise.model import InputError

MAX_PREDICTORS = 64
#: Far tighter than for aliasing: what is left over here would be lost from the model.
EXACT = 1e-11


def split(matrices: Matrices, predictors: dict[str, Floats]) -> tuple[list[str], Floats]:
    """The predictors that a formula needs, and (sequences, 1 + predictors, columns) weights.

    The columns are the fixed, the random, then the offsets. `predictors` holds those that other
    formulas use, on every row; new ones are added to it.
    """
    frame = matrices.frame
    groups = frame.sequence[matrices.rows]
    first = np.unique(groups, return_index=True)[1]
    changing = {label for label, values in matrices.values.items() if varies(values, groups)}
    span = Span(groups, EXACT)
    span.add(np.ones(len(groups)))
    names: list[str] = []
    known = {Column(()): np.ones((len(first), 1))}
    columns = [*matrices.fixed, *matrices.random, *matrices.offsets]
    products = []
    for column in columns:
        # A column is a number for each sequence times the product of its changing parts.
        steady = Column(tuple(part for part in column.parts if part.factor not in changing))
        moving = Column(tuple(part for part in column.parts if part.factor in changing))
        if moving not in known:
            weights = span.weights(matrices.column(moving))
            if weights is None:
                if len(names) == MAX_PREDICTORS:
                    raise InputError(
                        f"Over {MAX_PREDICTORS} of its columns change within a sequence. Use "
                        "factors with fewer levels, or poly() for a trend."
                    )
                name = _share(moving, matrices, predictors)
                span.add(predictors[name][matrices.rows])
                names.append(name)
                if name == moving.label:
                    weights = np.tile(np.eye(len(names) + 1)[-1], (len(first), 1))
                else:
                    weights = span.weights(matrices.column(moving))
            assert weights is not None
            known[moving] = weights
        products.append(known[moving] * matrices.column(steady)[first, None])
    stacked = np.zeros((len(first), 1 + len(names), len(columns)))
    for index, product in enumerate(products):
        stacked[:, : product.shape[1], index] = product
    return names, stacked


def _share(column: Column, matrices: Matrices, predictors: dict[str, Floats]) -> str:
    """The name of a predictor that gives the column: another formula's, if one will do."""
    if column.label in predictors:
        return column.label
    sequence = matrices.frame.sequence
    values = column.evaluate(matrices.frame.values, len(sequence))

    def gives(source: Floats, target: Floats) -> bool:
        span = Span(sequence, EXACT)
        span.add(np.ones(len(sequence)))
        span.add(source)
        return span.weights(target) is not None

    for name, other in predictors.items():
        # Both ways, or the predictor would differ between rows that this formula holds alike.
        if gives(other, values) and gives(values, other):
            return name
    predictors[column.label] = values
    return column.label
