"""The main analyses of Mikus et al. (2022, 2023), at default settings, against the papers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trialwise as tw
from trialwise.tasks import trust, two_step

pytestmark = pytest.mark.slow

DRUG, INTERACTION = "drug[sulpiride]", "drug[sulpiride]:genotype[A1-]"


@pytest.fixture(scope="module")
def two_step_fit(real_data):
    return tw.fit(
        two_step.LastOutcome,
        two_step.read(real_data / "mikus2022" / "trials.csv"),
        "~ post + post:drug + (post | participant)",
        reference={"drug": "Pla"},
        priors={
            "Intercept": "normal(0, 1)",
            "post": "normal(0, 1)",
            "post:drug": "normal(0, 1.5)",
            "sd": "half_normal(1)",
        },
    )


@pytest.fixture(scope="module")
def trust_fit(real_data):
    return tw.fit(
        trust.HGF,
        trust.read(real_data / "mikus2023" / "trials.csv"),
        [
            "~ drug * genotype + (1 | participant)",
            "volatility ~ trustee * drug * genotype + (trustee | participant)",
        ],
        reference={"drug": "placebo", "genotype": "A1+"},
        coding={"trustee": {"good": 0.5, "bad": -0.5}},
        priors={
            "Intercept": "normal(0, 1)",
            "coefficients": "normal(0, 1)",
            "volatility.Intercept": "normal(-2, 1)",
            "slope.Intercept": "normal(10, 1)",
            "choice_precision.Intercept": "normal(0, 0.5)",
            "sd": "half_normal(0.2)",
            "cutpoints": "normal(0, 5)",
        },
    )


@pytest.mark.parametrize("study", ["two_step_fit", "trust_fit"])
def test_it_converges_on_the_lane_kernel(study, request):
    fit = request.getfixturevalue(study)
    assert fit.converged, str(fit.status)
    assert fit.settings["backend"] == "lanes"


def test_amisulpride_raises_the_model_based_weight(two_step_fit):
    effect = two_step_fit.contrast("mb_weight", "post:drug[Ami]").loc[0]
    assert effect["lower"] > 0
    assert effect["estimate"] == pytest.approx(0.787, abs=0.08)
    assert [effect["lower"], effect["upper"]] == pytest.approx([0.131, 1.510], abs=0.15)


@pytest.mark.parametrize(
    ("parameter", "expression", "published", "tolerance"),
    [
        ("volatility", f"{DRUG} + {INTERACTION} / 2", 0.831, 0.12),
        ("volatility", DRUG, 1.598, 0.12),
        ("volatility", f"{DRUG} + {INTERACTION}", 0.076, 0.12),
        ("choice_precision", f"{DRUG} + {INTERACTION} / 2", -1.049, 0.1),
    ],
    ids=["volatility", "volatility in A1+", "volatility in A1-", "choice precision"],
)
def test_the_effects_of_sulpiride(trust_fit, parameter, expression, published, tolerance):
    estimate = trust_fit.contrast(parameter, expression)["estimate"][0]
    assert estimate == pytest.approx(published, abs=tolerance)


def test_participant_estimates_match_the_authors(trust_fit, real_data):
    import rdata

    theirs = rdata.read_rds(real_data / "mikus2023" / "Data_group_level.rds")
    theirs = theirs.set_axis(theirs["ID"].astype(str))
    ours = trust_fit.participants().astype({"participant": str})
    for column, trustee, parameter in [
        ("om1", "good", "volatility"),
        ("om2", "bad", "volatility"),
        ("mu0", "good", "initial_belief"),
        ("noise", "good", "slope"),
        ("gam", "good", "choice_precision"),
    ]:
        own = ours[ours["trustee"] == trustee].set_index("participant")[parameter]
        assert len(own) == len(theirs) == 76
        assert np.corrcoef(own, theirs[column][own.index])[0, 1] > 0.98, parameter


def precision_weight_effects(trials):
    """Sulpiride less placebo, in SDs of all trials' weights within the draw."""
    weight = trials["precision_weight"] / trials["precision_weight"].std()
    overall = weight.groupby(trials["drug"]).mean()
    cells = weight.groupby([trials["drug"], trials["genotype"]]).mean()
    within = cells["sulpiride"] - cells["placebo"]
    return {"overall": overall["sulpiride"] - overall["placebo"], **within}


def test_sulpiride_raises_precision_weights_in_a1_carriers(trust_fit):
    found = trust_fit.trajectory_contrast(precision_weight_effects, resample=False).set_index(
        "term"
    )
    # A median of 400 independent draws has a standard error of 1.25 SD / √400. Allow three.
    errors = 1.25 * found["sd"] / np.sqrt(400)
    published = {"overall": 0.452, "A1+": 1.042, "A1-": -0.202}
    distances = [(found["estimate"][k] - value) / errors[k] for k, value in published.items()]
    assert_allclose(distances, 0, atol=3)
