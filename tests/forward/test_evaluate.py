import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit

import trialwise as tw
from trialwise.tasks import bandit, two_step

VALUES = {"learning_rate": 0.5, "inverse_temperature": 2.0}
ROWS = {"participant": [7, 7, 7, 8], "choice": [2, None, 1, 1], "reward": [4, None, -2, 0]}


@pytest.fixture(scope="module")
def trials():
    return bandit.read(pd.DataFrame(ROWS))


@pytest.mark.parametrize("backend", ["lanes", "xla"])
def test_a_worked_example(trials, backend):
    found = tw.trajectories(bandit.DeltaRule, trials, VALUES, backend=backend)
    expected = {
        "log_likelihood": log_expit([0, np.nan, -4, 0]),
        "values[0]": [0, np.nan, 0, 0],
        "values[1]": [0, np.nan, 2, 0],
        "prediction_error": [4, np.nan, -2, 0],
    }
    assert list(found) == ["participant", "session", "trial", *expected]
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-12)
    totals = tw.log_likelihood(bandit.DeltaRule, trials, VALUES, backend=backend)
    assert totals["participant"].tolist() == ["7", "8"]
    np.testing.assert_allclose(totals["log_likelihood"], [log_expit([0, -4]).sum(), np.log(0.5)])


def test_values_are_joined_by_key_and_not_by_position(trials):
    values = pd.DataFrame({"participant": [9, 8, 7], "inverse_temperature": [5, 1, 3]})
    totals = tw.log_likelihood(bandit.DeltaRule.fix(learning_rate=0.5), trials, values)
    assert totals["log_likelihood"][0] == pytest.approx(log_expit([0, -6]).sum())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rate": 0.5}, "needs a value for inverse_temperature"),
        (VALUES | {"bias": 0}, "no free parameter of DeltaRule named 'bias'"),
        (VALUES | {"learning_rate": 1.5}, "from 0 to 1"),
        (pd.DataFrame([VALUES]), "needs a column 'participant'"),
        (pd.DataFrame(VALUES | {"participant": [7]}), "no row for .*'8'"),
        (pd.DataFrame(VALUES | {"participant": [7, 8, 8]}), "two rows for .*'8'"),
    ],
)
def test_unusable_values_are_refused(trials, values, message):
    with pytest.raises(tw.InputError, match=message):
        tw.trajectories(bandit.DeltaRule, trials, values)


def test_an_optional_column_is_needed_once_a_model_reads_it():
    trials = two_step.read(pd.DataFrame(ROWS).assign(state=1))
    with pytest.raises(tw.InputError, match="no column 'left', which the model reads"):
        tw.trajectories(two_step.LastOutcomeSticky, trials, {})
