"""A change of variables under which each participant's effects are nearly standard normal.

People differ in how well their data pin down each effect, so neither the centred nor the
non-centred form suits them all. Each gets a Gaussian approximation to their log-likelihood,

    (h − B β)ᵀ u − ½ uᵀ H u,

in their effects u given the coefficients β. With the prior u = L v, v ~ N(0, I), that implies
v ~ N(M⁻¹ Lᵀ (h − B β), M⁻¹) for M = I + Lᵀ H L = R Rᵀ, and the sampler moves z in

    v = R⁻ᵀ (R⁻¹ Lᵀ (h − B β) + z).

With its Jacobian, 1 / det R, this is exact for any H, h and B: a poor approximation costs only
speed. With all three zero it is the non-centred form.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from trialwise.design import Design
from trialwise.engine import Batch
from trialwise.inference.summaries import Floats

_STEP = 1e-5


class Approximation(NamedTuple):
    """H, h and B. Each has the participant as its last axis."""

    precision: Floats
    shift: Floats
    coupling: Floats

    @classmethod
    def none(cls, design: Design) -> "Approximation":
        effects, people = len(design.effects), design.participant.max() + 1
        shapes = [(effects, effects), (effects,), (effects, len(design.coefficients))]
        return cls(*(np.zeros((*shape, people)) for shape in shapes))


def _conditional(coefficients: Array, factor: Array, own: Approximation) -> tuple[Array, Array]:
    """R, and R⁻¹ Lᵀ (h − B β)."""
    precision = jnp.eye(len(factor)) + factor.T @ (own.precision @ factor)
    root = jax.lax.linalg.cholesky(precision, symmetrize_input=False)
    pull = factor.T @ (own.shift - own.coupling @ coefficients)
    return root, solve_triangular(root, pull, lower=True)


def colour(
    coefficients: Array, factor: Array, white: Array, own: Approximation
) -> tuple[Array, Array]:
    """One participant's v from their z, and its log prior with the Jacobian."""
    root, centre = _conditional(coefficients, factor, own)
    standard = solve_triangular(root, centre + white, lower=True, trans="T")
    return standard, -0.5 * standard @ standard - jnp.log(jnp.diagonal(root)).sum()


def whiten(coefficients: Array, factor: Array, standard: Array, own: Approximation) -> Array:
    """The inverse of `colour`."""
    root, centre = _conditional(coefficients, factor, own)
    return root.T @ standard - centre


def approximate(
    design: Design, batch: Batch, coefficients: Floats, effects: Floats
) -> Approximation:
    """Match the likelihood's mean gradient and mean curvature over some posterior draws.

    Curvature at the mode would mislead: these likelihoods are often a plateau beside a wall.
    """
    draws = design.inputs(coefficients, effects)
    count = draws.shape[-1]
    gradient, curvature = np.zeros(draws.shape[1:]), np.zeros((*draws.shape[1:], count))
    spread = draws.std(axis=0) + 1e-12
    for inputs in draws:
        here = batch(inputs)[1]
        gradient += here / len(draws)
        for index, direction in enumerate(np.eye(count)):
            step = _STEP * spread[:, [index]]
            curvature[..., index] += (
                (here - batch(inputs + step * direction)[1]) / step / len(draws)
            )
    # A negative curvature could make M indefinite. Clip it, in units of the posterior's spread.
    units = spread[:, :, None] * spread[:, None, :]
    usable = np.isfinite(curvature).all(axis=(1, 2)) & np.isfinite(gradient).all(axis=1)
    gradient[~usable], curvature[~usable] = 0, 0
    values, vectors = np.linalg.eigh((curvature + curvature.mT) / 2 * units)
    curvature = vectors * values.clip(0)[:, None] @ vectors.mT / units

    shift = gradient[..., None] + curvature @ (draws.mean(axis=0) - design.offset)[..., None]
    by_sequence = (curvature @ design.random, shift, curvature @ design.fixed)
    firsts = np.flatnonzero(np.diff(design.participant, prepend=-1))
    precision, shift, coupling = (
        np.moveaxis(np.add.reduceat(design.random.mT @ each, firsts), 0, -1) for each in by_sequence
    )
    return Approximation(precision, shift[:, 0], coupling)
