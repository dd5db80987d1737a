"""EM's p-values against t-tests. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.sampling import Level, Ratings

import trialwise as tw

pytestmark = pytest.mark.slow

PEOPLE = 12


@pytest.fixture(scope="module")
def table():
    """People differ much in how they change."""
    random = np.random.default_rng(5)
    person, post, trial = np.indices((PEOPLE, 2, 20)).reshape(3, -1)
    level = random.normal(size=PEOPLE)[person] + post * random.normal(0.6, 1, PEOPLE)[person]
    columns = {"participant": person, "session": post + 1, "trial": trial, "post": post}
    return pd.DataFrame(columns).assign(rating=level + random.normal(size=len(level)))


def fitted(table, formula, **priors):
    priors = {"Intercept": "normal(0, 1000)", "coefficients": "normal(0, 1000)"} | priors
    trials, method = tw.read(Ratings, table), tw.EM(tolerance=1e-4)
    return tw.fit(Level, trials, formula, method=method, priors=priors, progress=False)


def paired(table):
    means = table.pivot_table("rating", "participant", "post")
    return stats.ttest_rel(means[1], means[0]).pvalue


@pytest.mark.parametrize("sd", ["half_normal(0.3)", "half_normal(10)"])
def test_the_prior_of_the_sds_has_no_say(table, sd):
    fit = fitted(table, "~ post + (post | participant)", sd=sd)
    assert fit.effects()["p_value"][1] == pytest.approx(paired(table), rel=2e-3)


def test_the_prior_of_the_effect_shrinks_it_and_has_little_say_in_its_test(table):
    formula = "~ post + (post || participant)"
    loose, tight = (
        fitted(table, formula, coefficients=f"normal(0, {x})").effects().iloc[1] for x in (1e3, 0.2)
    )
    assert tight["estimate"] < loose["estimate"] / 2
    assert tight["p_value"] == pytest.approx(paired(table), rel=0.25)


def test_a_missing_slope_narrows_the_interval_but_not_the_test_and_is_noted(table, tmp_path):
    fit = fitted(table, "~ post + (1 | participant)")
    row = fit.effects().iloc[1]
    assert row["lower"] * row["upper"] > 0
    assert row["p_value"] == pytest.approx(paired(table), rel=2e-3)
    assert row["p_value"] > 0.05
    assert "For level.post, p and the interval disagree" in str(fit.status)
    assert "robust score test" in fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert not fitted(table, "~ post + (post | participant)").status.notes


class Sum(tw.Model):
    first, second = tw.Real(), tw.Real()

    def respond(self, state, trial):
        return tw.Gaussian(self.first + self.second, 1.0)


def test_an_effect_that_the_data_cannot_tell_from_another_is_not_significant(table):
    trials = tw.read(Ratings, table.assign(rating=table["rating"] + table["post"]))
    fit = tw.fit(Sum, trials, ["first ~ post + (post | participant)", "second ~ post"], method="em")
    assert fit.converged
    assert fit.contrast("first", "post + second.post")["p_value"][0] < 0.01
    assert fit.contrast("second", "post")["p_value"][0] > 0.1


@pytest.mark.parametrize("people", [1, 3])
def test_too_few_participants_get_the_test_that_goes_with_the_interval(table, people):
    row = fitted(table[table["participant"] < people], "~ post").effects().iloc[1]
    assert row["p_value"] == pytest.approx(2 * stats.norm.sf(abs(row["estimate"]) / row["sd"]))


def test_a_group_of_one_gets_it_too(table):
    fit = fitted(table.assign(patient=table["participant"] == 0), "~ patient + (1 | participant)")
    row = fit.effects().iloc[1]
    edge = fit.contrast("level", {row["term"]: 1}).iloc[0]["upper"]
    assert fit.contrast("level", f"{row['term']} - {edge}")["p_value"][0] == pytest.approx(0.05)
