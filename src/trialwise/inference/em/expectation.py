"""The E-step: the marginal score and information, from each participant's weighted points.

The score is the posterior mean of the complete-data score (Fisher's identity). The information is
the complete-data information less the posterior covariance of that score (Louis 1982). Taken
plainly that is a small difference of two noisy numbers, so every average here has a control
variate made of s = ∇ log p(u | y). By Stein's identity E[s f(u)] = −E[∇f(u)], which leaves each
mean as it is, and takes away all the noise where the posterior is Gaussian.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trialwise.inference.em.cohort import Cohort
from trialwise.inference.em.laplace import Approximation, invert
from trialwise.inference.em.population import Population
from trialwise.inference.em.sample import Sample, importance_sample, resample
from trialwise.inference.summaries import Floats

_POINTS_FOR_EACH_HESSIAN = 16


class Sums(NamedTuple):
    """Over participants. The *statistics* are the gradient in β, then uᵢuⱼ at the free entries.

    Attributes:
        means: Of the statistics.
        curvature: Their covariance, plus in the block of β the mean Hessian of the likelihood.
        noise: The Monte Carlo covariance of `means`.
    """

    means: Floats
    curvature: Floats
    noise: Floats


class Posteriors(NamedTuple):
    """What an E-step learnt of each participant in a cohort.

    Attributes:
        drift: How their effects follow the coefficients. It leaves out mass that would pass
            from one mode to another, which a straight line would carry far beyond both.
        around, matched: The approximation that was sampled, and one with the sample's moments.
        means: Of their statistics, as in `Sums`.
        information: Of their marginal likelihood, about the coefficients.
    """

    members: NDArray[np.intp]
    effects: Floats
    weights: Floats
    log_marginal: Floats
    effective_size: Floats
    drift: Floats
    around: Approximation
    matched: Approximation
    means: Floats
    information: Floats


def expect(
    cohort: Cohort, population: Population, position: Floats, around: Approximation, points: Floats
) -> tuple[Sums, Posteriors]:
    coefficients, spreads = population.split(position)
    root, count = population.root(spreads), population.coefficients
    precision = np.linalg.inv(root).T @ np.linalg.inv(root)
    sample = importance_sample(cohort, coefficients, root, around, points)
    factor = around.posterior(coefficients, root)[1]
    guess = factor @ factor.mT

    effects, gradients = sample.effects, sample.gradients @ cohort.fixed
    slopes = sample.gradients @ cohort.random - effects @ precision  # s
    # For a Gaussian, `width` is its covariance, and `drift` its mean's derivative in β.
    width, drift = _controls(sample, slopes, guess, guess @ around.coupling, gradients)
    pull = slopes @ width
    mean = sample.mean(effects + pull)

    i, j = population.entries
    products, reach = effects[..., i] * effects[..., j], (effects + mean[:, None]) / 2
    control = pull[..., i] * reach[..., j] + pull[..., j] * reach[..., i] + width[:, None, i, j]
    statistics = np.concatenate([gradients + slopes @ drift, products + control], axis=-1)
    means = sample.mean(statistics)
    weighted = (statistics - means[:, None]) * sample.weights[..., None]

    by_products = (weighted.mT @ products).sum(axis=0)
    by_products[:count] += (drift.mT[..., i] * mean[:, None, j]).sum(axis=0)
    by_products[:count] += (drift.mT[..., j] * mean[:, None, i]).sum(axis=0)
    by_products[count:] += _restored(sample, width, mean, pull, population)

    # Louis' identity holds however the effects move with β, and each side may choose its own way.
    # Where they can undo β the inputs stay put, so the Hessian, the noisiest part, drops out.
    absorbed, weighted_own = cohort.absorbed[:, None], weighted[..., :count]
    moves = np.where(absorbed, cohort.undoing, drift)
    by_own = weighted_own.mT @ (gradients + slopes @ moves) - drift.mT @ precision @ moves
    if not absorbed.all():
        typical = resample(effects, sample.weights, -(-points.shape[1] // _POINTS_FOR_EACH_HESSIAN))
        left, right = (cohort.fixed + cohort.random @ each for each in (drift, moves))
        by_own += cohort.curvature(cohort.hessians(coefficients, typical), left, right)
    by_own = np.where(absorbed, by_own, by_own.mT)
    information = -(by_own + by_own.mT) / 2
    curvature = np.hstack([np.vstack([by_own.sum(axis=0), by_products[:count].T]), by_products])

    response, size = drift + effects.mT @ weighted_own, sample.effective_size
    # Few effective points say little of a covariance, so the last guess keeps some weight.
    trust = (size / (size + population.effects))[:, None, None]
    covariance = trust * sample.covariance(sample.centre(effects), effects) + (1 - trust) * guess
    matched = Approximation.matching(
        coefficients, root, sample.mean(effects), invert(covariance), response
    )
    summaries = sample.log_marginal, size, drift, around, matched, means
    return (
        Sums(means.sum(axis=0), curvature, (weighted.mT @ weighted).sum(axis=0)),
        Posteriors(cohort.members, effects, sample.weights, *summaries, information),
    )


def _controls(
    sample: Sample, slopes: Floats, width: Floats, drift: Floats, gradients: Floats
) -> tuple[Floats, Floats]:
    """The multiples of s that cancel most of u and of the gradient in β, by least squares.

    `width` and `drift` come in as guesses, which stand where there are few effective points.
    """
    centred = sample.centre(slopes)
    variance = sample.covariance(centred, centred)
    ridge = np.linalg.inv(width) * (slopes.shape[-1] / sample.effective_size)[:, None, None]
    inverse = np.linalg.pinv(variance + ridge, hermitian=True)
    width = inverse @ (ridge @ width - sample.covariance(centred, sample.effects))
    drift = inverse @ (ridge @ drift - sample.covariance(centred, gradients))
    return (width + width.mT) / 2, drift


def _restored(
    sample: Sample, width: Floats, mean: Floats, pull: Floats, population: Population
) -> Floats:
    """What the control variates took out of the covariance of the products, by Stein's identity.

    For a Gaussian this is the whole covariance, as in Isserlis' theorem.
    """
    second = sample.covariance(sample.effects + pull, sample.centre(sample.effects)) + width
    second = (second + second.mT) / 2 + 2 * mean[:, None] * mean[..., None]
    paired = np.einsum("nik,njl->ijkl", width, second, optimize=True)
    paired = paired + paired.transpose(1, 0, 2, 3)
    paired = paired + paired.transpose(0, 1, 3, 2)
    return paired[population.entries][:, *population.entries] / 2
