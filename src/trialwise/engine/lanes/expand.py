"""Run a traced JAX function on arrays of scalar nodes, which writes it out as a graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from trialwise.engine.lanes.graph import MOST_NODES, Graph, Unsupported
from trialwise.engine.lanes.indexing import Nodes
from trialwise.engine.lanes.primitives import ARRAYWISE, BY_KIND, ELEMENTWISE, convert, each

# Derivatives are taken by JAX before expansion, so custom rules have already been applied.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


def expand(graph: Graph, traced: ClosedJaxpr | Jaxpr, arguments: Sequence[Nodes]) -> list[Nodes]:
    """The function's results, or `Unsupported`."""
    jaxpr, constants = (
        (traced.jaxpr, traced.consts) if isinstance(traced, ClosedJaxpr) else (traced, [])
    )
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values.update(zip(jaxpr.constvars, map(partial(_lift, graph), constants), strict=True))

    def read(variable: Any) -> Nodes:
        return _lift(graph, variable.val) if isinstance(variable, Literal) else values[variable]

    for equation in _needed(jaxpr):
        results = _evaluate(graph, equation, [read(variable) for variable in equation.invars])
        values.update(zip(equation.outvars, map(partial(_lift, graph), results), strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    wanted = {variable for variable in jaxpr.outvars if not isinstance(variable, Literal)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or wanted.intersection(equation.outvars):
            equations.append(equation)
            wanted.update(each for each in equation.invars if not isinstance(each, Literal))
    return equations[::-1]


def _lift(graph: Graph, values: Any) -> Nodes:
    array = np.asarray(values)
    if array.dtype.kind == "V":  # The tangent of an integer, which holds nothing.
        array = np.zeros(array.shape)
    if array.dtype.kind == "c":
        raise Unsupported("complex numbers")
    return each(graph.constant, array)


def _evaluate(graph: Graph, equation: JaxprEqn, operands: list[Nodes]) -> Sequence[Any]:
    name, parameters = equation.primitive.name, equation.params
    types: list[Any] = [variable.aval for variable in equation.invars]
    outputs: list[Any] = [variable.aval for variable in equation.outvars]
    if any(output.size > 4 * MOST_NODES for output in outputs):
        raise Unsupported(f"an array of more than {4 * MOST_NODES:,} numbers")
    if outputs and not any(output.size for output in outputs):
        return [np.empty(output.shape) for output in outputs]
    if name in _CALLS:
        return expand(graph, parameters[_CALLS[name]], operands)
    if name == "cond":
        branches = [expand(graph, branch, operands[1:]) for branch in parameters["branches"]]
        pick = partial(each, ELEMENTWISE["select_n"], operands[0])
        return [pick(*cases) for cases in zip(*branches, strict=True)]
    if name == "scan":
        return _unroll(graph, operands, **parameters)
    if name == "convert_element_type":
        return [each(partial(convert, source=types[0].dtype, target=outputs[0].dtype), *operands)]
    if name == "dot_general" and not operands[0].size:
        return [np.zeros(outputs[0].shape)]
    if name in ARRAYWISE:
        result = ARRAYWISE[name](*operands, **parameters)
        return result if equation.primitive.multiple_results else [result]
    kind = getattr(types[0].dtype, "kind", "").replace("u", "i") if types else ""
    if function := BY_KIND.get((name, kind), ELEMENTWISE.get(name)):
        return [each(function, *operands)]
    known = all(node.value is not None for operand in operands for node in operand.flat)
    if known and not equation.effects and all(isinstance(x.dtype, np.dtype) for x in outputs):
        numbers = [
            each(lambda node: node.value, operand).astype(type_.dtype)
            for operand, type_ in zip(operands, types, strict=True)
        ]
        result = equation.primitive.bind(*numbers, **parameters)
        return result if equation.primitive.multiple_results else [result]
    raise Unsupported(f"the primitive '{name}'")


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
