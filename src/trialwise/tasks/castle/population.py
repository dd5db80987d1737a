"""A simulated cohort with the published spread of parameters (Deserno, Moran et al. 2021)."""

from numbers import Integral

import numpy as np
import pandas as pd
from scipy.special import ndtr

import trialwise as tw

DRUGS = ("placebo", "levodopa")

#: Under each drug, the quartiles (Appendix 1, table 4) and, for credit weights, the mean. The means
#: of the four uncertainty weights are rebuilt from the paper's regression coefficients.
PUBLISHED: dict[str, tuple[tuple[float, ...], ...]] = {
    "standard_credit": ((0.053, 0.147, 0.364, 0.326), (0.060, 0.272, 0.574, 0.381)),
    "nominated_informative": ((-0.056, 0.168, 0.479, 0.23), (-0.025, 0.165, 0.517, 0.295)),
    "rejected_informative": ((-0.026, 0.149, 0.391, 0.20), (-0.073, 0.130, 0.383, 0.155)),
    "nominated_uninformative": ((-0.070, 0.048, 0.333, 0.13), (-0.011, 0.178, 0.390, 0.265)),
    "rejected_uninformative": ((-0.074, 0.030, 0.204, 0.06), (-0.098, 0.070, 0.291, 0.105)),
    "mb_credit": ((0.059, 0.273, 0.454, 0.290), (0.026, 0.278, 0.367, 0.255)),
    "standard_perseveration": ((-0.197, 0.042, 0.383), (-0.086, 0.098, 0.346)),
    "uncertain_perseveration": ((-0.093, 0.071, 0.353), (-0.047, 0.084, 0.374)),
    "mf_forgetting": ((0.002, 0.058, 0.519), (0.019, 0.190, 0.598)),
    "mb_forgetting": ((0.038, 0.148, 0.521), (0.022, 0.127, 0.508)),
    "perseveration_forgetting": ((0.010, 0.123, 0.428), (0.008, 0.089, 0.492)),
}

#: Unpublished. Without it, large weights meet tiny forgetting rates and agents are too sticky.
WITHIN_SYSTEM = 0.7
#: What the paper's paired and one-sample t values imply.
BETWEEN_SESSIONS = 0.2


def cohort(participants: int = 62, *, seed: int) -> pd.DataFrame:
    """A simulated crossover cohort for `tw.simulate`: two rows for each participant.

    The columns are `participant`, `session`, `drug` and the parameters of `CreditAssignment`.
    Odd-numbered participants have placebo first.
    """
    if not (isinstance(participants, Integral) and 1 <= participants <= 100_000):
        raise tw.InputError(f"participants={participants!r} must be a whole number, 1 to 100,000.")
    if not (isinstance(seed, Integral) and seed >= 0):
        raise tw.InputError(f"seed={seed!r} must be a whole number, 0 or more.")
    systems = np.array([_system(name) for name in PUBLISHED])
    within = np.where(systems[:, None] == systems, WITHIN_SYSTEM, 0.0)
    np.fill_diagonal(within, 1.0)
    correlation = np.kron([[1, BETWEEN_SESSIONS], [BETWEEN_SESSIONS, 1]], within)
    normal = np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(correlation)), correlation, participants, method="cholesky"
    )
    ranks = ndtr(normal).reshape(participants, len(DRUGS), len(PUBLISHED))

    people, tables = np.arange(participants), []
    for arm, drug in enumerate(DRUGS):
        values = {
            name: np.interp(ranks[:, arm, index], np.linspace(0, 1, 5), _knots(name, arm))
            for index, name in enumerate(PUBLISHED)
        }
        keys = {"participant": people + 1, "session": (people + arm) % 2 + 1, "drug": drug}
        tables.append(pd.DataFrame(keys | values))
    return pd.concat(tables).sort_values(["participant", "session"], ignore_index=True)


def _system(name: str) -> str:
    return "habit" if "perseveration" in name else "based" if name.startswith("mb_") else "free"


def _knots(name: str, arm: int) -> list[float]:
    """The least value, the quartiles and the greatest. The quantile function joins them."""
    lower, median, upper, *mean = PUBLISHED[name][arm]
    if name.endswith("forgetting"):
        return [0.0, lower, median, upper, 1.0]
    least = lower - (upper - lower) / 2
    # The upper end is what gives the published mean, where there is one.
    greatest = 8 * mean[0] - least - 2 * (lower + median + upper) if mean else 2 * upper - lower
    return [least, lower, median, upper, greatest]
