"""The simulator: the same on both back ends, true to the likelihood, and strict with tasks."""

import jax.numpy as jnp
import numpy as np
import pytest
from support.bandit import LANES, XLA, Bandit, Delta, linked
from support.kernel import assert_agree

from trialwise.engine import Likelihood, Sequences, Simulator, draw_schedules
from trialwise.model import (
    Cutpoints,
    Gaussian,
    InputError,
    Layout,
    Ordinal,
    Outcome,
    Response,
)

pytestmark = pytest.mark.usefixtures("quick_xla")


class Rated(Bandit):
    rating = Response(range(4))
    speed = Response()


class Rater(Delta):
    cutpoints = Cutpoints(3)

    def respond_rating(self, values, trial):
        return Ordinal(trial.reward - values[trial.cue, trial.choice], self.cutpoints)

    def respond_speed(self, values, trial):
        return Gaussian(self.prior * trial.rating, self.precision)


CASES = {
    "slopes": (linked(Delta, "rate"), Bandit(), [0.0, 0.5, 0.3, 1.0]),
    "three responses": (Layout.plain(Rater), Rated(), [0.4, 2.0, 0.3, -1.0, 0.2, 1.0]),
}


def play(layout, task, values, engine, count=13):
    random = np.random.default_rng(0)
    drawn = draw_schedules(task, [{}] * count, random)
    dose = {"dose": random.normal(size=drawn.lengths.sum())}
    schedules, inputs = Sequences(drawn.columns, drawn.lengths, None, dose), [values] * count
    return schedules, Simulator(layout, task, engine)(schedules, inputs, random)


@pytest.mark.parametrize("name", CASES)
def test_both_back_ends_play_the_same_trials(name):
    (_, actual), (_, expected) = (play(*CASES[name], engine) for engine in (LANES, XLA))
    assert list(actual.columns) == list(CASES[name][1].columns)
    for column, values in expected.columns.items():
        assert_agree(actual.columns[column], values, 1e-13)


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_at_the_true_values_averages_zero(name):
    layout, task, values = CASES[name]
    _, played = play(layout, task, values, LANES, 4000)
    _, gradient = Likelihood(layout, task, LANES).over(played)([values] * 4000)
    assert (abs(gradient.mean(0)) < 4 * gradient.std(0) / np.sqrt(4000)).all()


def test_the_environment_sees_the_schedule_and_the_trial_before():
    schedules, played = play(*CASES["slopes"], LANES)
    choice = played.columns["choice"].astype(int)
    previous = np.roll(choice, 1)
    previous[played.lengths.cumsum() - played.lengths] = 0
    payoff = schedules.columns["payoffs"][np.arange(len(choice)), choice]
    assert_agree(played.columns["reward"], payoff - 0.5 * (choice == previous), 1e-15)


def scheduling(**entries):
    return {"schedule": lambda *_: {"cue": [0, 1], "payoffs": np.ones((2, 3)), **entries}}


def coded(make):
    return {"reward": Outcome([0, 1]), "make_reward": lambda _, trial: make(trial)}


MISTAKES = [
    (scheduling(cue=[1, 2]), "'cue' as the index of a level"),
    (scheduling(cue=[0, 0.5]), "'cue' as the index of a level"),
    (scheduling(side=["left", "right"]), "'side' as numbers"),
    (scheduling(cue=[0]), "one row for every trial"),
    (coded(lambda trial: trial.choice - 1), "'reward' as the index of a level"),
    (coded(lambda trial: 0.7), "'reward' as the index of a level"),
    (coded(lambda trial: jnp.nan * trial.payoffs[0]), "'reward' as the index of a level"),
    (coded(lambda trial: trial.payoffs > 0), "'reward' as one number"),
    ({"bonus": Outcome()}, "cannot simulate 'bonus'"),
]


@pytest.mark.parametrize(("members", "message"), MISTAKES)
def test_a_mistake_in_a_task_is_explained(members, message):
    with pytest.raises(InputError, match=message):
        play(linked(Delta), type("Faulty", (Bandit,), members)(), [0.0] * 3, LANES)


@pytest.mark.parametrize("engine", [LANES, XLA], ids=["lanes", "xla"])
def test_undefined_probabilities_are_not_played(engine):
    with pytest.raises(InputError, match="not finite"):
        play(linked(Delta), Bandit(), [0.0, 800.0, 0.0], engine)
