"""Integer operations on doubles. They are exact below 2^52; int32 and int64 never wrap round."""

import math

import numpy as np

from trialwise.engine.lanes.graph import EXACT, Node, Unsupported, select


def truncate(x: Node, target: np.dtype) -> Node:
    """From a float, as in XLA: NaN becomes 0 and the ends saturate."""
    limits = np.iinfo(target)
    if x.range and limits.min <= x.range[0] and x.range[1] <= limits.max:
        return x
    whole = x if x.range else select(x.equals(x), x.apply("truncate"), 0)
    result = select(whole < limits.min, limits.min, select(whole > limits.max, limits.max, whole))
    return result.within(limits.min, limits.max) if limits.max < EXACT else result


def wrap(x: Node, dtype: np.dtype) -> Node:
    """Modulo the size of a short or unsigned type, which ordinary arithmetic can overflow."""
    limits = np.iinfo(dtype)
    ends = x.range if x.value is None else (x.value, x.value)
    if ends and limits.min <= ends[0] and ends[1] <= float(limits.max):
        return x
    if not x.range or limits.max >= EXACT:
        raise Unsupported(f"{dtype} numbers that might wrap round")
    laps = _halve(x - limits.min, limits.bits)
    return (x - laps * 2**limits.bits).within(limits.min, limits.max)


def _divide(a: Node, b: Node) -> Node:
    result = a.apply("quotient", b)
    if a.range and b.range and (b.range[0] > 0 or b.range[1] < 0):
        ends = [math.trunc(top / bottom) for top in a.range for bottom in b.range]
        return result.within(min(ends), max(ends))
    return result


def quotient(a: Node, b: Node) -> Node:
    """Division towards zero. As in XLA, dividing by zero gives −1."""
    return select(b.equals(0), -1, _divide(a, b))


def remainder(a: Node, b: Node) -> Node:
    """With the sign of `a`."""
    result = a - b * quotient(a, b)
    if b.range and b.range[0] > 0:
        return result.within(0 if _natural(a) else 1 - b.range[1], b.range[1] - 1)
    return result


def _natural(x: Node) -> bool:
    return x.range is not None and x.range[0] >= 0


def _halve(x: Node, times: int) -> Node:
    """Division by 2^times, rounding down."""
    result = (x * 0.5**times).apply("floor") if times else x
    return result.within(*(end // 2**times for end in x.range)) if x.range else result


def _bit(x: Node, place: int) -> Node:
    """In two's complement."""
    return (_halve(x, place) - 2 * _halve(x, place + 1)).within(0, 1)


def bitwise_and(a: Node, b: Node) -> Node:
    largest = [x.range[1] for x in (a, b) if x.range and _natural(x)]
    if not largest:
        raise Unsupported("a bitwise operation on two integers that might both be negative")
    places = range(int(min(largest)).bit_length())
    return sum((_bit(a, at) * _bit(b, at) * 2**at for at in places), a.graph.constant(0))


def _shifts(count: Node) -> range:
    if not count.range or count.range[0] < 0 or count.range[1] > 30:
        raise Unsupported("a bitwise shift that might not be by 0 to 30 places")
    return range(int(count.range[0]), int(count.range[1]) + 1)


def shift_left(x: Node, count: Node) -> Node:
    return x * count.pick({places: x.graph.constant(2**places) for places in _shifts(count)})


def shift_right(x: Node, count: Node) -> Node:
    return count.pick({places: _halve(x, places) for places in _shifts(count)})


def shift_right_logical(x: Node, count: Node) -> Node:
    if not _natural(x):
        raise Unsupported("an integer power or bitwise shift of an integer that might be negative")
    return shift_right(x, count)
