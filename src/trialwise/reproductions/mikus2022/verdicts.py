"""The comparisons, recovery and tail probabilities, in the form in which the paper states them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import norm

import trialwise as tw

Tables = Mapping[str, pd.DataFrame]


def ranking(
    late_trace: Mapping[str, Tables], whole_trace: Mapping[str, Tables]
) -> dict[str, pd.DataFrame]:
    """M1 was compared with M2 and with M3 under the eligibility trace of the authors' code, as in
    Mikus et al. (2022), and under that of the paper's equation. It was called best if it led
    both."""
    gaps, winners = [], []
    for trace, pairs in {"authors' code": late_trace, "paper's equation": whole_trace}.items():
        for tables in pairs.values():
            gaps.append(tables["differences"].query("against == 'M1'").assign(trace=trace))
        scores = [x["comparison"].query("criterion == 'LOO by trial'") for x in pairs.values()]
        for column, name in (("elpd", "LOO by trial"), ("pseudo_bma", "weight")):
            ahead = {each.set_index("model")[column].idxmax() for each in scores} - {"M1"}
            best = " or ".join(sorted(ahead)) or "M1"
            winners.append((f"Best by {name}, trace of the {trace}", best))
    columns = ["trace", "criterion", "model", "difference", "difference_se", "cluster_se"]
    return {
        "Each rival's elpd less M1's": pd.concat(gaps)[columns],
        "The best model": pd.DataFrame(winners, columns=["quantity", "estimate"]),
    }


def stickiness_gain(stickiness: Tables) -> dict[str, pd.DataFrame]:
    """M1 with stickiness was compared with M1 on the same people; a positive difference in elpd
    favours stickiness."""
    rows = stickiness["differences"].query("against == 'M1'")
    table = rows.rename(columns={"criterion": "quantity", "difference": "estimate"})
    columns = ["quantity", "estimate", "difference_se", "cluster_se"]
    return {"The elpd with stickiness less that without": table[columns]}


def recovered(recovery: Tables) -> dict[str, pd.DataFrame]:
    """Recovery was summarised by Pearson's r between generating and refitted baselines."""
    rows = recovery["recovery"].query("term == 'session[1]' and scale != 'natural'")
    table = rows.rename(columns={"parameter": "quantity", "pearson": "estimate"})
    return {"Pearson's r": table[["quantity", "scale", "estimate"]]}


def probabilities(m1_serum: tw.Fit, staying: tw.Fit) -> dict[str, pd.DataFrame]:
    """Where the paper prints only a tail probability P, the same tail was measured."""
    row = m1_serum.contrast("mb_weight", "post:high").iloc[0]
    above = row["p_direction"] if row["estimate"] > 0 else 1 - row["p_direction"]
    # A shift of one SD in the effect moves P by about this, so P is held to the usual rule.
    sd = norm.pdf(norm.ppf(above))
    error = np.sqrt(above * (1 - above) / row["ess_bulk"])
    tail = {"quantity": "P(high serum raises ω more than low)", "estimate": above}

    same = "post:previous_reward:drug[Nal]"
    slopes = same, f"{same} + post:previous_reward:different_state:drug[Nal]"
    least = min(1 - staying.contrast("stay", x)["p_direction"].iloc[0] for x in slopes)
    bound = "P > 0.32" if least > 0.32 else f"P = {least:.3f}"
    return {
        "Serum levels": pd.DataFrame([tail | {"sd": sd, "mc_error": error}]),
        "Staying": pd.DataFrame([{"quantity": "Naltrexone in either state", "estimate": bound}]),
    }
