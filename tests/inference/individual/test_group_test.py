import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from support.individual import Coin, Line, Rating, Toss, fit, least_squares, ratings, tosses

import trialwise as tw
from trialwise.inference.individual import group


def last_term(values, matrix, participant):
    """The estimate, variance and degrees of freedom of the last coefficient."""
    found = group.regress(values[:, None], matrix[:, None], participant, participant.max() + 1)
    return found.coefficients[-1], *group.spread([(found, np.eye(matrix.shape[1])[-1])])


def assert_same(row, test):
    interval = test.confidence_interval()
    expected = [test.pvalue, test.df, interval.low, interval.high]
    assert_allclose(row[["p_value", "df", "lower", "upper"]].astype(float), expected, rtol=1e-8)


def test_a_crossover_gives_the_one_sample_and_paired_t_tests():
    table = ratings(people=9, sessions=2)
    table["drug"] = np.where((table["participant"] + table["session"]) % 2, "off", "on")
    result = fit(Line, tw.read(Rating, table), "~ drug + (drug | participant)")
    found = result.participants().assign(drug=table["drug"][::30].to_numpy())
    off, on = (found[found["drug"] == level].reset_index() for level in ("off", "on"))
    effects = result.effects()
    assert " ".join(effects) == "parameter term estimate sd lower upper p_value df scale"
    assert_same(effects.iloc[0], stats.ttest_1samp(off["level"], 0))
    assert_same(effects.iloc[1], stats.ttest_rel(on["level"], off["level"]))
    assert_same(
        result.differences("slope", "drug").iloc[0], stats.ttest_rel(on["slope"], off["slope"])
    )
    across = result.contrast("level", "Intercept - slope.Intercept").iloc[0]
    assert_same(across, stats.ttest_rel(off["level"], off["slope"]))
    means = result.marginal_means("level", "drug")
    assert_allclose(
        means[["estimate", "sd"]], [(x["level"].mean(), x["level"].sem()) for x in (off, on)]
    )


def test_two_groups_get_welchs_standard_error():
    random = np.random.default_rng(0)
    first, second = random.normal(0, 1, 20), random.normal(0.5, 1.2, 14)
    matrix = np.column_stack([np.ones(34), np.arange(34) >= 20])
    estimate, variance, df = last_term(np.r_[first, second], matrix, np.arange(34))
    welch = stats.ttest_ind(second, first, equal_var=False)
    assert_allclose(estimate / np.sqrt(variance), welch.statistic)
    assert_allclose(2 * stats.t.sf(abs(welch.statistic), df), welch.pvalue, atol=0.005)


@given(st.lists(st.integers(1, 3), min_size=6, max_size=10), st.integers(0, 1000))
def test_unbalanced_designs_match_the_dense_formulas(sizes, seed):
    random, participant = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    count = len(participant)
    matrix = np.column_stack([np.ones(count), random.normal(size=(count, 2))])
    values = random.normal(size=count) + random.normal(size=len(sizes))[participant]
    residuals = values - matrix @ np.linalg.lstsq(matrix, values)[0]
    pairs = (participant[:, None] == participant) & ~np.eye(count, dtype=bool)
    product = np.outer(residuals, residuals)[pairs].sum() / max(pairs.sum(), 1)
    root = linalg.inv(
        linalg.sqrtm(np.eye(count) + pairs * np.clip(product / residuals.var(), 0, 0.95))
    )
    weights = np.linalg.pinv(root @ matrix)
    rest = np.eye(count) - root @ matrix @ weights
    blocks = [participant == each for each in range(len(sizes))]
    forms = np.array(
        [weights[-1, x] @ linalg.inv(linalg.sqrtm(rest[x][:, x])) @ rest[x] for x in blocks]
    )
    spectrum = np.linalg.eigvalsh(forms @ forms.T)
    expected = (
        weights[-1] @ root @ values,
        ((forms @ root @ values) ** 2).sum(),
        spectrum.sum() ** 2 / (spectrum**2).sum(),
    )
    assert_allclose(last_term(values, matrix, participant), expected, rtol=1e-6)


def test_false_positives_are_five_per_cent_with_unequal_groups_and_absent_sessions():
    random, p = np.random.default_rng(1), []
    participant, post = np.repeat(np.arange(24), 2), np.tile([0, 1], 24)
    patient = participant < 8
    for _ in range(2000):
        noise = random.normal(size=48) * np.where(patient, 2, 1) * (1 + post / 2)
        values = np.clip(random.normal(0, 1.5, 24)[participant] + noise, -2, 2)
        kept = (post == 0) | (random.random(48) < 0.85)
        matrix = np.column_stack([np.ones(48), patient, post, post * patient])
        estimate, variance, df = last_term(values[kept], matrix[kept], participant[kept])
        p.append(2 * stats.t.sf(abs(estimate) / np.sqrt(variance), df))
    assert abs(np.mean(np.less(p, 0.05)) - 0.05) < 3 * np.sqrt(0.05 * 0.95 / 2000)


def baseline(random, people):
    """Normal values of two sessions that correlate by a half, and no effect."""
    participant, post = np.indices((people, 2)).reshape(2, -1)
    values = random.normal(size=people)[participant] + random.normal(size=2 * people)
    return values, np.column_stack([post**0, post, post * (participant % 2)]), participant


