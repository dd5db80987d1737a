"""Sorting and finding extremes, by comparisons that are the same in every lane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trialwise.engine.lanes.graph import Node, select
from trialwise.engine.lanes.indexing import Nodes


def precedes(a: Node, b: Node) -> Node:
    """`a < b`, with NaN after everything else."""
    return (a < b) | (a.equals(a) & ~b.equals(b))


def position(beats: Callable[..., Node], x: Nodes, *, axes: Any, **_: Any) -> Nodes:
    """Where the first extreme element lies; NaN counts as extreme."""
    lines = np.moveaxis(x, axes[0], -1)
    result = np.empty(lines.shape[:-1], dtype=object)
    for index in np.ndindex(result.shape):
        best, *others = lines[index]
        found = best.graph.constant(0)
        for place, node in enumerate(others, 1):
            better = beats(node, best) | (~node.equals(node) & best.equals(best))
            best, found = select(better, node, best), select(better, place, found)
        result[index] = found
    return result


def _sorted(
    arrays: Sequence[Nodes], axis: int, goes_first: Callable[[Nodes, Nodes], Node]
) -> list[Nodes]:
    """An insertion sort of records with a field from each array. It keeps ties in order."""
    records = np.stack([np.moveaxis(array, axis, -1) for array in arrays], axis=-1)
    for index in np.ndindex(records.shape[:-2]):
        line = records[index]
        for end in range(1, len(line)):
            for place in range(end, 0, -1):
                pairs = list(zip(line[place - 1], line[place], strict=True))
                swap = goes_first(line[place], line[place - 1])
                line[place - 1] = [select(swap, later, earlier) for earlier, later in pairs]
                line[place] = [select(swap, earlier, later) for earlier, later in pairs]
    return [np.moveaxis(field, -1, axis) for field in np.moveaxis(records, -1, 0)]


def sort(*arrays: Nodes, dimension: int, num_keys: int, **_: Any) -> list[Nodes]:
    def goes_first(record: Nodes, other: Nodes) -> Node:
        first = record[0].graph.constant(False)
        for key in reversed(range(num_keys)):
            first = precedes(record[key], other[key]) | (first & ~precedes(other[key], record[key]))
        return first

    return _sorted(arrays, dimension, goes_first)


def top_k(x: Nodes, *, k: int, axis: int, **_: Any) -> list[Nodes]:
    places = np.indices(x.shape)[axis]
    fields = _sorted([x, places], axis, lambda record, other: precedes(other[0], record[0]))
    return [field.take(range(k), axis) for field in fields]
