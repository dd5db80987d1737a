"""Small dense linear algebra, written out scalar by scalar."""

import math
from typing import Any

import numpy as np

from trialwise.engine.lanes.graph import select
from trialwise.engine.lanes.indexing import Nodes, where


def dot_general(left: Nodes, right: Nodes, *, dimension_numbers: Any, **_: Any) -> Nodes:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers

    def stacked(array: Nodes, batch: Any, summed: Any) -> tuple[Nodes, list[int]]:
        free = [axis for axis in range(array.ndim) if axis not in (*batch, *summed)]
        shape = [math.prod(array.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        kept = [array.shape[axis] for axis in free]
        return array.transpose(*batch, *free, *summed).reshape(shape), kept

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
        # As in XLA, failure spoils the whole factor. Any bad pivot makes the last one bad.
        definite = factor[-1, -1] > 0
        for (down, across), entry in np.ndenumerate(factor):
            if entry.value != 0 or down == across:
                factor[down, across] = select(definite, entry, math.nan)
    return factors


def lu(matrices: Nodes) -> list[Nodes]:
    """Partial pivoting, as in LAPACK: the two factors in one matrix, the pivots, the row order."""
    *batches, rows, columns = matrices.shape
    order = np.broadcast_to(np.arange(rows)[:, None], (*batches, rows, 1))
    tables = np.concatenate([matrices, order], axis=-1)
    pivots = np.empty((*batches, min(rows, columns)), dtype=object)
    for *batch, step in np.ndindex(pivots.shape):
        table = tables[tuple(batch)]
        pivot, best = table[0, 0].graph.constant(step), table[step].copy()
        for row in range(step + 1, rows):
            larger = abs(table[row, step]) > abs(best[step])
            pivot, best = select(larger, row, pivot), where(larger, table[row], best)
        inverse = select(best[step].equals(0), 0, 1 / best[step])
        for row in range(step + 1, rows):
            table[row] = where(pivot.equals(row), table[step], table[row])
            table[row, step] *= inverse
            table[row, step + 1 : -1] -= best[step + 1 : -1] * table[row, step]
        pivots[(*batch, step)], table[step] = pivot, best
    return [tables[..., :-1], pivots, tables[..., -1]]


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
