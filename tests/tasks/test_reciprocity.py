import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.tasks import assert_matches_loop, logistic

import trialwise as tw
from trialwise.tasks import reciprocity
from trialwise.tasks.reciprocity import NegativeReciprocity, PositiveReciprocity


def rounded(amount, centre, scale, most):
    low = amount - 0.5 if amount > 0 else -np.inf
    high = amount + 0.5 if amount < most else np.inf
    return stats.logistic.cdf(high, centre, scale) - stats.logistic.cdf(low, centre, scale)


def test_steady_share_matches_a_plain_loop():
    def loop(rows, share, noise):
        for row in rows:
            yield rounded(row.back_transfer, 800 * share, noise, 800) if row.delegated else 1

    assert_matches_loop(PositiveReciprocity(trials=40), reciprocity.SteadyShare, loop)


def test_retaliation_matches_a_plain_loop():
    def loop(rows, trust, baseline, retaliation, noise):
        for row in rows:
            centre = baseline + (retaliation if row.sent and not row.returned else 0)
            yield logistic(trust if row.sent else -trust)
            yield rounded(row.punishment, centre, noise, 20)

    assert_matches_loop(NegativeReciprocity(trials=40), reciprocity.Retaliation, loop)


def test_five_of_seven_partners_delegate_and_five_of_seven_betray():
    random = np.random.default_rng(1)
    assert sorted(PositiveReciprocity().schedule(random, {})["delegated"]) == [0] * 2 + [1] * 5
    assert sorted(NegativeReciprocity().schedule(random, {})["equalises"]) == [0] * 5 + [1] * 2


def test_positive_payoffs_and_problems():
    rounds = {"participant": 1, "delegated": [1, 0, 0, 1], "back_transfer": [300, 0, None, None]}
    payoffs = PositiveReciprocity.payoffs(reciprocity.read_positive(pd.DataFrame(rounds)))
    assert payoffs["own"].tolist() == [500, 0, 0, pd.NA]
    assert payoffs["partner"].tolist() == [300, 800, 800, pd.NA]
    with pytest.raises(tw.InputError, match="the partner kept the points"):
        reciprocity.read_positive(pd.DataFrame(rounds | {"back_transfer": 5}))


def test_negative_payoffs_and_problems():
    rounds = {
        "participant": 1,
        "sent": [1, 1, 0, 0, None],
        "returned": [1, 0, None, 1, None],
        "punishment": [0, 20, 1, 0, None],
    }
    payoffs = NegativeReciprocity.payoffs(reciprocity.read_negative(pd.DataFrame(rounds)))
    assert payoffs["own"].tolist() == [45, 0, 29, 30, pd.NA]
    assert payoffs["partner"].tolist() == [45, 10, 27, 30, pd.NA]
    with pytest.raises(tw.InputError, match="the points were sent"):
        reciprocity.read_negative(pd.DataFrame(rounds | {"returned": None}))
