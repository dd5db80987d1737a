"""A change of variables under which each participant's effects are nearly standard normal.

People differ in how well their data pin down each effect, so neither the centred nor the
non-centred form suits them all. Each gets a Gaussian approximation to their log-likelihood,

    (h − B β)ᵀ u − ½ uᵀ H u,

in their effects u given the coefficients β. With the prior u = L v, v ~ N(0, I), that implies
v ~ N(M⁻¹ Lᵀ (h − B β), M⁻¹) for M = I + Lᵀ H L = R Rᵀ, and the sampler moves z in

    v = R⁻ᵀ (R⁻¹ Lᵀ (h − B β) + z).

With its Jacobian, 1 / det R, this is exact for any H, h and B: a poor approximation costs speed
or, at worst, brings divergences. With all three zero it is the non-centred form.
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

_STEP = 1e-6
_CURVATURE_DRAWS = 100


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
    """From posterior draws of the coefficients, and of the effects (draw × participant × effect).

    Curvature at the mode would mislead: these likelihoods are often a plateau beside a wall. The
    regression of the gradient on the effects gives each posterior its true spread and its true
    response to the group. Until there are enough draws for that, the mean curvature stands in.
    """
    inputs = design.inputs(coefficients, effects)
    gradients = np.nan_to_num([batch(each)[1] for each in inputs], posinf=0, neginf=0)
    if len(inputs) >= 3 * (coefficients.shape[1] + effects.shape[2]):
        slopes = _regression(design, coefficients, effects, gradients)
    else:
        slopes = _curvature(
            design, batch, inputs[-_CURVATURE_DRAWS:], gradients[-_CURVATURE_DRAWS:]
        )

    def total(by_sequence: Floats) -> Floats:
        return np.add.reduceat(by_sequence, design.firsts)

    precision, coupling = -total(slopes @ design.random), -total(slopes @ design.fixed)
    # A negative precision could make M indefinite. Clip it, in units of the effects' spread.
    spread = np.sqrt((effects**2).mean(axis=(0, 1)))
    units = np.outer(spread, spread)
    values, vectors = np.linalg.eigh((precision + precision.mT) / 2 * units)
    precision = vectors * values.clip(0)[:, None] @ vectors.mT / units
    gradient = total(design.random.mT @ gradients.mean(axis=0)[..., None])
    shift = (gradient + precision @ effects.mean(axis=0)[..., None])[..., 0]
    shift += coupling @ coefficients.mean(axis=0)
    return Approximation(*(np.moveaxis(each, 0, -1) for each in (precision, shift, coupling)))


def _regression(design: Design, coefficients: Floats, effects: Floats, gradients: Floats) -> Floats:
    """The gradient's slopes on the effects at fixed coefficients: sequence × effect × input."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(effects)), coefficients]))[0]
    residuals = effects - np.tensordot(basis, np.tensordot(basis.T, effects, 1), 1)
    inverse = np.linalg.pinv(residuals.swapaxes(0, 1))
    return inverse[design.participant] @ gradients.swapaxes(0, 1)


def _curvature(design: Design, batch: Batch, inputs: Floats, gradients: Floats) -> Floats:
    """The same slopes by finite differences, averaged over draws."""
    slopes = [
        np.mean([batch(each + step)[1] for each in inputs], axis=0) - gradients.mean(axis=0)
        for step in np.moveaxis(design.random, -1, 0) * _STEP
    ]
    return np.nan_to_num(np.stack(slopes, axis=1) / _STEP, posinf=0, neginf=0)
