import numpy as np
import pandas as pd
import pytest
from support.tasks import assert_matches_loop, logistic, read_rds

import trialwise as tw
from trialwise.tasks import two_step

PLANET = {1: 1, 2: 2, 3: 1, 4: 2}
SHIPS = {1: (1, 2), 2: (3, 4)}


def plain_loop(rows, mb_weight, inverse_temperature, **p):
    free, planets = dict.fromkeys(PLANET, 0.0), {1: 0.0, 2: 0.0}
    visited, last = set(), None
    for row in rows:
        net = {}
        for ship in SHIPS[row.state]:
            based = planets[PLANET[ship]] if row.state in visited else sum(planets.values()) / 2
            net[ship] = mb_weight * based + (1 - mb_weight) * free[ship]
            if last and (ship == row.left) == (last.choice == last.left):
                net[ship] += p.get("side_stickiness", 0)
            if last and last.state == row.state and ship == last.choice:
                net[ship] += p.get("ship_stickiness", 0)
        chosen = net.pop(row.choice)
        yield logistic(inverse_temperature * (chosen - net.popitem()[1]))

        visited.add(row.state)
        last, planet = row, PLANET[row.choice]
        if "forgetting" in p:
            free = {ship: value * (1 - p["forgetting"]) for ship, value in free.items()}
            free[row.choice] = planets[planet] = row.reward
        else:
            rate, error = p["learning_rate"], row.reward - planets[planet]
            free[row.choice] += rate * (planets[planet] - free[row.choice])
            planets[planet] += p.get("planet_learning_rate", rate) * error
            free[row.choice] += p["trace"] * rate * error


@pytest.mark.parametrize("model", two_step.TwoStep.models.values())
def test_models_match_a_plain_loop(model):
    assert_matches_loop(two_step.TwoStep(trials=60), model, plain_loop)


@pytest.mark.parametrize("column", ["choice", "left"])
def test_a_ship_that_is_not_on_offer_is_refused(column):
    table = pd.DataFrame(
        {"participant": 1, "state": [1, 2], "left": [None, 3], "choice": [2, 4], "reward": 0}
    )
    assert len(two_step.read(table)) == 2
    table.loc[1, column] = 2
    with pytest.raises(tw.InputError, match=f"row 1.*{column}.*state 2 offers ships 3 and 4"):
        two_step.read(table)


def test_the_reward_is_the_payoff_of_the_planet_reached():
    table = tw.simulate(two_step.TwoStep, two_step.LastOutcome, 20, seed=1).table
    reached = table["payoff_1"].where(table["choice"].isin([1, 3]), table["payoff_2"])
    assert table["reward"].equals(reached)
    assert set(table["reward"]) == set(range(-4, 6))
    assert table["left"].value_counts(normalize=True).between(0.22, 0.28).all()


def test_payoffs_are_independent_reflecting_walks():
    schedule = two_step.TwoStep(100_000, drift=1).schedule(np.random.default_rng(1), {})
    first, second = schedule["payoff_1"], schedule["payoff_2"]
    # Reflection keeps the walk uniform; rounding gives each end half a point of it.
    shares = np.bincount((first + 4).astype(int)) / len(first)
    np.testing.assert_allclose(shares, np.array([0.5, *[1] * 8, 0.5]) / 9, atol=0.01)
    central = np.abs(first[:-1] - 0.5) < 1
    assert np.diff(first)[central].var() == pytest.approx(1 + 2 / 12, rel=0.03)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


def test_last_outcome_at_the_estimates_of_mikus_2022(real_data):
    trials = two_step.read(real_data / "mikus2022/trials.csv")
    stored = read_rds(real_data / "mikus2022/data_group.rds")
    names = {"mb_weight": "w", "forgetting": "g", "inverse_temperature": "beta1"}
    values = pd.concat(
        pd.DataFrame({ours: stored[f"{theirs}{suffix}"] for ours, theirs in names.items()}).assign(
            participant=stored["s"].astype(str), session=session
        )
        for session, suffix in ((1, "_t0_rstan"), (2, "_rstan"))
    )
    found = tw.log_likelihood(two_step.LastOutcome, trials, values)
    totals = found.groupby("session")["log_likelihood"].sum()
    np.testing.assert_allclose(totals, [-12_829.96, -12_284.98], rtol=0, atol=0.005)


def test_hybrid_at_the_estimates_of_kool_2016(real_data):
    table = pd.read_csv(real_data / "kool2016-deterministic/trials.csv").query("included == 1")
    table.loc[(table["rt1"] == -1) | (table["rt2"] == -1), "choice1"] = -1
    roles = {"participant": "subject", "state": "state1", "choice": "choice1", "reward": "points"}
    trials = two_step.read(table, columns=roles, missed=-1)
    stored = pd.read_csv(real_data / "kool2016-deterministic/authors_fits.csv")
    names = {"beta": "inverse_temperature", "alpha": "learning_rate", "lambda": "trace"}
    stored = stored.query("model == 'hybrid'").sort_values("subject")
    values = stored.rename(columns={"subject": "participant", "w": "mb_weight", **names})
    found = tw.log_likelihood(two_step.Hybrid, trials, values)
    assert len(found) == 184
    np.testing.assert_allclose(found["log_likelihood"], stored["loglik"], rtol=0, atol=1e-4)
