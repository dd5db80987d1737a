import itertools

import numpy as np
import pandas as pd
import pytest
from support.tasks import assert_matches_loop, logistic, read_rds

import trialwise as tw
from trialwise.engine import Engine, Likelihood, Sequences
from trialwise.model import Layout
from trialwise.tasks import trust

CUTPOINTS = trust.HGF.cutpoints.typical_values


def ordered_logit(investment, location, p):
    at_most = [0, *(logistic(p[f"cutpoints[{j}]"] - location) for j in range(1, 11)), 1]
    return at_most[investment + 1] - at_most[investment]


def hgf(rows, volatility, slope, initial_belief, choice_precision=1, coupling=1, **cutpoints):
    mean, precision = initial_belief, 10
    for row in rows:
        p = logistic(coupling * mean)
        weighted = p**choice_precision / (p**choice_precision + (1 - p) ** choice_precision)
        yield ordered_logit(row.investment, slope * weighted, cutpoints)
        precision = 1 / (1 / precision + np.exp(volatility)) + coupling**2 * p * (1 - p)
        mean += coupling * (row.returned - p) / precision


def rescorla_wagner(rows, gain_rate, loss_rate, slope, initial_value, **cutpoints):
    value = initial_value
    for row in rows:
        yield ordered_logit(row.investment, slope * value, cutpoints)
        error = row.returned - value
        value += (gain_rate if error > 0 else loss_rate) * error


@pytest.mark.parametrize(
    ("model", "loop"),
    [(trust.HGF, hgf), (trust.HGFCoupling, hgf), (trust.RescorlaWagner, rescorla_wagner)],
)
def test_models_match_a_plain_loop(model, loop):
    assert_matches_loop(trust.Trust(), model, loop)


def replay(returned, **values):
    table = pd.DataFrame({"participant": 1, "trustee": "a", "investment": 5, "returned": returned})
    rest = {"choice_precision": 2, "slope": 10, "cutpoints": CUTPOINTS}
    return tw.trajectories(trust.HGF, trust.read(table), rest | values)


def test_the_hgf_on_a_worked_example():
    found = replay([1, 0, 1, 1], volatility=-2, initial_belief=0)
    expected = {
        "probability": [0.5, 0.527754, 0.484468],
        "precision_weight": [0.222259, 0.328332, 0.415545],
        "belief": [0, 0.111129, -0.062149, 0.152078],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name][: len(values)], values, rtol=0, atol=5e-7)


def test_the_hgf_keeps_learning_after_its_probability_rounds_to_one():
    found = replay([1] * 2000, volatility=30, initial_belief=0)
    assert found["probability"].iloc[-1] == 1
    assert (found["prediction_error"] > 0).all()
    assert (np.diff(found["belief"]) > 0).all()


@pytest.mark.parametrize("backend", ["lanes", "xla"])
@pytest.mark.parametrize("model", [trust.HGF, trust.HGFCoupling])
def test_the_hgf_is_finite_over_the_whole_range_of_its_priors(model, backend):
    random = np.random.default_rng(1)
    # Six prior SDs of the group mean and six more for the participant: corners, then inside.
    corners = list(itertools.product([-12, 0, 12], repeat=4))
    offsets = np.vstack([corners, random.uniform(-12, 12, (40, 4)), random.normal(0, 2, (40, 4))])
    *own, _ = model.parameters().values()
    values = [
        p.to_natural(p.to_link(p.typical) + p.spread * z)
        for p, z in zip(own, offsets.T, strict=True)
    ]
    inputs = np.column_stack([*values, np.tile(CUTPOINTS, (len(offsets), 1))])
    likelihood = Likelihood(Layout.plain(model), trust.Trust(), Engine(backend))
    shape, trial = (len(inputs), 2000), np.arange(2000)
    for returned in (0, 1, random.random(shape) < 0.5, trial % 2, trial > 1000):
        columns = {"investment": random.integers(11, size=shape), "returned": returned}
        columns = {name: np.broadcast_to(x, shape).ravel() * 1.0 for name, x in columns.items()}
        totals, gradients = likelihood.over(Sequences(columns, np.full(len(inputs), 2000)))(inputs)
        assert np.isfinite(totals).all()
        assert np.isfinite(gradients).all()


def test_trustees_equalise_18_and_7_times_in_25():
    table = tw.simulate(trust.Trust, trust.RescorlaWagner, 20, seed=1).table
    sequences = table.groupby(["trustee", "participant"])["returned"]
    assert set(sequences.size()) == {25}
    assert (set(sequences.sum()["good"]), set(sequences.sum()["bad"])) == ({18}, {7})
    assert sequences.agg(tuple).nunique() == 40


def test_an_unknown_trustee_is_not_simulated():
    with pytest.raises(tw.InputError, match="'fair' cannot be simulated"):
        tw.simulate(trust.Trust, trust.HGF, pd.DataFrame({"trustee": ["fair"]}), seed=1)


def test_the_hgf_replays_the_beliefs_of_mikus_2023(real_data):
    people = read_rds(real_data / "mikus2023/Data_group_level.rds")
    names = {"gam": "choice_precision", "noise": "slope", "mu0": "initial_belief"}
    people = people[[*names, "om1", "om2"]].rename(columns=names).assign(participant=people["ID"])
    values = pd.concat(
        people.assign(trustee=trustee, volatility=people[column])
        for trustee, column in (("good", "om1"), ("bad", "om2"))
    ).assign(**{f"cutpoints[{j}]": cutpoint for j, cutpoint in enumerate(CUTPOINTS, 1)})
    found = tw.trajectories(trust.HGF, trust.read(real_data / "mikus2023/trials.csv"), values)
    stored = read_rds(real_data / "mikus2023/Behavioural_data.rds")
    stored = stored[["mu2", "prec_weights_lr_ci5"]].assign(
        participant=stored["ID"].astype(str),
        trustee=stored["Trustee"].astype(str).str.lower(),
        trial=stored["Trial"].astype(int),
    )
    both = found.merge(stored, validate="one_to_one")
    assert len(both) == 3800
    # Posterior summaries of a trajectory are close to, but not, the trajectory at the means.
    assert round(both["belief"].corr(both["mu2"]), 3) == 0.998
    assert round(both["precision_weight"].corr(both["prec_weights_lr_ci5"]), 3) == 0.999
