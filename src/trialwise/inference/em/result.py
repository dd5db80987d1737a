"""A fit held as a mode and a covariance, with draws of them for whatever is not linear."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtr, stdtrit

from trialwise.engine import Batch
from trialwise.inference.em.correction import correct, residual_freedom
from trialwise.inference.em.marginal import Marginal
from trialwise.inference.em.population import Population
from trialwise.inference.em.sample import resample
from trialwise.inference.em.score_test import ScoreTest, scores_group
from trialwise.inference.hierarchical import HierarchicalFit, posterior_groups
from trialwise.inference.specification import Specification
from trialwise.inference.summaries import Floats, intervals

_DRAWS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class EMFit(HierarchicalFit):
    """Its group `mode` holds the estimates, the coefficients' covariance and the evidence."""

    method: ClassVar[str] = "em"
    about: ClassVar[str] = (
        "Hierarchical fit by Laplace-EM with importance sampling. Estimates are marginal posterior "
        "modes with approximate 95% intervals; participant estimates are posterior means."
    )

    @property
    def log_marginal_likelihood(self) -> float:
        """The log-likelihood at the estimates, with participant effects integrated out."""
        return float(self.groups["mode"]["log_marginal_likelihood"].sum())

    @property
    def integrated_bic(self) -> float:
        """Lower is better. Compare it only between fits to the same trials."""
        return float(self.groups["mode"]["integrated_bic"])

    @property
    def integrated_bic_error(self) -> float:
        """The Monte Carlo standard error of `integrated_bic`."""
        return float(self.groups["mode"]["integrated_bic_error"])

    def _effects(self) -> pd.DataFrame:
        design = self.specification.design
        count = len(design.coefficients)
        names = [each.parameter for each in design.coefficients]
        coefficients = self._wald(names, np.eye(count), np.zeros(count))
        unscaled = [x.column is None or x.term == "Intercept" for x in design.coefficients]
        coefficients.loc[unscaled, "d"] = np.nan
        coefficients.loc[[x.column is None for x in design.coefficients], "p_value"] = np.nan
        spreads = intervals(self._group_level()[0, :, count:]).assign(estimate=self._mode()[count:])
        scales = [self._scale(each.parameter) for each in design.effects]
        spreads["scale"] = scales + ["correlation"] * len(design.pairs)
        table = pd.DataFrame(design.quantities, columns=["parameter", "term"])
        parts = [coefficients, spreads] if len(spreads) else [coefficients]
        return table.join(pd.concat(parts, ignore_index=True))

    def _linear(self, parameter: str, weights: Floats, constants: Floats) -> pd.DataFrame:
        return self._wald([parameter] * len(weights), weights, constants)

    def _means(self, parameter: str, weights: Floats, offsets: Floats) -> pd.DataFrame:
        limits, table = ["estimate", "lower", "upper"], super()._means(parameter, weights, offsets)
        linked = self._linear(parameter, weights, offsets)[limits]
        table[limits] = self.specification.model.parameters()[parameter].to_natural(linked)
        return table

    def _wald(self, parameters: list[str], weights: Floats, constants: Floats) -> pd.DataFrame:
        """Linear functions of the coefficients, each on the scale of one of `parameters`."""
        design = self.specification.design
        coefficients, rest = np.split(self._mode(), [len(design.coefficients)])
        estimate = weights @ coefficients + constants
        sd = np.sqrt((weights @ self.groups["mode"]["covariance"].to_numpy() * weights).sum(axis=1))
        owners = np.array(parameters, object)[:, None] == [x.parameter for x in design.effects]
        varies, total = owners.any(axis=1), np.sqrt(owners @ rest[: len(design.effects)] ** 2)
        # The SDs behind a standard error are themselves estimated, from the participants.
        # A fit that was saved without this limit keeps the intervals that it reported.
        left = self.groups["mode"].get("freedom", len(self.specification.trials.participants) - 1)
        most = np.where(owners, left, np.inf).min(axis=1, initial=1e12)
        freedom = np.fmin(self._freedom(weights, sd), most).clip(1)
        margin = stdtrit(freedom, 0.975) * sd
        with np.errstate(divide="ignore", invalid="ignore"):
            p_value = 2 * stdtr(freedom, -np.abs(estimate) / sd)
            if self._score_test:
                robust = np.array(list(map(self._score_test.p_value, weights, estimate)))
                p_value = np.where(np.isnan(robust), p_value, robust)
            columns = {
                "estimate": estimate,
                "sd": sd,
                "lower": estimate - margin,
                "upper": estimate + margin,
                "p_value": p_value,
                "d": np.where(varies, estimate / total, np.nan),
                "scale": [self._scale(name) for name in parameters],
            }
        return pd.DataFrame(columns)

    @cached_property
    def _score_test(self) -> ScoreTest | None:
        """None if the fit found no peak, or was saved without the participants' scores."""
        return ScoreTest(self.groups["scores"]) if "scores" in self.groups else None

    def _freedom(self, weights: Floats, sd: Floats) -> Floats:
        """Satterthwaite's degrees of freedom; infinite in a fit that was saved without them."""
        slopes = self.groups["mode"].get("covariance_slopes")
        if slopes is None:
            return np.full(len(sd), np.inf)
        changes = (weights @ slopes.to_numpy() * weights).sum(axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * sd**4 / (changes**2).sum(axis=0)

    def _mode(self) -> Floats:
        return self.groups["mode"]["estimate"].to_numpy()


def result_groups(
    specification: Specification,
    batch: Batch,
    population: Population,
    mode: Marginal,
    random: np.random.Generator,
) -> dict[str, xr.Dataset]:
    """The groups `mode`, `posterior` and `estimates`, and at a peak `scores`."""
    freedom, count = residual_freedom(specification.design), population.coefficients
    extra, concave, slopes = correct(population, mode, freedom)
    half = random.standard_normal((_DRAWS // 2, len(mode.position))) @ mode.covariance_root().T
    values, vectors = np.linalg.eigh(extra)
    root = vectors * np.sqrt(values.clip(0)) @ vectors.T
    half[:, :count] += random.standard_normal((len(half), count)) @ root
    deviations = np.vstack([half, -half])
    # Effects are drawn given the mode, then follow the drawn coefficients to first order.
    effects = mode.gather(
        lambda each: (
            np.array([random.permutation(x) for x in resample(each.effects, each.weights, _DRAWS)])
            + population.split(deviations)[0] @ each.drift.mT
        )
    )
    with np.errstate(all="ignore"):  # An unconverged fit can have huge standard errors.
        draws = population.quantities(mode.position + deviations)
        groups = posterior_groups(specification, batch, draws[None], effects.swapaxes(0, 1)[None])

    trials = specification.trials
    labels = [".".join(each) for each in specification.design.quantities]
    penalty = len(mode.position) * np.log((~trials.missed).sum())  # Huys et al. (2011)
    variables = {
        "estimate": ("quantity", population.quantities(mode.position)),
        "covariance": (("coefficient", "other"), mode.covariance()[:count, :count] + extra),
        "log_marginal_likelihood": ("participant", mode.log_marginals),
        "effective_samples": ("participant", mode.effective_sizes),
        "integrated_bic": penalty - 2 * mode.log_marginals.sum(),
        "integrated_bic_error": 2 * mode.value_error,
    }
    if len(slopes):
        variables["covariance_slopes"] = ("spread", "coefficient", "other"), slopes
    if len(freedom):
        variables["freedom"] = "effect", freedom
    coordinates = {
        "quantity": labels,
        "coefficient": labels[:count],
        "other": labels[:count],
        "participant": trials.participants,
    }
    if count and mode.is_peak:
        groups["scores"] = scores_group(population, mode, concave)
    return {**groups, "mode": xr.Dataset(variables, coordinates)}
