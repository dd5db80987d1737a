from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.tasks import assert_matches_loop, logistic

import trialwise as tw
from trialwise.engine import Simulator
from trialwise.forward import schedules_like, trials_like
from trialwise.model import Layout
from trialwise.tasks import castle

REACHES = {0: {0, 1}, 1: {1, 2}, 2: {2, 3}, 3: {3, 0}}
OFFERS = ["left_1", "left_2", "right_1", "right_2"]
SYMBOLS = {name: p.symbol for name, p in castle.CreditAssignment.parameters().items()}


def plain_loop(rows, *, all_decay=False, **values):
    p = {SYMBOLS[name]: value for name, value in values.items()}
    free, based, habit = np.zeros((3, 4))
    for row in rows:
        net = [free[v] + sum(based[d] for d in REACHES[v]) + habit[v] for v in range(4)]
        left, right = net[row.left_1], net[row.right_1]
        if row.kind == "uncertainty":
            left, right = (left + net[row.left_2]) / 2, (right + net[row.right_2]) / 2
        yield logistic(left - right if row.choice == "left" else right - left)

        rewards = {row.dest_1: 1 if row.reward_1 else -1, row.dest_2: 1 if row.reward_2 else -1}
        free *= 1 - p["f_MF"]
        habit *= 1 - p["f_P"]
        if row.kind == "uncertainty":
            (shared,) = REACHES[row.vehicle] & REACHES[row.rejected]
            (own,) = REACHES[row.vehicle] - {shared}
            free[row.vehicle] += p["c_ni"] * rewards[own] + p["c_nn"] * rewards[shared]
            free[row.rejected] += p["c_ri"] * rewards[own] + p["c_rn"] * rewards[shared]
            habit[row.vehicle] += p["pr_unc"]
        else:
            free[row.vehicle] += p["c_std"] * sum(rewards.values())
            habit[row.vehicle] += p["pr_std"]
        for d in range(4) if all_decay else rewards:
            based[d] = (1 - p["f_MB"]) * based[d] + p["c_MB"] * rewards.get(d, 0)


@pytest.mark.parametrize("model", [castle.CreditAssignment, castle.UnvisitedDecay])
def test_models_match_a_plain_loop(model):
    loop = partial(plain_loop, all_decay=model is castle.UnvisitedDecay)
    assert_matches_loop(castle.Castle(trials=72), model, loop)


def test_the_submodels_are_the_published_constraints():
    def shown(model):
        return {
            SYMBOLS[name]: SYMBOLS[to.to] if isinstance(to, tw.Tied) else to
            for name, to in model.constraints().items()
        }

    assert [shown(model) for model in castle.SUBMODELS.values()] == [
        dict.fromkeys(["c_std", "c_ni", "c_ri", "c_nn", "c_rn", "f_MF"], 0),
        {"c_MB": 0, "f_MB": 0},
        {"c_nn": "c_ni", "c_rn": "c_ri"},
        {"c_ri": "c_ni", "c_rn": "c_nn"},
        {"c_ri": "c_ni"},
        {"c_rn": "c_nn"},
    ]
    assert [len(model.parameters()) for model in castle.SUBMODELS.values()] == [5, 9, 9, 9, 10, 10]


@pytest.fixture(scope="module")
def table():
    cohort = castle.cohort(15, seed=1)
    return tw.simulate(castle.Castle, castle.CreditAssignment, cohort, seed=2).table


def test_every_block_is_balanced(table):
    cycle = table["kind"].replace(["repeat", "switch", "clash"], "probe")
    assert cycle.tolist() == ["free", "uncertainty", "probe"] * 120 * 30
    pairs = [
        f"{min(a, b)}{max(a, b)}" for a, b in zip(table["left_1"], table["right_1"], strict=True)
    ]
    halves = np.where((table["left_1"] + table["left_2"]).isin([1, 5]), "01|23", "12|30")
    dealt = table["kind"].mask(cycle == "free", pd.Series(pairs))
    dealt = dealt.mask(cycle == "uncertainty", pd.Series(halves))
    counts = dealt.groupby(
        [table[key] for key in ("participant", "session", "block")]
    ).value_counts()
    expected = dict.fromkeys(["01", "12", "23", "03"], 6) | {"01|23": 12, "12|30": 12}
    expected |= dict.fromkeys(["repeat", "switch", "clash"], 8)
    assert counts.unstack().to_dict("records") == [expected] * 30 * 5


def test_probes_follow_from_the_ghost(table):
    rows, on_left = list(table.itertuples()), []
    for before, probe in zip(rows[1::3], rows[2::3], strict=True):
        nominated, rejected, informative = before.vehicle, before.rejected, before.dest_2
        assert informative not in REACHES[rejected]
        expected = {
            "repeat": {v for v in REACHES if informative in REACHES[v]},
            "switch": {v for v in REACHES if informative not in REACHES[v]},
            "clash": {nominated, rejected},
        }
        assert {probe.left_1, probe.right_1} == expected[probe.kind]
        on_left.append(probe.left_1 == (rejected if probe.kind == "switch" else nominated))
    assert np.mean(on_left) == pytest.approx(0.5, abs=0.03)


def test_the_ghost_and_the_order_of_visits_are_fair(table):
    ghost, standard = table.query("kind == 'uncertainty'"), table.query("kind != 'uncertainty'")
    first = ghost["left_1"].where(ghost["choice"] == "left", ghost["right_1"])
    assert (ghost["vehicle"] == first).mean() == pytest.approx(0.5, abs=0.03)
    assert (ghost["vehicle"] == ghost["dest_1"]).mean() == pytest.approx(0.5, abs=0.03)
    assert (standard["vehicle"] == standard["dest_1"]).mean() == pytest.approx(0.5, abs=0.03)


