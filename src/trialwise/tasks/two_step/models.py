"""Model-based and model-free control (Mikus et al. 2022, after Kool et al. 2016).

An action is the planet that a ship reaches. F(s, a) is the model-free value of action a in
state s, and V(a) the value of planet a.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

import trialwise as tw


class Values(NamedTuple):
    model_free: Array  # F, state × action
    planets: Array  # V
    visited: Array  # Whether each state has been seen.


def _blank_values() -> Values:
    return Values(jnp.zeros((2, 2)), jnp.zeros(2), jnp.zeros(2, bool))


def _ships(trial: tw.Trial) -> Array:
    return 2 * trial.state + jnp.arange(2)


def _action(trial: tw.Trial) -> Array:
    return trial.choice - 2 * trial.state


def _net_values(values: Values, trial: tw.Trial, mb_weight: Array) -> Array:
    """Q = ω B + (1 − ω) F. Until a state is visited, B is the mean of V for both its ships."""
    model_based = jnp.where(values.visited[trial.state], values.planets, values.planets.mean())
    return mb_weight * model_based + (1 - mb_weight) * values.model_free[trial.state]


class LastOutcome(tw.Model):
    """M1: values are the last reward seen, and the unchosen model-free values decay."""

    mb_weight = tw.Unit(symbol="ω")
    forgetting = tw.Unit(symbol="γ")
    inverse_temperature = tw.Positive(symbol="η")

    def start(self) -> Values:
        return _blank_values()

    def respond(self, values: Values, trial: tw.Trial) -> tw.Softmax:
        net = _net_values(values, trial, self.mb_weight)
        return tw.Softmax(self.inverse_temperature * net, among=_ships(trial))

    def learn(self, values: Values, trial: tw.Trial) -> Values:
        state, action = trial.state, _action(trial)
        return Values(
            ((1 - self.forgetting) * values.model_free).at[state, action].set(trial.reward),
            values.planets.at[action].set(trial.reward),
            values.visited.at[state].set(True),
        )
