"""The two real analyses that the benchmarks run, with their papers' priors."""

import os
from pathlib import Path


def trials_file(study):
    folder = {"two-step": "mikus2022", "trust": "mikus2023"}[study]
    if "TRIALWISE_DATA" not in os.environ:
        raise SystemExit(f"Set TRIALWISE_DATA to a folder that holds {folder}/trials.csv.")
    return Path(os.environ["TRIALWISE_DATA"], folder, "trials.csv")


def analysis(study):
    """The arguments of `trialwise.fit`."""
    from trialwise.tasks import trust, two_step  # Not at the top: the peers must not pay for it.

    if study == "two-step":
        return {
            "model": two_step.LastOutcome,
            "trials": two_step.read(trials_file(study)),
            "formulas": "~ post + post:drug + (post | participant)",
            "reference": {"drug": "Pla"},
            "priors": {
                "Intercept": "normal(0, 1)",
                "post": "normal(0, 1)",
                "post:drug": "normal(0, 1.5)",
                "sd": "half_normal(1)",
            },
        }
    return {
        "model": trust.HGF,
        "trials": trust.read(trials_file(study)),
        "formulas": [
            "~ drug * genotype + (1 | participant)",
            "volatility ~ trustee * drug * genotype + (trustee | participant)",
        ],
        "reference": {"drug": "placebo", "genotype": "A1+"},
        "coding": {"trustee": {"good": 0.5, "bad": -0.5}},
        "priors": {
            "Intercept": "normal(0, 1)",
            "coefficients": "normal(0, 1)",
            "volatility.Intercept": "normal(-2, 1)",
            "slope.Intercept": "normal(10, 1)",
            "choice_precision.Intercept": "normal(0, 0.5)",
            "sd": "half_normal(0.2)",
            "cutpoints": "normal(0, 5)",
        },
    }
