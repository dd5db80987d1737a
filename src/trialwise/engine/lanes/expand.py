"""Run a traced JAX function on arrays of scalar nodes, which writes it out as a graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from trialwise.engine.lanes import functions, indexing, integers
from trialwise.engine.lanes.graph import MOST_NODES, Graph, Node, Unsupported
from trialwise.engine.lanes.indexing import Nodes
from trialwise.engine.lanes.primitives import (
    ARRAYWISE,
    BY_KIND,
    ELEMENTWISE,
    as_number,
    as_truth,
    each,
)

# Derivatives are taken by JAX before expansion, so custom rules have already been applied.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


@np.errstate(all="ignore")  # Folding meets NaN and infinity on purpose.
def expand(graph: Graph, traced: ClosedJaxpr | Jaxpr, arguments: Sequence[Nodes]) -> list[Nodes]:
    """The function's results, or `Unsupported`."""
    jaxpr, constants = (
        (traced.jaxpr, traced.consts) if isinstance(traced, ClosedJaxpr) else (traced, [])
    )
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    known = dict(zip(jaxpr.constvars, constants, strict=True))

    def read(variable: Any) -> Nodes:
        if isinstance(variable, Literal):
            return _constants(graph, variable.val, variable.aval)
        if variable not in values:
            values[variable] = _constants(graph, known[variable], variable.aval)
        return values[variable]

    for equation in _needed(jaxpr):
        for variable in equation.outvars:
            _check_type(variable.aval)
        results = _evaluate(graph, equation, [read(variable) for variable in equation.invars])
        for variable, result in zip(equation.outvars, results, strict=True):
            values[variable] = _typed(each(graph.constant, np.asarray(result)), variable.aval)
    return [read(variable) for variable in jaxpr.outvars]


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    wanted = {variable for variable in jaxpr.outvars if not isinstance(variable, Literal)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or wanted.intersection(equation.outvars):
            equations.append(equation)
            wanted.update(each for each in equation.invars if not isinstance(each, Literal))
    return equations[::-1]


def _check_type(type_: Any) -> None:
    if not hasattr(type_, "dtype"):
        raise Unsupported("side effects")
    name = str(type_.dtype)
    if not name.startswith(("float64", "float32", "int", "uint", "bool", str(jax.float0))):
        raise Unsupported(f"values of the type {name}")
    if type_.size > 4 * MOST_NODES:
        raise Unsupported(f"an array of more than {4 * MOST_NODES:,} numbers")


def _constants(graph: Graph, values: Any, type_: Any) -> Nodes:
    _check_type(type_)
    if type_.dtype == jax.float0:  # The tangent of an integer, which holds nothing.
        return each(graph.constant, np.zeros(type_.shape))
    return each(graph.constant, np.asarray(values, type_.dtype))


def _typed(nodes: Nodes, type_: Any) -> Nodes:
    dtype = type_.dtype
    if dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4):
        return each(partial(integers.wrap, dtype=dtype), nodes)
    return each(as_truth, nodes) if dtype.kind == "b" else nodes


def _evaluate(graph: Graph, equation: JaxprEqn, operands: list[Nodes]) -> Sequence[Any]:
    name, parameters = equation.primitive.name, equation.params
    outputs: list[Any] = [variable.aval for variable in equation.outvars]
    if outputs and not equation.effects and not any(output.size for output in outputs):
        return [np.empty(output.shape) for output in outputs]
    if name in _CALLS:
        return expand(graph, parameters[_CALLS[name]], operands)
    if name == "cond":
        branches = [expand(graph, branch, operands[1:]) for branch in parameters["branches"]]
        pick = partial(each, ELEMENTWISE["select_n"], operands[0])
        return [pick(*cases) for cases in zip(*branches, strict=True)]
    if name == "scan":
        return _unroll(graph, operands, **parameters)
    if name == "custom_linear_solve":
        lengths = parameters["const_lengths"]
        own = operands[lengths.matvec + lengths.vecmat :][: lengths.solve]
        return expand(graph, parameters["jaxprs"].solve, own + operands[sum(lengths) :])
    result = _apply(graph, equation, operands, outputs)
    return result if equation.primitive.multiple_results else [result]


def _apply(graph: Graph, equation: JaxprEqn, operands: list[Nodes], outputs: list[Any]) -> Any:
    name, parameters = equation.primitive.name, equation.params
    types: list[Any] = [variable.aval for variable in equation.invars]
    kind = types[0].dtype.kind.replace("u", "i") if types else ""
    if (name, kind) in BY_KIND:
        return each(BY_KIND[name, kind], *operands)
    operands = [
        each(as_number, operand) if type_.dtype == bool else operand
        for operand, type_ in zip(operands, types, strict=True)
    ]
    if name == "convert_element_type" and kind == "f" and outputs[0].dtype.kind in "iu":
        return each(partial(integers.truncate, target=outputs[0].dtype), *operands)
    if name == "convert_element_type" or name in ELEMENTWISE:
        result = each(ELEMENTWISE[name], *operands) if name in ELEMENTWISE else operands[0]
        # A constant made outside double precision is a float32, and JAX keeps to that type.
        return each(functions.single, result) if outputs[0].dtype == np.float32 else result
    if name == "dot_general" and not operands[0].size:
        return np.zeros(outputs[0].shape)
    if name == "scatter" and parameters["update_jaxpr"] is not None:
        update = ClosedJaxpr(parameters["update_jaxpr"], parameters["update_consts"])

        def combine(*nodes: Node) -> Node:
            return expand(graph, update, [np.array(node) for node in nodes])[0].item()

        return indexing.scatter(combine, *operands, **parameters)
    if name in ARRAYWISE and (name not in ("reduce_and", "reduce_or") or kind == "b"):
        return ARRAYWISE[name](*operands, **parameters)
    if equation.effects or any(node.value is None for array in operands for node in array.flat):
        raise Unsupported(f"the primitive '{name}'")
    numbers = [
        each(lambda node: node.value, operand).astype(type_.dtype)
        for operand, type_ in zip(operands, types, strict=True)
    ]
    with jax.ensure_compile_time_eval():
        return equation.primitive.bind(*numbers, **parameters)


def _unroll(
    graph: Graph,
    operands: list[Nodes],
    *,
    jaxpr: ClosedJaxpr,
    length: int,
    reverse: bool,
    num_consts: int,
    num_carry: int,
    **_: Any,
) -> list[Nodes]:
    if not 0 < length <= 1000:
        raise Unsupported(f"a loop of {length} steps within a trial")
    constants, rest = operands[:num_consts], operands[num_consts:]
    carry, scanned = rest[:num_carry], rest[num_carry:]
    order, rows = slice(None, None, -1 if reverse else 1), []
    for step in range(length)[order]:
        results = expand(graph, jaxpr, [*constants, *carry, *(x[step, ...] for x in scanned)])
        carry = results[:num_carry]
        rows.append(results[num_carry:])
    return [*carry, *(np.stack(column) for column in zip(*rows[order], strict=True))]
