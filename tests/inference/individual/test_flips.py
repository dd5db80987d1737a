"""The group test where a few estimates lie far out. All data are simulated."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from support.individual import Line, Rating, fit

import trialwise as tw
from trialwise.inference.individual import flips, group

# Roots, so that no two sums tie.
CHANGES = np.sqrt([11, 23, 5, 17, 7919, 2, 37, 3, 7, 47, 13]) / 10
CHANGES[[2, 8]] *= -1


def crossover(changes, **options):
    """Everybody's level is estimated without error, and changes by just so much."""
    person, post, trial = np.indices((len(changes), 2, 3)).reshape(3, -1)
    level = np.sin(person) / 2 + post * changes[person]
    columns = {"participant": person, "session": post + 1, "trial": trial, "post": post}
    trials = tw.read(Rating, pd.DataFrame(columns).assign(cue=trial, rating=level))
    return fit(Line.fix(slope=0), trials, "~ post + (1 | participant)", **options)


def fisher(differences):
    options = {"permutation_type": "samples", "n_resamples": np.inf}
    return stats.permutation_test((differences,), np.mean, **options).pvalue


def last_term(values, matrix, participant):
    """As a fit's test has it: the parts, the estimate, its standard error and its freedom."""
    found = group.regress(values[:, None], matrix[:, None], participant, participant.max() + 1)
    parts = [(found, np.eye(matrix.shape[1])[-1])]
    variance, df = group.spread(parts)
    return parts, found.coefficients[-1], np.sqrt(variance), df


def test_paired_differences_get_fishers_test_and_its_interval():
    result = crossover(CHANGES)
    row = result.effects().iloc[1]
    assert row["p_value"] == pytest.approx(fisher(CHANGES))
    assert row["p_value"] < 0.05 < stats.ttest_1samp(CHANGES, 0).pvalue
    assert_allclose(row[["estimate", "sd"]].astype(float), [CHANGES.mean(), stats.sem(CHANGES)])
    assert np.isnan(row["df"])
    for limit, outwards in ((row["lower"], -1e-4), (row["upper"], 1e-4)):
        assert fisher(CHANGES - limit - outwards) < 0.05 <= fisher(CHANGES - limit + outwards)
    assert "A few estimates of level lie far out" in str(result.status)
    shifted = result.contrast("level", "2 * post - 1").iloc[0]
    assert shifted["p_value"] == pytest.approx(fisher(CHANGES - 0.5))


def test_random_flips_are_near_all_flips_and_are_saved_with_their_seed(tmp_path):
    changes = np.r_[CHANGES, -0.4, -0.3, 0.1, -0.5, 0.05]
    result, exact = crossover(changes, seed=4), fisher(changes)
    assert abs(result.effects()["p_value"][1] - exact) < 3 * np.sqrt(exact * (1 - exact) / 10_000)
    assert_frame_equal(tw.load(result.save(tmp_path / "fit.nc")).effects(), result.effects())
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "come from flipping signs" in page


@pytest.mark.parametrize(
    ("changes", "method"),
    [(CHANGES, tw.ML(test="plain")), (CHANGES[:6], "ml"), (CHANGES.clip(max=0.8), "ml")],
    ids=["asked for", "too few to flip", "light tails"],
)
def test_otherwise_the_t_test_stands(changes, method):
    result = crossover(changes, method=method)
    assert_allclose(result.effects()["p_value"][1], stats.ttest_1samp(changes, 0).pvalue, rtol=1e-4)
    assert "far out" not in str(result.status)


def test_an_unknown_test_is_refused():
    with pytest.raises(tw.InputError, match="corrected, plain"):
        tw.MAP(test="rank")


def test_a_contrast_of_two_parameters_flips_both_of_a_participant_together():
    random, people = np.random.default_rng(0), np.arange(len(CHANGES))
    first = random.normal(size=len(people))
    parts = [
        (last_term(values, np.ones((len(people), 1)), people)[0][0][0], np.array([sign]))
        for values, sign in ((first + CHANGES, 1.0), (first, -1.0))
    ]
    found = flips.flip_test(parts, CHANGES.mean(), stats.sem(CHANGES), 0.0, seed=1)
    assert found[2] == pytest.approx(fisher(CHANGES))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_flips_match_a_regression_of_each_flipped_sample(seed):
    random, people = np.random.default_rng(seed), np.arange(8)
    matrix = np.column_stack([np.ones(8), random.normal(size=(8, 2))])
    values = random.standard_cauchy(8)
    parts, estimate, sd, _ = last_term(values, matrix, people)
    # Take the effect out of the resistant fit, along the part of it that the others do not share.
    own = matrix[:, 2] - matrix[:, :2] @ np.linalg.lstsq(matrix[:, :2], matrix[:, 2])[0]
    residuals = parts[0][0].resistant * (values - matrix @ parts[0][0].coefficients).std()
    residuals = residuals + own * (own @ (values - residuals)) / (own @ own)
    solver = np.linalg.pinv(matrix)
    leverage = np.diag(matrix @ solver)
    samples = np.array(list(product([1, -1], repeat=8))) * residuals
    left = samples - samples @ (matrix @ solver)
    t = np.abs(samples @ solver[2]) / np.sqrt(left**2 / (1 - leverage) @ solver[2] ** 2)
    assert t[0] == pytest.approx(abs(estimate) / sd)
    assert flips.flip_test(parts, estimate, sd, 0.0, 1)[2] == np.mean(t >= t[0] * (1 - 1e-9))


def test_an_error_that_is_nearly_all_in_shared_parameters_gives_the_normal_test():
    people = np.arange(40)
    parts, _, _, _ = last_term(np.cos(people) ** 9, np.ones((40, 1)), people)
    lower, upper, p_value = flips.flip_test(parts, 150.0, 100.0, 100.0**2, seed=1)
    # The gap goes to the residuals too, where flips leave a fortieth of its square.
    assert p_value == pytest.approx(2 * stats.norm.sf(1.5), abs=0.015)
    assert_allclose([lower, upper], [150 - 196, 150 + 196], atol=8)


@pytest.mark.parametrize("design", ["parallel", "crossover"])
def test_false_positives_are_five_per_cent_where_the_t_test_finds_too_few(design):
    """One estimate in twenty is at a far bound."""
    random, count, hits = np.random.default_rng(2), 1500, []
    person, post = np.indices((12, 1 + (design == "crossover"))).reshape(2, -1)
    columns = [np.ones(len(person)), *[post] * int(post.max()), (person + post) % 2]
    for _ in range(count):
        values = np.exp(random.normal(1, 0.4, 12)[person] + random.normal(0, 0.3, len(person)))
        values[random.random(len(person)) < 0.05] = 100
        parts, estimate, sd, df = last_term(values, np.column_stack(columns), person)
        plain = p_value = 2 * stats.t.sf(abs(estimate) / sd, df)
        if flips.heavy_tailed(parts, df):
            p_value = flips._p_value(parts, sd, 0.0, random)(estimate)
        hits.append([plain < 0.05, p_value < 0.05])
    plain, corrected = np.mean(hits, axis=0)
    assert abs(corrected - 0.05) < 3 * np.sqrt(0.05 * 0.95 / count) < 0.05 - plain