def test_destinations_pay_independently_by_their_walks(table):
    chances, errors = table[["p_0", "p_1", "p_2", "p_3"]].to_numpy(), []
    for visit in "12":
        chance = chances[table.index, table[f"dest_{visit}"].to_numpy(int)]
        paid = table[f"reward_{visit}"].to_numpy(float)
        np.testing.assert_allclose(np.polyfit(chance, paid, 1), [1, 0], atol=0.05)
        errors.append(paid - chance)
    assert abs(np.corrcoef(errors)[0, 1]) < 0.04
    walks = chances.reshape(30, 360, 4)
    assert (np.abs(walks[:, 0] - 0.5) <= 0.25).all()
    assert 0 < walks.min() < 0.001
    assert 0.999 < walks.max() < 1
    steps = np.diff(walks, axis=1)[np.abs(walks[:, :-1] - 0.5) < 0.4]
    assert steps.std() == pytest.approx(0.025, rel=0.02)


def test_recorded_sessions_with_gaps_can_be_played_again(table):
    trials, random = castle.read(table[:720].sample(600, random_state=1)), np.random.default_rng(1)
    simulator = Simulator(Layout.plain(castle.PureModelBased), trials.task)
    played = simulator(schedules_like(trials, random, {}), np.full((2, 5), 0.2), random)
    again, recorded = trials_like(trials, played).table, trials.table
    fixed = recorded["kind"].isin(["free", "uncertainty"])
    assert again.loc[fixed, ["kind", *OFFERS]].equals(recorded.loc[fixed, ["kind", *OFFERS]])
    assert not again["choice"].equals(recorded["choice"])


NAMES = ["kind", *OFFERS, "choice", "vehicle", "rejected", "dest_1", "dest_2"]
FREE = dict(zip(NAMES, ["free", 3, None, 0, None, "left", 3, None, 0, 3], strict=True))
GHOST = dict(zip(NAMES, ["uncertainty", 0, 1, 2, 3, "left", 0, 1, 1, 0], strict=True))


@pytest.mark.parametrize(
    ("row", "change", "message"),
    [
        (FREE, {"left_2": 2}, "only an uncertainty trial"),
        (FREE, {"rejected": 2}, "only an uncertainty trial"),
        (FREE, {"right_1": 1}, "offers must be neighbours"),
        (FREE, {"vehicle": 0}, "not chosen"),
        (FREE, {"dest_1": 1}, "vehicle v reaches"),
        (FREE, {"dest_2": 0}, "same as dest_1"),
        (GHOST, {"right_2": None}, "needs one"),
        (GHOST, {"left_2": 2}, "partners must be neighbours"),
        (GHOST, {"right_2": 1}, "also on the left"),
        (GHOST, {"vehicle": 2}, "not chosen"),
        (GHOST, {"rejected": 3}, "other of the chosen pair"),
        (GHOST, {"dest_1": 0, "dest_2": 1}, "shares comes first"),
    ],
)
def test_impossible_rows_are_refused(row, change, message):
    rows = pd.DataFrame([FREE, GHOST, row | change]).assign(participant=1, reward_1=0, reward_2=1)
    with pytest.raises(tw.InputError, match=f"row 2.*{next(iter(change))}.*{message}"):
        castle.read(rows)


def test_the_cohort_is_a_counterbalanced_crossover():
    cohort = castle.cohort(seed=1)
    assert list(cohort) == ["participant", "session", "drug", *SYMBOLS]
    assert cohort.groupby(["session", "drug"]).size().tolist() == [31] * 4
    assert (cohort.groupby("participant")[["session", "drug"]].nunique() == 2).all(axis=None)
    assert cohort.equals(castle.cohort(seed=1))
    assert not cohort.equals(castle.cohort(seed=2))
    for wrong in ({"participants": 0, "seed": 1}, {"seed": None}):
        with pytest.raises(tw.InputError, match="must be a whole number"):
            castle.cohort(**wrong)


def test_the_cohort_has_the_published_distribution():
    cohort = castle.cohort(50_000, seed=1).rename(columns=SYMBOLS).set_index("participant")
    placebo, levodopa = (cohort[cohort["drug"] == drug] for drug in ("placebo", "levodopa"))
    for values, quartiles in (
        (placebo["c_std"], [0.053, 0.147, 0.364]),
        (levodopa["pr_std"], [-0.086, 0.098, 0.346]),
        (levodopa["f_MF"], [0.019, 0.190, 0.598]),
    ):
        np.testing.assert_allclose(
            [(values < q).mean() for q in quartiles], [0.25, 0.5, 0.75], 0.03
        )
    weights = ["c_std", "c_ni", "c_ri", "c_nn", "c_rn", "c_MB"]
    np.testing.assert_allclose(
        placebo[weights].mean(), [0.326, 0.23, 0.2, 0.13, 0.06, 0.29], 0, 0.01
    )
    np.testing.assert_allclose(
        levodopa[weights].mean(), [0.381, 0.295, 0.155, 0.265, 0.105, 0.255], 0, 0.01
    )
    for first, second, copula in (
        (placebo["c_std"], placebo["f_MF"], 0.7),
        (placebo["pr_unc"], placebo["f_P"], 0.7),
        (placebo["c_MB"], placebo["f_MB"], 0.7),
        (placebo["c_MB"], placebo["f_MF"], 0),
        (placebo["c_MB"], levodopa["c_MB"], 0.2),
    ):
        ranks = stats.spearmanr(first, second).statistic
        assert 2 * np.sin(np.pi * ranks / 6) == pytest.approx(copula, abs=0.015)
