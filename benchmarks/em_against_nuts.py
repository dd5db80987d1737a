"""Compare Laplace-EM with NUTS on the real data of Mikus et al. (2022, 2023).

    TRIALWISE_DATA=... python benchmarks/em_against_nuts.py [--keep DIR] [STUDY ...]

With `--simulated COUNT`, compare it instead with the truth, in that many small simulated studies.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

import trialwise as tw
from trialwise.tasks import bandit, trust, two_step


def two_step_study(data):
    return {
        "model": two_step.LastOutcome,
        "trials": two_step.read(data / "mikus2022" / "trials.csv"),
        "formulas": "~ post + post:drug + (post | participant)",
        "reference": {"drug": "Pla"},
    }


def trust_study(data):
    """The paper's main model, with its priors."""
    return {
        "model": trust.HGF,
        "trials": trust.read(data / "mikus2023" / "trials.csv"),
        "formulas": [
            "volatility ~ offset(-2) + trustee * drug * genotype + (trustee | participant)",
            "slope ~ offset(10) + drug * genotype + (1 | participant)",
            "~ drug * genotype + (1 | participant)",
        ],
        "reference": {"drug": "placebo", "genotype": "A1+", "trustee": "bad"},
        "coding": {"trustee": "centred"},
        "priors": {
            "Intercept": "normal(0, 1)",
            "choice_precision.Intercept": "normal(0, 0.5)",
            "coefficients": "normal(0, 1)",
            "sd": "half_normal(0.2)",
        },
    }


STUDIES = {"two-step": two_step_study, "trust": trust_study}


def timed(study, method):
    start = time.perf_counter()
    fit = tw.fit(**study, method=method)
    print(f"{method}: {time.perf_counter() - start:.1f} s")
    return fit


def kind(parameter, term):
    if term.startswith(("sd(", "cor(")):
        return "SDs" if term.startswith("sd(") else "correlations"
    if parameter == "cutpoints":
        return "cutpoints"
    return "drug effects" if "drug" in term else "other coefficients"


def group_level(em, nuts):
    """For each quantity, EM less NUTS in posterior SDs, and the ratio of their uncertainties."""
    em, nuts = em.effects(), nuts.effects()
    return nuts[["parameter", "term"]].assign(
        kind=list(map(kind, nuts["parameter"], nuts["term"])),
        nuts=nuts["estimate"],
        em=em["estimate"],
        difference=(em["estimate"] - nuts["estimate"]) / nuts["sd"],
        se_ratio=em["sd"] / nuts["sd"],
    )


def participant_level(em, nuts):
    """The same for each sequence's parameters, with the correlation of the two fits' means."""
    rows = {}
    means = em.participants(), nuts.participants()
    spreads = em.participant_intervals(), nuts.participant_intervals()
    for name, parameter in em.specification.model.parameters().items():
        if not parameter.shared:
            ours, theirs = (each[each["parameter"] == name] for each in spreads)
            difference = (means[0][name] - means[1][name]).abs() / theirs["sd"].to_numpy()
            widths = [each["upper"] - each["lower"] for each in (ours, theirs)]
            rows[name] = {
                "correlation": np.corrcoef(means[0][name], means[1][name])[0, 1],
                "median |difference|": difference.median(),
                "largest |difference|": difference.max(),
                "median interval ratio": (widths[0] / widths[1]).median(),
            }
    return pd.DataFrame(rows).T


def compare(name, study, keep):
    print(f"\n== {name} ==")
    em = timed(study, "em")
    path = keep / f"{name}-nuts.nc" if keep else None
    nuts = tw.load(path) if path and path.exists() else timed(study, "nuts")
    if path and not path.exists():
        nuts.save(path)
    if repr(nuts.specification) != repr(em.specification):
        raise SystemExit(f"{path} is a fit of another analysis. Remove it.")
    table = group_level(em, nuts)
    ranges = {"difference": ["min", "median", "max"], "se_ratio": ["min", "median", "max"]}
    for fit in (em, nuts):
        print(f"{fit.method}: {fit.status} {dict(fit.status.measures)}")
    for each in (table, table.groupby("kind").agg(ranges), participant_level(em, nuts)):
        print("", each.to_string(float_format="{:.3f}".format), sep="\n")


def simulated_study(seed, effect):
    """Two groups of 15 play 100 bandit trials. A drug moves the probit of the learning rate."""
    random = np.random.default_rng([seed, 1])
    people = pd.DataFrame({"drug": [0, 1] * 15})
    people["learning_rate"] = ndtr(random.normal(-0.5 + effect * people["drug"], 0.5))
    people["inverse_temperature"] = np.exp(random.normal(1.2, 0.5, len(people)))
    trials = tw.simulate(bandit.Bandit(trials=100), bandit.DeltaRule, people, seed=seed)
    formula = "~ drug + (1 | participant)"
    with warnings.catch_warnings(action="ignore", category=tw.ConvergenceWarning):
        fit = tw.fit(bandit.DeltaRule, trials, formula, method="em", seed=seed, progress=False)
    rows = fit.effects().query("term == 'drug'")
    return rows.assign(truth=[effect, 0.0], effect=effect, converged=fit.converged)


def calibrate(count):
    """Studies that do not converge are counted, and stay in the rates."""
    for index, effect in enumerate((0.0, 0.5)):
        start, seeds = time.process_time(), range(index * count, (index + 1) * count)
        table = pd.concat([simulated_study(seed, effect) for seed in seeds])
        table = table.assign(
            significant=table["p_value"] < 0.05,
            covered=table["truth"].between(table["lower"], table["upper"]),
        )
        columns = ["truth", "estimate", "sd", "significant", "covered", "converged"]
        groups = table.groupby(["effect", "parameter"])
        summary = groups[columns].mean().assign(sd_of_estimates=groups["estimate"].std())
        print(summary.to_string(float_format="{:.3f}".format))
        print(f"{count} studies, {(time.process_time() - start) / count:.2f} s each", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=" or ".join(STUDIES))
    parser.add_argument("--keep", type=Path, help="a folder in which to store and reuse NUTS fits")
    parser.add_argument("--simulated", type=int, metavar="COUNT", help="studies for each effect")
    options = parser.parse_args()
    if options.simulated:
        calibrate(options.simulated)
        return
    if not os.environ.get("TRIALWISE_DATA"):
        parser.error("set TRIALWISE_DATA to the folder of real data")
    if set(options.studies) - set(STUDIES):
        parser.error(f"the studies are {' and '.join(STUDIES)}")
    for name in options.studies or STUDIES:
        compare(name, STUDIES[name](Path(os.environ["TRIALWISE_DATA"])), options.keep)


if __name__ == "__main__":
    main()
