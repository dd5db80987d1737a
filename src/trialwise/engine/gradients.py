"""Two ways to a sequence's log-likelihood and its gradient, returned as one vector.

They share the model and nothing else, so each is a check on the other.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from trialwise.engine.loop import Loop
from trialwise.engine.rows import Rows, choose
from trialwise.engine.rules import Rules

_RESCALE = 2.0**300
#: Primitives whose slope is infinite at zero, where values often start.
_STEEP = {"sqrt", "rsqrt", "pow", "log", "cbrt"}


def backwards(rules: Rules, rows: Rows, inputs: Array, data: Array) -> tuple[Array, Array]:
    """Reverse mode over a scan: what suits XLA."""

    def total(inputs: Array) -> Array:
        def step(state: Any, row: Array) -> tuple[Any, Array]:
            def bound(used: Array) -> tuple[Any, Any, Any]:
                # Selecting on the way in too keeps a skipped trial's NaN out of the gradient.
                own, held = choose(used, (inputs, state), jax.lax.stop_gradient((inputs, state)))
                return rules.layout.agent(own, rows.predictors(row)), held, rows.values(row)

            answered, missed = rows.answered(row), rows.missed(row)
            trial = bound(answered)
            weight, normaliser = rules.score(*trial)
            if rules.handles_misses:
                state = choose(missed, rules.miss(*bound(missed)), state)
            state = choose(answered, rules.learn(*trial), state)
            return state, jnp.where(answered, weight - jnp.log(normaliser), 0.0)

        numbers = data.astype(float)
        start = rules.start(rules.layout.agent(inputs, rows.predictors(numbers[0])))
        return jax.lax.scan(step, start, numbers)[1].sum()

    if "while" in rules.primitives:  # JAX cannot reverse a loop of unknown length.
        value, gradient = total(inputs), jax.jacfwd(total)(inputs)
    else:
        value, gradient = jax.value_and_grad(total)(inputs)
    return jnp.append(value, gradient), jnp.zeros((len(data), 0))


def forwards(rules: Rules, rows: Rows) -> Loop:
    """Tangents carried beside the state, with no tape: what suits the lane kernel.

    Unless the model handles misses, only padding may follow a trial that was not answered.
    """
    outer, count = rules.layout, len(rules.layout.inputs)
    varying = {each.parameter for each in outer.inputs if each.predictor}
    steady = frozenset(outer.model.parameters()) - varying - outer.natural
    layout = replace(outer, natural=outer.natural | steady)

    steep = bool(rules.primitives & _STEEP)

    def unlink(inputs: Array) -> Array:
        """Links that are the same on every trial are differentiated once, outside the loop."""
        parameters = outer.model.parameters()
        return jnp.array(
            [
                parameters[x.parameter].to_natural(value) if x.parameter in steady else value
                for x, value in zip(outer.inputs, inputs, strict=True)
            ]
        )

    def push(function: Any, inputs: Array, smooth: Any, tangents: Any) -> Any:
        """A state, split as `_split` does, and its tangents for every input."""
        if steep:
            flat, unravel = ravel_pytree(smooth)
            slopes = jax.jacfwd(lambda x, y: function(x, unravel(y))[0], (0, 1))(inputs, flat * 1.0)

            def following(both: tuple[Array, Array]) -> Array:
                return jnp.moveaxis(both[0] + _chain(both[1], tangents), -1, 0)

            state, discrete = function(inputs, smooth)
            shape: Any = jax.tree.structure(state)
            return state, shape.unflatten(map(following, shape.flatten_up_to(slopes))), discrete

        def along(direction: Array, tangent: Any) -> Any:
            return jax.jvp(function, (inputs, smooth), (direction, tangent), has_aux=True)

        return jax.vmap(along, out_axes=(None, 0, None))(jnp.eye(count), tangents)

    def begin(inputs: Array, row: Array) -> Any:
        def start(inputs: Array, _: Any) -> Any:
            return _split(rules.start(layout.agent(inputs, rows.predictors(row))))

        state = push(start, unlink(inputs), (), ())
        return state, jnp.zeros(()), jnp.ones(()), jnp.zeros(count)

    def step(inputs: Array, carry: Any, row: Array) -> tuple[Any, Array]:
        (smooth, tangents, discrete), total, product, gradient = carry
        inputs, answered = unlink(inputs), rows.answered(row)

        def bound(inputs: Array, smooth: Any) -> tuple[Any, Any, Any]:
            agent = layout.agent(inputs, rows.predictors(row))
            return agent, _merge(smooth, discrete), rows.values(row)

        def score(inputs: Array, smooth: Any) -> tuple[Array, Any]:
            weight, normaliser = rules.score(*bound(inputs, smooth))
            return weight - jnp.log(normaliser), (weight, normaliser)

        def advance(inputs: Array, smooth: Any) -> Any:
            trial = bound(inputs, smooth)
            state = rules.learn(*trial)
            return _split(
                choose(answered, state, rules.miss(*trial)) if rules.handles_misses else state
            )

        # Within a trial one output depends on many inputs, so there reverse mode is cheaper.
        (slope, by_state), (weight, normaliser) = jax.grad(score, (0, 1), True)(inputs, smooth)
        slope += _chain(ravel_pytree(by_state)[0], tangents, steep)

        # One logarithm for the whole sequence, of a product kept in range by powers of two.
        product = jnp.where(answered, product * normaliser, product)
        large = product > _RESCALE
        total = jnp.where(answered, total + weight, total)
        total = jnp.where(large, total - math.log(_RESCALE), total)
        product = jnp.where(large, product * (1 / _RESCALE), product)
        gradient = jnp.where(answered, gradient + slope, gradient)
        return (push(advance, inputs, smooth, tangents), total, product, gradient), jnp.zeros(0)

    def finish(inputs: Array, carry: Any) -> Array:
        _, total, product, gradient = carry
        return jnp.append(total - jnp.log(product), jax.vjp(unlink, inputs)[1](gradient)[0])

    return Loop(count, rows.ranges, begin, step, finish)


def _chain(by_state: Array, tangents: Any, steep: bool = True) -> Array:
    """From slopes on the flattened state (last axis) to slopes on the inputs.

    If `steep`, a zero tangent beats an infinite slope, as it does in reverse mode.
    """
    leaves = [jax.vmap(jnp.ravel)(leaf).T for leaf in jax.tree.leaves(tangents)]
    if not leaves:
        return jnp.zeros(())
    terms = by_state[..., None] * (matrix := jnp.concatenate(leaves))
    return (jnp.where(matrix == 0, 0.0, terms) if steep else terms).sum(axis=-2)


def _split(state: Any) -> tuple[Any, Any]:
    """The leaves that have derivatives and those that have none, each with None for the rest."""
    return (
        jax.tree.map(lambda leaf: leaf if leaf.dtype.kind == "f" else None, state),
        jax.tree.map(lambda leaf: None if leaf.dtype.kind == "f" else leaf, state),
    )


def _merge(smooth: Any, discrete: Any) -> Any:
    return jax.tree.map(
        lambda a, b: b if a is None else a, smooth, discrete, is_leaf=lambda leaf: leaf is None
    )
