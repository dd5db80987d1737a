import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import trialwise as tw

CUTPOINTS = np.array([-1.0, 0.5, 0.6, 3.0])
numbers = st.floats(-1e4, 1e4, allow_subnormal=False)


@pytest.fixture(autouse=True, scope="module")
def _doubles():
    with jax.enable_x64(True):
        yield


def log_probabilities(distribution, levels=None):
    return np.array(
        jax.vmap(distribution.log_probability)(jnp.arange(levels or distribution.levels))
    )


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


@given(numbers)
def test_bernoulli(log_odds):
    assert_close(
        log_probabilities(tw.Bernoulli(log_odds)), special.log_expit([-log_odds, log_odds])
    )


@given(st.lists(numbers, min_size=2, max_size=3))
def test_softmax(values):
    assert_close(log_probabilities(tw.Softmax(values)), special.log_softmax(values))


@pytest.mark.parametrize("among", [[3, 1], [4, 0, 2]])
def test_softmax_gives_nothing_to_a_level_that_is_not_on_offer(among):
    values, expected = np.arange(len(among)) * 0.7, np.full(5, -np.inf)
    expected[among] = special.log_softmax(values)
    assert_close(log_probabilities(tw.Softmax(values, among=among), 5), expected)


def test_categorical_normalises():
    assert_close(np.exp(log_probabilities(tw.Categorical([2, 0, 6]))), [0.25, 0, 0.75])


@given(st.floats(-5, 5))
def test_ordinal(location):
    expected = np.diff(stats.logistic.cdf([-np.inf, *CUTPOINTS, np.inf], location))
    assert_close(np.exp(log_probabilities(tw.Ordinal(location, CUTPOINTS))), expected)


def test_ordinal_is_exact_in_both_tails():
    # Far from the location, the logistic's tail is exp(−distance).
    below = np.log(np.diff(np.exp([-np.inf, *CUTPOINTS]))) - 900
    assert_close(log_probabilities(tw.Ordinal(900, CUTPOINTS)), [*below, 0])
    above = np.log(-np.diff(np.exp([*-CUTPOINTS, -np.inf]))) - 900
    assert_close(log_probabilities(tw.Ordinal(-900, CUTPOINTS)), [0, *above])


@given(numbers, numbers, st.floats(1e-3, 1e3))
def test_gaussian(response, mean, sd):
    gaussian = tw.Gaussian(mean, sd)
    assert_close(gaussian.log_probability(response), stats.norm.logpdf(response, mean, sd))
    assert_close(gaussian.draw(1.5), mean + 1.5 * sd)


@pytest.mark.parametrize(
    ("make", "response", "slopes"),
    [
        (tw.Bernoulli, 1, [1, 0.5, 0]),
        (lambda x: tw.Softmax(jnp.array([x, 0])), 1, [0, -0.5, -1]),
        (lambda x: tw.Softmax(jnp.array([x, 0, 0])), 0, [1, 2 / 3, 0]),
        (lambda x: tw.Ordinal(x, [0.0, 1.0]), 0, [0, -0.5, -1]),
        (lambda x: tw.Ordinal(x, [-1.0, 1.0]), 1, [1, 0, -1]),
        (lambda x: tw.Ordinal(x, [-1.0, 0.0]), 2, [1, 0.5, 0]),
    ],
)
def test_slopes_are_right_at_ties_and_extremes(make, response, slopes):
    slope = jax.jit(jax.grad(lambda x: make(x).log_probability(response)))
    assert_close([slope(x) for x in (-1e4, 0.0, 1e4)], slopes)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tw.Bernoulli(0.8),
        lambda: tw.Softmax([0.3, -1.0]),
        lambda: tw.Softmax([1000.0, 999.0, -1000.0, 1001.0]),
        lambda: tw.Softmax([0.3, -1.0], among=[4, 2]),
        lambda: tw.Categorical([0, 2, 0, 6, 0]),
        lambda: tw.Ordinal(0.4, CUTPOINTS),
    ],
)
def test_draws_have_the_scored_probabilities(make):
    distribution = make()
    levels = distribution.levels or 5
    draws = jax.jit(jax.vmap(distribution.draw))(np.arange(10_000) / 10_000)
    shares = np.bincount(draws, minlength=levels) / 10_000
    probabilities = np.exp(log_probabilities(distribution, levels))
    np.testing.assert_allclose(shares, probabilities, rtol=0, atol=1e-4)
    assert not shares[probabilities == 0].any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tw.Bernoulli([0, 1]), "must be a single number"),
        (lambda: tw.Softmax(1.0), "must be a vector"),
        (lambda: tw.Softmax([0, 1], among=[0, 1, 2]), "`among` has shape"),
        (lambda: tw.Categorical([[1.0]]), "must be a vector"),
        (lambda: tw.Ordinal(CUTPOINTS, 0.0), "location must be a single number"),
        (lambda: tw.Gaussian(0, [1, 2]), "sd must be a single number"),
    ],
)
def test_wrong_shapes_are_refused(make, message):
    with pytest.raises(tw.InputError, match=message):
        make()
