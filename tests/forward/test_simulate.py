import numpy as np
import pandas as pd
import pytest
from scipy import stats

import trialwise as tw
from trialwise.tasks.bandit import Bandit, DeltaRule

SHORT = Bandit(trials=5)


def test_the_seed_decides_the_data_and_the_back_end_does_not():
    first = tw.simulate(SHORT, DeltaRule, 20, seed=1, backend="lanes")
    assert first.simulated
    assert first.hash == tw.simulate(SHORT, DeltaRule, 20, seed=1, backend="xla").hash
    assert first.hash != tw.simulate(SHORT, DeltaRule, 20, seed=2).hash


def test_unstated_parameters_are_drawn_once_for_each_participant():
    table = tw.simulate(
        Bandit(trials=1), DeltaRule, 500, seed=1, sessions=2, parameters={"learning_rate": 0.3}
    ).table
    assert set(table["true_learning_rate"]) == {0.3}
    first, second = table["true_inverse_temperature"].to_numpy().reshape(500, 2).T
    np.testing.assert_array_equal(first, second)
    assert stats.kstest(np.log(first), stats.norm(0, 1.5 / 2).cdf).pvalue > 0.01


def test_a_table_gives_each_session_its_own_values_and_covariates():
    cohort = pd.DataFrame(
        {
            "participant": ["b", "b", "007"],
            "session": [2, 1, 1],
            "drug": ["active", "placebo", "active"],
            "inverse_temperature": [50, 0, 50],
        }
    )
    before, task = cohort.copy(), Bandit(trials=400, probability=1, reversal=400)
    table = tw.simulate(task, DeltaRule, cohort, seed=1, parameters={"learning_rate": 1}).table
    earned = table.groupby(["participant", "session", "drug"])["reward"].mean().to_dict()
    expected = {("007", "1", "active"): 1, ("b", "1", "placebo"): 0.5, ("b", "2", "active"): 1}
    assert earned == pytest.approx(expected, abs=0.08)
    pd.testing.assert_frame_equal(cohort, before)


@pytest.mark.parametrize(
    ("participants", "options", "message"),
    [
        (0, {}, "number of participants"),
        (2.5, {}, "number of participants"),
        (2, {"sessions": 0}, "number of sessions"),
        (10**9, {}, "At most 10,000,000 trials"),
        (2, {"seed": -1}, "The seed must be"),
        (2, {"seed": None}, "The seed must be"),
        (2, {"backend": "lane"}, "Did you mean 'lanes'"),
        (2, {"parameters": {"learning_rat": 0.1}}, "Did you mean 'learning_rate'"),
        (2, {"parameters": {"learning_rate": 2}}, "from 0 to 1"),
        (2, {"parameters": {"learning_rate": [0.1, 0.2]}}, "takes one value"),
        ({"learning_rate": [0.1]}, {"parameters": {"learning_rate": 0.1}}, "both"),
        ({"learning_rate": [0.1, None]}, {}, "not nan"),
        ({"participant": [1, 1]}, {}, "two rows"),
        ({"session": [1]}, {"sessions": 2}, "not both"),
        ({"reward": [1]}, {}, "fills 'reward' itself"),
    ],
)
def test_impossible_requests_are_refused(participants, options, message):
    cohort = pd.DataFrame(participants) if isinstance(participants, dict) else participants
    with pytest.raises(tw.InputError, match=message):
        tw.simulate(SHORT, DeltaRule, cohort, **{"seed": 1} | options)


class Unscheduled(tw.Task):
    choice = tw.Response([1, 2])
    reward = tw.Outcome([0, 1])


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (None, "give it a `schedule` method"),
        ({"luck": [0.5]}, "write a method `make_reward`"),
        ({"reward": [0, 1], "luck": [0.5]}, "one row for every trial"),
        ({"reward": [1, 2]}, "index of a level"),
    ],
)
def test_an_incomplete_environment_is_refused(schedule, message):
    members = {"schedule": lambda *_: schedule} if schedule else {}
    with pytest.raises(tw.InputError, match=message):
        tw.simulate(type("Broken", (Unscheduled,), members), DeltaRule, 1, seed=1)


def test_an_environment_can_look_back_one_trial():
    class Alternate(Unscheduled):
        def schedule(self, random, sequence):
            return {"number": np.arange(30)}

        def make_reward(self, trial):
            return (trial.number > 0) & (trial.choice != trial.previous.choice)

    table = tw.simulate(Alternate, DeltaRule, 3, seed=1).table
    switched = table.groupby("participant")["choice"].diff().abs().fillna(0)
    assert table["reward"].tolist() == switched.tolist()


def test_a_model_that_gives_nan_is_not_simulated():
    class Broken(tw.Model):
        weight = tw.Real()

        def respond(self, state, trial):
            return tw.Bernoulli(self.weight**0.5)

    with pytest.raises(tw.InputError, match="not finite"):
        tw.simulate(SHORT, Broken, 1, seed=1, parameters={"weight": -1})
