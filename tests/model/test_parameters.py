import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import trialwise as tw


@pytest.mark.parametrize(
    ("parameter", "inverse_link"),
    [
        (tw.Real(), lambda x: x),
        (tw.Positive(), np.exp),
        (tw.Unit(), stats.norm.cdf),
        (tw.Interval(-2, 6, link="logit"), lambda x: 8 * stats.logistic.cdf(x) - 2),
    ],
)
@given(linked=st.floats(-5, 5))
def test_links(parameter, inverse_link, linked):
    natural = parameter.to_natural(linked)
    assert natural == pytest.approx(inverse_link(linked), rel=1e-12)
    assert parameter.to_link(natural) == pytest.approx(linked, abs=1e-9)
    with jax.enable_x64(True):
        assert float(parameter.to_natural(jnp.asarray(linked))) == pytest.approx(natural, rel=1e-12)


def test_the_ends_of_a_range_are_allowed_and_link_to_infinity():
    tw.Unit().check("rate", [0, 1])
    assert tw.Unit().to_link([0, 1]).tolist() == [-np.inf, np.inf]
    assert tw.Positive().to_link(0) == -np.inf


def test_defaults_follow_from_the_declaration():
    assert tw.Real(typical=3, spread=2).bounds == (-17, 23)
    assert (tw.Interval(2, 4).typical, tw.Interval(2, 4).bounds) == (3, (2, 4))
    cutpoints = tw.Cutpoints(3, span=(1, 5))
    assert cutpoints.shared
    assert cutpoints.typical_values.tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: tw.Unit(typical=1), "strictly between"),
        (lambda: tw.Positive(typical=-1, bounds=(1, 2)), "strictly between"),
        (lambda: tw.Real(spread=0, bounds=(0, 1)), "positive number"),
        (lambda: tw.Unit(bounds=(0, 2)), "within the parameter's range"),
        (lambda: tw.Real(bounds=(0, np.inf)), "must be finite"),
        (lambda: tw.Interval(1, 0), "increasing"),
        (lambda: tw.Unit(link="logitt"), "Did you mean 'logit'"),
        (lambda: tw.Cutpoints(0), "size of at least 1"),
        (lambda: tw.Cutpoints(3, span=(1, 1)), "increasing span"),
    ],
)
def test_impossible_declarations_are_refused(declare, message):
    with pytest.raises(tw.InputError, match=message):
        declare()


@pytest.mark.parametrize(
    ("parameter", "value", "message"),
    [
        (tw.Unit(), [0.5, 1.2], "from 0 to 1, not 1.2"),
        (tw.Real(), np.nan, "not nan"),
        (tw.Positive(), np.inf, "not inf"),
        (tw.Real(), "high", "a number, not 'high'"),
        (tw.Cutpoints(3), [0, 1], "3 increasing numbers"),
        (tw.Cutpoints(3), [0, 1, 1], "3 increasing numbers"),
    ],
)
def test_impossible_values_are_refused(parameter, value, message):
    with pytest.raises(tw.InputError, match=f"weight must be .*{message}"):
        parameter.check("weight", value)
