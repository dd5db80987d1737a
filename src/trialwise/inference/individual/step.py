"""One step of a bounded search for a maximum, written for one problem and run on many at once.

It is a damped Newton step (Levenberg–Marquardt) on the inputs that no bound holds. The curvature
is the information estimate while gains are large, and is refined by BFGS once they are small, as
in the hybrid of Fletcher and Xu. Every step costs one evaluation: there is no line search.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

RUNNING, CONVERGED, FAILED = 0, 1, 2
MOST_STEPS = 300

# Damping is a precision, in units of each input's scale.
_FIRST_DAMPING, _LEAST_DAMPING, _SLIGHT_DAMPING, _MOST_DAMPING = 4.0, 1e-8, 0.1, 1e14
_LARGE_GAIN = 0.1


class State(NamedTuple):
    """To begin a search, set `trial` to its start and `steps` to 0."""

    #: Where to evaluate next.
    trial: Array
    #: The best so far, and what is known there. Symmetric matrices are lower triangles.
    point: Array
    value: Array
    gradient: Array
    curvature: Array
    damping: Array
    #: The gain that the quadratic model expects at `trial`.
    promised: Array
    steps: Array
    verdict: Array

    @staticmethod
    def shapes(count: int) -> list[tuple[int, ...]]:
        return [(count,), (count,), (), (count,), (count * (count + 1) // 2,), (), (), (), ()]


class Evaluation(NamedTuple):
    value: Array
    gradient: Array
    information: Array


def step(
    state: State, found: Evaluation, lower: Array, upper: Array, scale: Array, tolerance: Array
) -> State:
    """Take in what was found at `state.trial`, and choose the next trial.

    The search has converged when a further Newton step would gain less than `tolerance`.
    """
    fresh, gain = state.steps == 0, found.value - state.value
    finite = jnp.isfinite(found.value + found.gradient.sum() + found.information.sum())
    better = finite & (fresh | (gain > 0))
    point = jnp.where(better | fresh, state.trial, state.point)
    value = jnp.where(better, found.value, jnp.where(fresh, -jnp.inf, state.value))
    gradient = jnp.where(better | fresh, found.gradient, state.gradient)

    refined = _bfgs(state.curvature, state.trial - state.point, state.gradient - found.gradient)
    # A model that gives no information estimate gives zeros, and relies on BFGS alone.
    renew = fresh | ((gain > _LARGE_GAIN) & (found.information != 0).any())
    curvature = jnp.where(better, jnp.where(renew, found.information, refined), state.curvature)

    kept = gain / state.promised
    factor = jnp.where(kept > 0.75, 0.2, jnp.where(kept > 0.25, 1.0, 2.0))
    damping = jnp.where(better, state.damping * factor, jnp.maximum(10 * state.damping, 2.0))
    damping = jnp.where(fresh, _FIRST_DAMPING, jnp.maximum(damping, _LEAST_DAMPING))

    matrix = _square(curvature, len(point))
    damped = matrix + jnp.diag(damping / scale**2)
    held = ((point <= lower) & (gradient <= 0)) | ((point >= upper) & (gradient >= 0))
    move = _newton(damped, gradient, held, jnp.zeros(len(point)))
    # Heavy damping shortens the step, which must not pass for convergence.
    remaining = move @ gradient / 2 * jnp.maximum(1.0, damping / _SLIGHT_DAMPING)

    # Inputs that would cross a bound stop at it, and the others allow for that.
    reached = jnp.clip(point + move, lower, upper)
    held |= reached != point + move
    trial = jnp.where(held, reached, point + _newton(damped, gradient, held, reached - point))
    trial = jnp.clip(trial, lower, upper)
    promised = (trial - point) @ (gradient - matrix @ (trial - point) / 2)

    stuck = (state.steps >= MOST_STEPS) | (damping > _MOST_DAMPING)
    verdict = jnp.where(remaining < tolerance, CONVERGED, jnp.where(stuck, FAILED, RUNNING))
    verdict = jnp.where(fresh & ~finite, FAILED, verdict)
    return State(
        trial, point, value, gradient, curvature, damping, promised, state.steps + 1, verdict
    )


def _square(triangle: Array, count: int) -> Array:
    index = np.zeros((count, count), int)
    index[np.tril_indices(count)] = range(len(triangle))
    return triangle[np.maximum(index, index.T)]


def _bfgs(triangle: Array, move: Array, change: Array) -> Array:
    """With Powell's damping, which keeps the matrix positive where the surface is not concave."""
    first, second = np.tril_indices(len(move))
    expected = _square(triangle, len(move)) @ move
    before, seen = move @ expected, move @ change
    share = jnp.where(seen < 0.2 * before, 0.8 * before / (before - seen), 1.0)
    change = share * change + (1 - share) * expected
    gained = jnp.where(move @ change > 0, change * (1 / (move @ change)), 0.0)
    lost = jnp.where(before > 0, expected * (1 / before), 0.0)
    return triangle + gained[first] * change[second] - lost[first] * expected[second]


def _newton(matrix: Array, gradient: Array, held: Array, forced: Array) -> Array:
    """The best move of a quadratic, given that the inputs `held` move by `forced`."""
    forced = jnp.where(held, forced, 0.0)
    reduced = jnp.where(held[:, None] | held, jnp.eye(len(held)), matrix)
    root = jnp.linalg.cholesky(reduced, symmetrize_input=False)
    return cho_solve((root, True), jnp.where(held, forced, gradient - matrix @ forced))
