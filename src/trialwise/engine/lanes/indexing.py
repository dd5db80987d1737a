"""Indexing by data, as a selection among every place that the index could name.

The semantics are those of StableHLO's gather, scatter and dynamic slices.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode
from numpy.typing import NDArray

from trialwise.engine.lanes.graph import Node, select

#: An array of `Node`.
Nodes = NDArray[Any]
Window = tuple[slice, ...]


def where(test: Node, if_true: Any, if_false: Any) -> Nodes:
    pick = np.frompyfunc(lambda first, second: select(test, first, second), 2, 1)
    return np.asarray(pick(if_true, if_false), dtype=object)


def _places(index: Node, last: int, clamp: bool) -> list[tuple[Node, int]]:
    """Each position from 0 to `last` that the index might take, with the test for it."""
    if index.value is not None:
        place = min(max(int(index.value), 0), last)
        return [(index.graph.constant(True), place)] if clamp or place == index.value else []
    tests = [index.equals(place) for place in range(last + 1)]
    if clamp:
        tests[0], tests[-1] = index <= 0, index >= last if last else index.graph.constant(True)
    return [(test, place) for place, test in enumerate(tests) if test.value is not False]


def _windows(
    operand: Nodes, starts: dict[int, Node], sizes: Sequence[int], clamp: bool
) -> Iterator[tuple[Node, Window]]:
    true = operand.flat[0].graph.constant(True)
    options = [
        _places(starts[axis], length - size, clamp) if axis in starts else [(true, 0)]
        for axis, (length, size) in enumerate(zip(operand.shape, sizes, strict=True))
    ]
    for option in itertools.product(*options):
        window = [slice(at, at + size) for (_, at), size in zip(option, sizes, strict=True)]
        yield reduce(operator.and_, (test for test, _ in option), true), tuple(window)


def _read(operand: Nodes, starts: dict[int, Node], sizes: Sequence[int], fill: Any = None) -> Nodes:
    """The window at `starts`. Out of range it is `fill`, or clamped if there is none."""
    result = None if fill is None else np.full(sizes, fill, dtype=object)
    for test, window in _windows(operand, starts, sizes, clamp=fill is None):
        result = operand[window] if result is None else where(test, operand[window], result)
    return np.asarray(result, dtype=object)


def dynamic_slice(operand: Nodes, *starts: Nodes, slice_sizes: Sequence[int]) -> Nodes:
    return _read(operand, dict(enumerate(start.item() for start in starts)), slice_sizes)


def dynamic_update_slice(operand: Nodes, update: Nodes, *starts: Nodes) -> Nodes:
    result = operand.copy()
    by_axis = dict(enumerate(start.item() for start in starts))
    for test, window in _windows(operand, by_axis, update.shape, clamp=True):
        result[window] = where(test, update, result[window])
    return result


def _starts(
    operand: Nodes, indices: Nodes, axes: Sequence[int], batching: dict[int, int]
) -> Iterator[tuple[Any, dict[int, Node]]]:
    """For each index vector, its position and the start that it gives each axis of the operand."""
    for position in np.ndindex(indices.shape[:-1]):
        starts = dict(zip(axes, indices[position], strict=True))
        for axis, index_axis in batching.items():
            starts[axis] = operand.flat[0].graph.constant(position[index_axis])
        yield (*position, ...), starts


def gather(
    operand: Nodes,
    indices: Nodes,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Nodes:
    numbers, fill = dimension_numbers, None
    if mode == GatherScatterMode.FILL_OR_DROP:
        fill = operand.flat[0].graph.constant(math.nan if fill_value is None else float(fill_value))
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    shape = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    result = np.empty((*indices.shape[:-1], *shape), dtype=object)
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    for position, starts in _starts(operand, indices, numbers.start_index_map, dict(batching)):
        result[position] = _read(operand, starts, slice_sizes, fill).reshape(shape)
    return np.moveaxis(result, range(-len(shape), 0), numbers.offset_dims)


def scatter(
    combine: Callable[[Node, Node], Node],
    operand: Nodes,
    indices: Nodes,
    updates: Nodes,
    *,
    dimension_numbers: Any,
    mode: GatherScatterMode,
    **_: Any,
) -> Nodes:
    numbers, result = dimension_numbers, operand.copy()
    window_axes = numbers.update_window_dims
    updates = np.moveaxis(updates, window_axes, range(-len(window_axes), 0))
    dropped = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
    lengths = iter(updates.shape[indices.ndim - 1 :])
    sizes = [1 if axis in dropped else next(lengths) for axis in range(operand.ndim)]
    axes, index_batch_axes = (
        numbers.scatter_dims_to_operand_dims,
        numbers.scatter_indices_batching_dims,
    )
    batching = dict(zip(numbers.operand_batching_dims, index_batch_axes, strict=True))
    for position, starts in _starts(operand, indices, axes, batching):
        update = updates[position].reshape(sizes)
        # The windows of one index exclude each other, so each may read the values from before.
        before = result.copy()
        for test, window in _windows(operand, starts, sizes, mode == GatherScatterMode.CLIP):
            combined = np.frompyfunc(combine, 2, 1)(before[window], update)
            result[window] = where(test, combined, result[window])
    return result
