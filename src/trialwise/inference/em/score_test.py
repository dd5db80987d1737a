"""A test of the coefficients that keeps its level in small studies.

An interval from the posterior excludes zero too seldom in a small study: the priors pull the
estimate towards zero, and hold the SDs away from it. So the test is of the data's score at the
hypothesis, against the scatter of the participants' own scores. That scatter is corrected for
leverage (CR2) and has Satterthwaite's degrees of freedom, as in Bell and McCaffrey (2002).
"""

from __future__ import annotations

import numpy as np
import xarray as xr
from scipy.special import stdtr

from trialwise.inference.em.marginal import Marginal
from trialwise.inference.em.population import Population
from trialwise.inference.summaries import Floats

#: With fewer degrees of freedom the scatter is that of two or three people, and says too little.
_LEAST_FREEDOM = 4
_MOST_LEVERAGE = 1 - 1e-6


def scores_group(population: Population, mode: Marginal, concave: Floats) -> xr.Dataset:
    """What the test needs of the coefficients, at the mode. `concave` is from `correct`."""
    count, square = population.coefficients, ("coefficient", "other")
    scores, products = population.split(mode.gather(lambda each: each.means))
    if population.effects:
        # A participant also moves the coefficients by way of the SDs and correlations.
        others = population.score(population.split(mode.position)[1], products, 1)
        cross, own = population.split(mode.information[count:])
        scores = scores - (others - others.mean(axis=0)) @ np.linalg.solve(own, cross)
    return xr.Dataset(
        {
            "score": (("participant", "coefficient"), scores),
            "information": (("participant", *square), mode.gather(lambda x: x.information)),
            "prior": (square, population.prior(mode.position).information[:count, :count]),
            "covariance": (square, mode.covariance()[:count, :count]),
            "concave": (square, concave),
        }
    )


class ScoreTest:
    def __init__(self, group: xr.Dataset) -> None:
        scores, information = group["score"].to_numpy(), group["information"].to_numpy()
        self._prior, self._covariance = group["prior"].to_numpy(), group["covariance"].to_numpy()
        self._total, self._concave = scores.sum(axis=0), group["concave"].to_numpy()
        # One participant's likelihood may curve upwards, which gives them no leverage.
        root = np.linalg.cholesky(self._covariance)
        values, vectors = np.linalg.eigh(root.T @ information @ root)
        information = vectors * values.clip(0)[:, None] @ vectors.mT
        whole = np.linalg.cholesky(information.sum(axis=0) + root.T @ self._prior @ root)
        inverse = np.linalg.inv(whole)
        # From here on the coefficients are in units in which the information is the identity.
        self._whitener = whole.T @ np.linalg.inv(root)
        self._scores = scores @ root @ inverse.T
        values, self._vectors = np.linalg.eigh(inverse @ information @ inverse.T)
        self._leverages = values.clip(0, _MOST_LEVERAGE)

    def p_value(self, weights: Floats, estimate: float) -> float:
        """For the hypothesis that `estimate`, which has these weights, is zero. NaN if too few."""
        reach = self._covariance @ weights
        variance, pulled = weights @ reach, self._prior @ reach
        # Back from the mode to the hypothesis the score grows by the data's share of information.
        statistic = reach @ self._total + estimate * (1 - reach @ pulled / variance)
        # The other coefficients are fitted under their priors, so keep a part of their scores.
        kept = (self._covariance - np.outer(reach, reach) / variance) @ pulled
        parts = (self._whitener @ (reach + kept)) @ self._vectors
        parts /= np.sqrt(1 - self._leverages)
        influence = np.einsum("nf,nfk,nk->n", self._scores, self._vectors, parts)
        # The SDs and correlations were fitted to these very scores, and made them smaller.
        scatter = influence @ influence * (1 + max(weights @ self._concave @ weights, 0) / variance)
        # The other coefficients leave a part of their true values in the statistic: all, if the
        # data cannot tell the effect from theirs. Only their priors say how large those are.
        scatter += max(kept @ self._prior @ kept, 0)

        # If the model holds, Σ influence² is a quadratic form whose matrix is diag(own) − U Uᵀ.
        own = (self._leverages * parts**2).sum(axis=1)
        overlap = np.einsum("nfk,nk->nf", self._vectors, self._leverages * parts)
        lost = (overlap**2).sum(axis=1)
        between = ((overlap.T @ overlap) ** 2).sum() - lost @ lost
        freedom = (own - lost).sum() ** 2 / (((own - lost) ** 2).sum() + between)
        if not freedom >= _LEAST_FREEDOM - 1e-3:
            return np.nan
        return float(2 * stdtr(freedom, -abs(statistic) / np.sqrt(scatter)))
