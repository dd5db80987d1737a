import numpy as np
import pytest
from support.tasks import assert_matches_loop, logistic

import trialwise as tw
from trialwise.tasks import bandit


def test_the_delta_rule_matches_a_plain_loop():
    def loop(rows, learning_rate, inverse_temperature):
        values = {1: 0.0, 2: 0.0}
        for row in rows:
            yield logistic(inverse_temperature * (values[row.choice] - values[3 - row.choice]))
            values[row.choice] += learning_rate * (row.reward - values[row.choice])

    assert_matches_loop(bandit.Bandit(trials=60), bandit.DeltaRule, loop)


def test_arms_pay_at_their_rates_and_swap():
    task = bandit.Bandit(trials=50, probability=0.9, reversal=20)
    table = tw.simulate(task, bandit.DeltaRule, 100, seed=1).table
    chance = table["probability_1"].where(table["choice"] == 1, table["probability_2"])
    rates = table.groupby(chance)["reward"].mean().to_dict()
    assert rates == pytest.approx({0.1: 0.1, 0.9: 0.9}, abs=0.025)
    first = table["probability_1"].to_numpy().reshape(100, 50)
    assert ((np.diff(first) != 0) == np.isin(np.arange(1, 50), [20, 40])).all()
    assert 0.4 < first[:, 0].mean() < 0.6
