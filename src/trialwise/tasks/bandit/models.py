"""Learning which arm pays."""

import jax.numpy as jnp
from jax import Array

import trialwise as tw


class DeltaRule(tw.Model):
    """The chosen arm's value moves towards its reward (Rescorla and Wagner 1972)."""

    learning_rate = tw.Unit(symbol="α")
    inverse_temperature = tw.Positive(symbol="β")

    def start(self) -> Array:
        return jnp.zeros(2)

    def respond(self, values: Array, trial: tw.Trial) -> tw.Softmax:
        return tw.Softmax(self.inverse_temperature * values)

    def learn(self, values: Array, trial: tw.Trial) -> Array:
        error = trial.reward - values[trial.choice]
        self.record(values=values, prediction_error=error)
        return values.at[trial.choice].add(self.learning_rate * error)
