"""The likelihood with an estimate of its curvature that costs little more than its gradient."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trialwise.engine import Engine, Likelihood
from trialwise.engine.gradients import backwards, forwards
from trialwise.engine.loop import Loop, Runner


def compile_information(likelihood: Likelihood) -> Runner:
    """Gives the log-likelihood, its gradient, and the lower triangle of Σ score × scoreᵀ.

    The sum over trials estimates the Fisher information (Berndt, Hall, Hall and Hausman 1974).
    """
    rules, rows, engine = likelihood.rules, likelihood.rows, likelihood.engine
    loop = _with_products(forwards(rules, rows))
    if likelihood.backend == "lanes":
        return engine.compile_loop(rules.name, loop)
    engine = Engine("xla", engine.device)  # The fall back to XLA has been announced once.
    try:
        with engine.scope():
            inputs, row = jnp.zeros(loop.inputs), jnp.zeros(len(loop.columns))
            jax.eval_shape(lambda: loop.step(inputs, loop.begin(inputs, row), row))
    except (TypeError, NotImplementedError):
        # No forward mode, so no score for each trial: the search must learn all curvature itself.
        return engine.compile_loop(rules.name, loop, partial(_without_products, likelihood))
    return engine.compile_loop(rules.name, loop)


def _with_products(loop: Loop) -> Loop:
    first, second = np.tril_indices(loop.inputs)

    def begin(inputs: Array, row: Array) -> Any:
        return loop.begin(inputs, row), jnp.zeros(len(first))

    def step(inputs: Array, carry: Any, row: Array) -> tuple[Any, Array]:
        before, products = carry
        after, outputs = loop.step(inputs, before, row)
        score = (loop.finish(inputs, after) - loop.finish(inputs, before))[1:]
        return (after, products + score[first] * score[second]), outputs

    def finish(inputs: Array, carry: Any) -> Array:
        return jnp.append(loop.finish(inputs, carry[0]), carry[1])

    return Loop(loop.inputs, loop.columns, begin, step, finish)


def _without_products(likelihood: Likelihood, inputs: Array, data: Array) -> tuple[Array, Array]:
    results, outputs = backwards(likelihood.rules, likelihood.rows, inputs, data)
    return jnp.pad(results, (0, len(inputs) * (len(inputs) + 1) // 2)), outputs
