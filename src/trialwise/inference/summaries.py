"""Draws to the columns of a table. Estimates are medians, with 95% equal-tailed intervals."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def intervals(draws: Floats) -> pd.DataFrame:
    """`estimate`, `sd`, `lower` and `upper`, from draw × quantity."""
    lower, estimate, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    sd = draws.std(axis=0, ddof=1)
    return pd.DataFrame({"estimate": estimate, "sd": sd, "lower": lower, "upper": upper})


def p_direction(draws: Floats) -> Floats:
    """The share of draws on the more probable side of zero; NaN if any draw is."""
    share = np.maximum((draws > 0).mean(axis=0), (draws < 0).mean(axis=0))
    return np.where(np.isnan(draws).any(axis=0), np.nan, share)


def mixing(draws: Floats) -> pd.DataFrame:
    """Rank-normalised `rhat` and `ess_bulk` (Vehtari et al. 2021); chain × draw × quantity."""
    from arviz_stats.base import array_stats  # Slow to import.

    with np.errstate(all="ignore"):
        rhat = array_stats.rhat(draws, chain_axis=0, draw_axis=1, method="rank")
        ess = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk")
    return pd.DataFrame({"rhat": rhat, "ess_bulk": ess})
