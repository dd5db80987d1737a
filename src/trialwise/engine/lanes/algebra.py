"""Small dense linear algebra, written out scalar by scalar."""

import math
from typing import Any

import numpy as np

from trialwise.engine.lanes.indexing import Nodes


def dot_general(left: Nodes, right: Nodes, *, dimension_numbers: Any, **_: Any) -> Nodes:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers

    def stacked(array: Nodes, batch: Any, summed: Any) -> tuple[Nodes, list[int]]:
        free = [axis for axis in range(array.ndim) if axis not in (*batch, *summed)]
        shape = [math.prod(array.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        return array.transpose(*batch, *free, *summed).reshape(shape), [
            array.shape[a] for a in free
        ]

    rows, left_shape = stacked(left, left_batch, left_summed)
    columns, right_shape = stacked(right, right_batch, right_summed)
    batch_shape = [left.shape[axis] for axis in left_batch]
    return (rows @ columns.swapaxes(1, 2)).reshape((*batch_shape, *left_shape, *right_shape))


def cholesky(matrices: Nodes) -> Nodes:
    factors = np.full(matrices.shape, matrices.flat[0].graph.constant(0), dtype=object)
    for batch in np.ndindex(matrices.shape[:-2]):
        matrix, factor = matrices[batch], factors[batch]
        for row, column in zip(*np.tril_indices(len(matrix)), strict=True):
            rest = matrix[row, column] - sum(factor[row, :column] * factor[column, :column])
            factor[row, column] = (
                rest.apply("sqrt") if row == column else rest * (1 / factor[column, column])
            )
    return factors


def triangular_solve(
    triangles: Nodes,
    sides: Nodes,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Nodes:
    # x A = b is Aᵀ xᵀ = bᵀ.
    if transpose_a == left_side:
        triangles, lower = triangles.swapaxes(-1, -2), not lower
    solutions = (sides if left_side else sides.swapaxes(-1, -2)).copy()
    rows = range(triangles.shape[-1])[:: 1 if lower else -1]
    for batch in np.ndindex(triangles.shape[:-2]):
        triangle, solution = triangles[batch], solutions[batch]
        for done, row in enumerate(rows):
            for known in rows[:done]:
                solution[row] = solution[row] - solution[known] * triangle[row, known]
            if not unit_diagonal:
                solution[row] = solution[row] * (1 / triangle[row, row])
    return solutions if left_side else solutions.swapaxes(-1, -2)
