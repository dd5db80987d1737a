"""What each JAX primitive does to arrays of scalar nodes."""

import itertools
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.lax import RoundingMethod

from trialwise.engine.lanes import algebra, functions, indexing, integers, ordering
from trialwise.engine.lanes.graph import Node, select
from trialwise.engine.lanes.indexing import Nodes


def _whole(operation: str, x: Node) -> Node:
    return x if x.range else x.apply(operation)


def _select_case(which: Node, *cases: Node) -> Node:
    return (
        select(which, cases[1], cases[0]) if which.boolean else which.pick(dict(enumerate(cases)))
    )


#: Functions of one element of each operand.
ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rem": functions.remainder,
    "neg": operator.neg,
    "abs": abs,
    "sign": functions.sign,
    "max": functions.maximum,
    "min": functions.minimum,
    "clamp": lambda low, x, high: functions.minimum(functions.maximum(low, x), high),
    "floor": partial(_whole, "floor"),
    "ceil": lambda x: -_whole("floor", -x),
    "square": lambda x: x * x,
    "sqrt": lambda x: x.apply("sqrt"),
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "pow": functions.power,
    "exp": functions.exp,
    "exp2": lambda x: functions.exp(x * np.log(2).item()),
    "expm1": functions.expm1,
    "log": functions.log,
    "log1p": functions.log1p,
    "logistic": functions.logistic,
    "tanh": functions.tanh,
    "atanh": functions.atanh,
    "erf": functions.erf,
    "erfc": functions.erfc,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt_to": ordering.precedes,
    "le_to": lambda a, b: ~ordering.precedes(b, a),
    "eq": Node.equals,
    "ne": lambda a, b: ~a.equals(b),
    "is_finite": lambda x: x.is_finite,
    "select_n": _select_case,
}

#: The same, for operands of one of NumPy's kinds: integers or truth values.
BY_KIND: dict[tuple[str, str], Callable[..., Node]] = {
    ("div", "i"): integers.quotient,
    ("rem", "i"): integers.remainder,
    ("and", "i"): integers.bitwise_and,
    ("or", "i"): lambda a, b: a + b - integers.bitwise_and(a, b),
    ("xor", "i"): lambda a, b: a + b - 2 * integers.bitwise_and(a, b),
    ("not", "i"): lambda x: -1 - x,
    ("shift_left", "i"): integers.shift_left,
    ("shift_right_arithmetic", "i"): integers.shift_right,
    ("shift_right_logical", "i"): integers.shift_right_logical,
    ("and", "b"): operator.and_,
    ("or", "b"): operator.or_,
    ("xor", "b"): lambda a, b: ~a.equals(b),
    ("not", "b"): operator.invert,
    ("eq", "b"): Node.equals,
    ("select_n", "b"): _select_case,
}


def each(function: Callable[..., Node], *arrays: Nodes) -> Nodes:
    with np.errstate(all="ignore"):  # Folding may make a NaN on purpose.
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def as_number(x: Node) -> Node:
    return select(x, 1, 0) if x.boolean else x


def as_truth(x: Node) -> Node:
    return x if x.boolean else ~x.equals(0)


def _round(x: Nodes, *, rounding_method: RoundingMethod) -> Nodes:
    away = rounding_method == RoundingMethod.AWAY_FROM_ZERO
    return each(functions.round_away if away else partial(_whole, "round"), x)


def _broadcast(x: Nodes, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Nodes:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Nodes, *, start_indices: Any, limit_indices: Any, strides: Any) -> Nodes:
    window: Any = (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)
    return x[window]


def _pad(x: Nodes, fill: Nodes, *, padding_config: Any) -> Nodes:
    for axis, (low, high, between) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        places = low + np.arange(len(x)) * (between + 1)
        length = low + high + max(len(x) * (between + 1) - between, 0)
        kept = (places >= 0) & (places < length)
        padded = np.full((length, *x.shape[1:]), fill.item(), dtype=object)
        padded[places[kept]] = x[kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def _reduce(combine: Callable[..., Node], empty: Any, x: Nodes, *, axes: Any, **_: Any) -> Nodes:
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: x.ndim - len(axes)], dtype=object)
    for index in np.ndindex(result.shape):
        elements = moved[(*index, ...)].ravel()
        result[index] = reduce(combine, elements) if elements.size else empty
    return result


def _accumulate(combine: Callable[..., Node], x: Nodes, *, axis: int, reverse: bool) -> Nodes:
    result = x.copy()
    lines = np.moveaxis(np.flip(result, axis) if reverse else result, axis, -1)
    for index in np.ndindex(lines.shape[:-1]):
        lines[index] = list(itertools.accumulate(lines[index], combine))
    return result


def _reduce_truths(
    combine: Callable[..., Node], empty: bool, x: Nodes, *, axes: Any, **_: Any
) -> Nodes:
    return _reduce(combine, empty, each(as_truth, x), axes=axes)


#: Functions of whole arrays, which take the primitive's parameters. Truth values come as 0 and 1.
ARRAYWISE: dict[str, Callable[..., Any]] = {
    "copy": lambda x: x,
    "stop_gradient": lambda x: x,
    "round": _round,
    "integer_pow": lambda x, y: each(partial(functions.integer_power, exponent=y), x),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "tile": lambda x, reps: np.tile(x, reps),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "iota": lambda shape, dimension, **_: np.indices(shape)[dimension],
    "slice": _slice,
    "pad": _pad,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "gather": indexing.gather,
    "scatter": partial(indexing.scatter, lambda _, new: new),
    "scatter-add": partial(indexing.scatter, operator.add),
    "scatter-sub": partial(indexing.scatter, operator.sub),
    "scatter-mul": partial(indexing.scatter, operator.mul),
    "scatter-max": partial(indexing.scatter, functions.maximum),
    "scatter-min": partial(indexing.scatter, functions.minimum),
    "reduce_sum": partial(_reduce, operator.add, 0),
    "reduce_prod": partial(_reduce, operator.mul, 1),
    "reduce_max": partial(_reduce, functions.maximum, -np.inf),
    "reduce_min": partial(_reduce, functions.minimum, np.inf),
    "reduce_and": partial(_reduce_truths, operator.and_, True),
    "reduce_or": partial(_reduce_truths, operator.or_, False),
    "cumsum": partial(_accumulate, operator.add),
    "cumprod": partial(_accumulate, operator.mul),
    "cummax": partial(_accumulate, functions.maximum),
    "cummin": partial(_accumulate, functions.minimum),
    "argmax": partial(ordering.position, operator.gt),
    "argmin": partial(ordering.position, operator.lt),
    "sort": ordering.sort,
    "top_k": ordering.top_k,
    "dot_general": algebra.dot_general,
    "cholesky": algebra.cholesky,
    "lu": algebra.lu,
    "triangular_solve": algebra.triangular_solve,
}