def test_the_error_of_the_working_correlation_is_that_of_the_delta_method():
    values, matrix, participant = baseline(np.random.default_rng(3), 10)
    first, second = (values - matrix @ np.linalg.lstsq(matrix, values)[0]).reshape(10, 2).T

    def estimate(shares):
        """With the participants counting by these shares in the correlation alone."""
        correlation = 2 * shares @ (first * second) / (shares @ (first**2 + second**2))
        weight = linalg.inv(np.kron(np.eye(10), [[1, correlation], [correlation, 1]]))
        return linalg.solve(matrix.T @ weight @ matrix, matrix.T @ weight @ values)[-1]

    influence = np.array([estimate(1 + x) - estimate(1 - x) for x in 1e-5 * np.eye(10)]) / 2e-5
    found = group.regress(values[:, None], matrix[:, None], participant, 10)
    assert_allclose(found.drift[:, -1], influence, atol=1e-8)
    assert influence @ influence > 1e-4

    table = pd.DataFrame({"participant": participant, "post": matrix[:, 1], "drug": matrix[:, 2]})
    table = table.assign(session=table["post"] + 1, trial=1, cue=0, rating=values)
    study = Line.fix(slope=0), tw.read(Rating, table), "~ post + drug"
    plain, corrected = (
        fit(*study, tw.ML(test=x)).effects()["sd"][2] for x in ("plain", "corrected")
    )
    assert corrected**2 - plain**2 == pytest.approx(2 * influence @ influence, rel=1e-3)


@pytest.mark.slow
def test_the_correction_takes_most_excess_false_positives_from_a_small_baseline_study():
    random, count, weights, hits = np.random.default_rng(4), 6000, np.eye(3)[-1], []
    for _ in range(count):
        values, matrix, participant = baseline(random, 12)
        found = group.regress(values[:, None], matrix[:, None], participant, 12)
        variance, df = group.spread([(found, weights)])
        variances = variance + np.array([0, group.unsettled([(found, weights)])])
        hits.append(abs(found.coefficients[-1]) > special.stdtrit(df, 0.975) * np.sqrt(variances))
    plain, corrected = np.mean(hits, axis=0)
    assert abs(corrected - 0.05) < (plain - 0.05) / 2


def test_a_group_of_one_has_no_standard_error():
    table = ratings()
    result = fit(
        Line, tw.read(Rating, table.assign(patient=table["participant"] // 5)), "~ patient"
    )
    assert list(result.effects()["sd"].isna()) == [False, True, False, True]
    assert "rests on a single participant" in str(result.status)
    assert "No participant effect" not in result.summary()


def test_a_predictor_within_sequences_becomes_a_slope_for_each():
    table = ratings(people=8)
    result = fit(
        Line.fix(slope=0), tw.read(Rating, table), "~ cue + offset(2) + (cue | participant)"
    )
    found = result.participants()
    assert_allclose(found[["level", "level.cue"]], least_squares(table)[0], atol=1e-5)
    assert_same(result.effects().iloc[0], stats.ttest_1samp(found["level"] - 2, 0))
    assert_same(result.effects().iloc[1], stats.ttest_1samp(found["level.cue"], 0))


def staked():
    heads = np.array([[3, 9], [8, 10], [12, 11], [5, 15]])
    person, stakes, trial = np.indices((4, 2, 20)).reshape(3, -1)
    columns = {"participant": person, "stakes": stakes, "trial": trial + 20 * stakes}
    return heads / 20, pd.DataFrame(columns).assign(choice=1 * (trial < heads[person, stakes]))


@pytest.mark.parametrize(
    "options", [{}, {"method": "map", "priors": {"chance": "beta(1, 1)", "chance.stakes": "flat"}}]
)
def test_a_bounded_parameter_with_a_slope_is_on_its_link_scale(options):
    shares, table = staked()
    result = fit(Coin, tw.read(Toss, table), "~ stakes", **options)
    low, high = stats.norm.ppf(shares).T
    found = result.participants()
    assert_allclose(found[["chance", "chance.stakes"]].T, [shares[:, 0], high - low], atol=1e-4)
    assert list(result.effects()["scale"]) == ["probit", "probit"]
    means = result.marginal_means("chance", "stakes")["estimate"]
    assert_allclose(means, stats.norm.cdf([low.mean(), high.mean()]), atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ 1 + offset(2)", "natural scale"),
        ("~ 1 + offset(stakes)", "cannot hold the slope"),
        ("~ sometimes", "'participant': '0'.*do not vary separately"),
    ],
)
def test_what_cannot_be_honoured_is_refused(formula, message):
    table = staked()[1].eval("sometimes = stakes * participant")
    with pytest.raises(tw.InputError, match=message):
        fit(Coin, tw.read(Toss, table), formula)


def test_equal_estimates_have_no_interval():
    effects = fit(Coin, tosses([20, 20, 20])).effects()
    assert_allclose(effects["estimate"], 1)
    assert effects[["sd", "lower", "upper", "p_value"]].isna().all(axis=None)
