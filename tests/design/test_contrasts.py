import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.designs import Learner, by_row, make, study

from trialwise import InputError


@pytest.fixture(scope="module")
def design():
    table = study().replace({"drug": {"Nal": "low - dose [1:2]"}})
    formulas = ["rate ~ drug * genotype + poly(trial, 2)", "precision ~ post + post:drug"]
    return make(formulas, table, Learner, reference={"drug": "Pla"})[0]


@pytest.mark.parametrize(
    ("expression", "expected", "constant"),
    [
        ("drug[Ami] - drug[low - dose [1:2]]", {"drug[Ami]": 1, "drug[low - dose [1:2]]": -1}, 0),
        (
            "drug[Ami]+genotype[A1-] : drug[Ami]/2",
            {"drug[Ami]": 1, "drug[Ami]:genotype[A1-]": 0.5},
            0,
        ),
        (
            "-(Intercept - 1e-1) * 2 + poly(trial,2)[2]",
            {"Intercept": -2, "poly(trial, 2)[2]": 1},
            0.2,
        ),
        ("2 * rate.Intercept - precision.post", {"Intercept": 2, "precision.post": -1}, 0),
        ("cutpoints.3 - cutpoints.1 - 1", {"cutpoints.3": 1, "cutpoints.1": -1}, -1),
        ({"precision.drug[Ami]:post": 0.5}, {"precision.post:drug[Ami]": 0.5}, 0),
    ],
)
def test_linear_expressions(design, expression, expected, constant):
    weights, found = design.contrast("rate", expression)
    labels = [each.label.removeprefix("rate.") for each in design.coefficients]
    assert {label: x for label, x in zip(labels, weights, strict=True) if x} == expected
    assert found == constant


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("drug[Amy]", "Did you mean 'drug[Ami]'"),
        ("post", "precision.post"),
        ({"drug": 1}, "no term of rate named 'drug'"),
        ({"Intercept": "1"}, "must be a number"),
        ("Intercept * drug[Ami]", "must be linear"),
        ("1 / Intercept", "must be linear"),
        ("Intercept ** 2", "must be linear"),
        ("Intercept / 0", "must be linear"),
        ("Intercept > 0", "must be linear"),
        ("2 Intercept", "must be linear"),
        ("", "must be linear"),
        ("exp(Intercept)", "no term"),
        ("2 - 1", "no weight"),
    ],
)
def test_bad_contrasts(design, expression, message):
    with pytest.raises(InputError, match=re.escape(message)):
        design.contrast("rate", expression)


@pytest.mark.parametrize("coding", ["treatment", "sum", "helmert"])
def test_marginal_means_of_a_saturated_model_are_unweighted_means_of_cells(coding):
    table = study().drop(index=[0, 1, 9, 30, 31, 50])
    design, trials = make("~ drug * genotype * post", table, coding={"drug": coding})
    rows = trials.table.assign(y=np.random.default_rng(1).normal(size=len(trials)))
    estimates = np.linalg.lstsq(by_row(design, trials, design.fixed), rows["y"])[0]
    means = rows.groupby(["drug", "genotype", "post"])["y"].mean()
    cells, weights, _ = design.grid("weight", "drug")
    assert_allclose(weights @ estimates, means.groupby("drug").mean()[cells["drug"]])
    cells, weights, _ = design.grid("weight", ["genotype"], {"post": 1, "drug": ["Pla", "Ami"]})
    assert len(cells) == 4
    expected = [means[each.drug, each.genotype, each.post] for each in cells.itertuples()]
    assert_allclose(weights @ estimates, expected)
    assert_allclose(design.grid("weight")[1] @ estimates, [means.mean()])


def test_other_numbers_are_held_at_their_mean():
    design, _ = make("~ scale(age) + I(age^2) + I(trial > 2) + offset(log(stakes))")
    ages = study()["age"][::6]
    _, weights, offsets = design.grid("weight")
    assert_allclose(weights, [[1, 0, ages.mean() ** 2, 0.5]])
    assert_allclose(offsets, [np.log(5) / 2])
    _, weights, offsets = design.grid("weight", at={"age": 30, "trial": 3, "stakes": 2})
    assert_allclose(weights, [[1, (30 - ages.mean()) / ages.std(), 900, 1]])
    assert_allclose(offsets, [np.log(2)])


def test_grids_of_parameters_that_do_not_use_a_column(design):
    cells, weights, _ = design.grid("lapse", "post")
    assert cells["post"].tolist() == [0, 1]
    assert_allclose(weights, [design.contrast("lapse", "Intercept")[0]] * 2)
    cells, weights, _ = design.grid("cutpoints")
    assert cells["cutpoint"].tolist() == ["1", "2", "3"]
    assert_allclose(weights, np.eye(len(design.coefficients))[-3:])


@pytest.mark.parametrize(
    ("parameter", "options", "message"),
    [
        ("weigth", {}, "Did you mean 'weight'"),
        ("weight", {"by": "genotype"}, "no column in any formula"),
        ("weight", {"at": {"drug": "Sul"}}, "no level of 'drug'"),
        ("weight", {"at": {"age": "old"}}, "needs numbers"),
        ("weight", {"at": {"age": []}}, "at least one"),
        ("weight", {"at": {"age": -1}}, "has no value"),
        ("weight", {"at": {"stakes": 3}}, "Its levels are 1, 5"),
    ],
)
def test_bad_grids(parameter, options, message):
    design, _ = make("~ drug + log(age) + factor(stakes)")
    with pytest.raises(InputError, match=message):
        design.grid(parameter, **options)
