"""A small task, a model of it and simulated data, for testing the engine."""

import jax.numpy as jnp
import numpy as np

from trialwise.engine import Engine, Likelihood, Sequences
from trialwise.model import (
    BLANK,
    Input,
    Layout,
    Model,
    Outcome,
    Positive,
    Real,
    Response,
    Softmax,
    Stimulus,
    Task,
    Unit,
)

LANES, XLA = Engine("lanes"), Engine("xla")


class Bandit(Task):
    cue = Stimulus([1, 2])
    choice = Response(["a", "b", "c"])
    reward = Outcome()

    def schedule(self, random, sequence):
        count = random.integers(1, 30)
        return {"cue": random.integers(0, 2, count), "payoffs": random.normal(size=(count, 3))}

    def make_reward(self, trial):
        return trial.payoffs[trial.choice] - 0.5 * (trial.choice == trial.previous.choice)


class Delta(Model):
    rate = Unit()
    precision = Positive()
    prior = Real()

    def start(self):
        return self.prior * jnp.array([[1.0, 0.0, -1.0], [0.0, 2.0, 0.0]])

    def respond(self, values, trial):
        return Softmax(self.precision * values[trial.cue])

    def learn(self, values, trial):
        error = trial.reward - values[trial.cue, trial.choice]
        self.record(error=error, values=values)
        return values.at[trial.cue, trial.choice].add(self.rate * error)


class Forgetful(Delta):
    def miss(self, values, trial):
        return values.at[trial.cue].multiply(1 - self.rate)


def linked(model, *slopes):
    """Every parameter on its link scale, and a slope on `dose` for those named."""
    levels = [Input(name) for name in model.parameters()]
    return Layout(model, (*levels, *(Input(name, "dose") for name in slopes)))


def ragged(seed, lengths, missing=0.2, scale=1.0):
    """Random trials. Missed ones have empty cells, and the first sequence is wholly missed."""
    random, count = np.random.default_rng(seed), sum(lengths)
    missed = random.random(count) < missing
    missed[: lengths[0]] = missing > 0
    rewards = scale * random.normal(size=count) if scale else random.integers(0, 2, count)
    columns = {
        "cue": random.integers(0, 2, count),
        "choice": np.where(missed, BLANK, random.integers(0, 3, count)),
        "reward": np.where(missed, np.nan, rewards),
    }
    dose = random.normal(size=count) if scale else random.integers(-1, 2, count)
    return Sequences(columns, np.array(lengths), missed, {"dose": dose})


def scored(layout, sequences, inputs, engine, task=None):
    """Each sequence's log-likelihood, followed by its gradient."""
    return np.column_stack(Likelihood(layout, task or Bandit(), engine).over(sequences)(inputs))


def by_hand(layout, sequences, inputs):
    """`Delta` or `Forgetful` as a plain loop: each trial's log-probability, 0 where missed."""
    columns, scores = sequences.columns, np.zeros(sequences.lengths.sum())
    for own, end, length in zip(inputs, sequences.lengths.cumsum(), sequences.lengths, strict=True):
        values = None
        for row in range(end - length, end):
            if sequences.missed[row] and layout.model is Delta:
                continue
            level = dict.fromkeys(Delta.parameters(), 0.0)
            for each, value in zip(layout.inputs, own, strict=True):
                dose = sequences.predictors["dose"][row] if each.predictor else 1
                level[each.parameter] += value * dose
            rate, precision, prior = (x.to_natural(level[k]) for k, x in Delta.parameters().items())
            if values is None:
                values = prior * np.array([[1.0, 0.0, -1.0], [0.0, 2.0, 0.0]])
            cue, choice, reward = (columns[name][row] for name in ("cue", "choice", "reward"))
            if sequences.missed[row]:
                values[cue] *= 1 - rate
                continue
            weights = precision * values[cue]
            scores[row] = weights[choice] - np.logaddexp.reduce(weights)
            values[cue, choice] += rate * (reward - values[cue, choice])
    return scores


def totals(rows, lengths):
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), rows, len(lengths))
