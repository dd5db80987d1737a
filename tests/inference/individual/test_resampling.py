"""The group test where a few estimates lie far out. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats
from support.individual import Line, Rating, fit

import trialwise as tw
from trialwise.inference.individual import group, rearrangements, resampling

LIMITS = ["lower", "upper"]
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
    """As a fit's test has it: the parts, the estimate and its standard error."""
    found = group.regress(values[:, None], matrix[:, None], participant, participant.max() + 1)
    parts = [(found, np.eye(matrix.shape[1])[-1])]
    return parts, found.coefficients[-1], np.sqrt(group.spread(parts)[0])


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
    assert "come from a permutation test" in page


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
    changes = np.r_[CHANGES, -8.0]
    person, cue = np.indices((len(changes), 2)).reshape(2, -1)
    slope = np.sin(person) / 2
    rating = slope + changes[person] + slope * cue
    table = pd.DataFrame({"participant": person, "trial": cue, "cue": cue, "rating": rating})
    row = fit(Line, tw.read(Rating, table)).contrast("level", "Intercept - slope.Intercept")
    assert row["df"].isna().all()
    assert row["p_value"][0] == pytest.approx(fisher(changes))


@pytest.mark.parametrize("small", [4, 6])
def test_two_groups_get_the_permutation_test_of_welchs_t(small):
    values = np.r_[CHANGES, 0.9, 6.2, 1.1, 0.8]
    person, trial = np.indices((len(values), 2)).reshape(2, -1)
    columns = {"participant": person, "trial": trial, "patient": person >= len(values) - small}
    trials = tw.read(Rating, pd.DataFrame(columns).assign(cue=trial, rating=values[person]))
    row = fit(Line.fix(slope=0), trials, "~ patient").effects().iloc[1]

    def exact(shift):
        def welch(first, second, axis):
            return np.abs(stats.ttest_ind(first, second, axis=axis, equal_var=False).statistic)

        groups = values[-small:] - shift, values[:-small]
        options = {"n_resamples": np.inf, "alternative": "greater"}
        return stats.permutation_test(groups, welch, **options).pvalue

    assert np.isnan(row["df"])
    found, expected = [row["p_value"], 0.05, 0.05], np.array([*map(exact, [0, *row[LIMITS]])])
    assert (np.abs(found - expected) < 3 * np.sqrt(expected * (1 - expected) / 10_000) + 1e-3).all()


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_any_rearrangement_matches_a_regression_of_its_own(seed):
    random, people = np.random.default_rng(seed), np.arange(8)
    matrix = np.column_stack([np.ones(8), random.normal(size=(8, 2))])
    values = random.standard_cauchy(8)
    parts, estimate, sd = last_term(values, matrix, people)
    # Put the effect back into the resistant residuals, along the part of it that is its own.
    own = matrix[:, 2] - matrix[:, :2] @ np.linalg.lstsq(matrix[:, :2], matrix[:, 2])[0]
    residuals = parts[0][0].resistant * (values - matrix @ parts[0][0].coefficients).std()
    residuals = residuals + own * (own @ (values - residuals)) / (own @ own)
    index, signs = random.random((200, 8)).argsort(), random.choice([-1.0, 1.0], (200, 8))
    samples, solver = np.vstack([residuals, residuals[index] * signs]), np.linalg.pinv(matrix)
    left, leverage = samples - samples @ (matrix @ solver), np.diag(matrix @ solver)
    t = np.abs(samples @ solver[2]) / np.sqrt(left**2 / (1 - leverage) @ solver[2] ** 2)
    assert t[0] == pytest.approx(abs(estimate) / sd)
    p_value = resampling._p_value(parts, [(index, signs)], sd, 0.0, random)
    assert p_value(estimate) == np.mean(t >= t[0])


def test_only_those_who_enter_the_effect_change_places_and_with_all_their_sessions():
    participant = np.repeat(np.arange(30), [2] * 24 + [1] * 6)
    arm, values = participant % 3, np.cos(np.arange(len(participant))) ** 2
    values[0] = 50
    parts = last_term(values, np.column_stack([arm**0, arm == 1, arm == 2]), participant)[0]
    index = next(rearrangements.rearrangements(parts, seed=1))[0]
    assert (index[:, arm == 1] == np.flatnonzero(arm == 1)).all()
    assert (index[:, 1:48:2] == index[:, :48:2] + 1).all()
    assert set(participant[index[:, 0]]) == {x for x in range(24) if x % 3 != 1}


def test_an_error_that_is_nearly_all_in_shared_parameters_gives_the_normal_test():
    people = np.arange(200)
    values = np.cos(people) / 100 + (people == 0)
    parts = last_term(values, np.column_stack([people**0, people % 2]), people)[0]
    lower, upper, p_value = resampling.resampled_test(parts, 150.0, 100.0, 100.0**2, seed=1)
    assert p_value == pytest.approx(2 * stats.norm.sf(1.5), abs=0.015)
    assert_allclose([lower, upper], [150 - 196, 150 + 196], atol=8)


@pytest.mark.slow
@pytest.mark.parametrize(("people", "sessions", "share"), [(16, 2, 2), (100, 1, 5)])
def test_false_positives_are_five_per_cent_where_the_t_test_is_far_out(
    people, sessions, share, monkeypatch
):
    """One estimate in twenty is at a far bound: in a crossover, and in groups of 20 and 80."""
    monkeypatch.setattr(rearrangements, "_COUNT", 400)
    random, count, hits = np.random.default_rng(2), 1000, []
    person, post = np.indices((people, sessions)).reshape(2, -1)
    matrix = np.column_stack([person**0, *[post] * (sessions - 1), (person + post) % share == 0])
    for seed in range(count):
        values = np.exp(random.normal(1, 0.4, people)[person] + random.normal(0, 0.3, len(person)))
        values[random.random(len(person)) < 0.05] = 100
        parts, estimate, sd = last_term(values, matrix, person)
        plain = 2 * special.stdtr(group.spread(parts)[1], -abs(estimate) / sd)
        found = resampling.resampled_test(parts, estimate, sd, 0.0, seed)
        hits.append([plain < 0.05, (found[2] if found else plain) < 0.05])
    plain, corrected = np.abs(np.mean(hits, axis=0) - 0.05)
    assert corrected < 3 * np.sqrt(0.05 * 0.95 / count) < plain
