"""One sequence's log-likelihood by `scan`, from parameters on their link scales.

They use one-hot arithmetic, which XLA runs several times faster than indexing.
"""

import jax
import jax.numpy as jnp
from jax.nn import log_sigmoid, one_hot, sigmoid
from jax.scipy.special import ndtr


def last_outcome(inputs, state, action, reward, answered):
    weight, keep, temperature = ndtr(inputs[0]), 1 - ndtr(inputs[1]), jnp.exp(inputs[2])

    def step(carry, trial):
        (free, planets, visited), (here, chosen, reward) = carry, trial
        based = (visited @ here) * (planets[1] - planets[0])
        odds = temperature * (weight * based + (1 - weight) * here @ (free[:, 1] - free[:, 0]))
        free = jnp.where(jnp.outer(here, chosen) > 0, reward, keep * free)
        return (free, jnp.where(chosen > 0, reward, planets), jnp.maximum(visited, here)), odds

    start = jnp.zeros((2, 2)), jnp.zeros(2), jnp.zeros(2)
    _, odds = jax.lax.scan(step, start, (one_hot(state, 2), one_hot(action, 2), reward * 1.0))
    return (answered * log_sigmoid((2 * action - 1) * odds)).sum()


def hgf(inputs, cutpoints, investment, returned):
    drift, sharpness, slope = jnp.exp(inputs[0]), jnp.exp(inputs[1]), inputs[2]

    def step(carry, outcome):
        mean, variance = carry
        chance = sigmoid(mean)
        variance = 1 / (1 / (variance + drift) + chance * (1 - chance))
        return (mean + variance * (outcome - chance), variance), mean

    _, means = jax.lax.scan(step, (inputs[3], 0.1), returned)
    location, level = slope * sigmoid(sharpness * means), one_hot(investment, 11)
    above, below = level @ jnp.append(cutpoints, 1e3), level @ jnp.append(-1e3, cutpoints)
    widths = jnp.pad(jnp.log(-jnp.expm1(-jnp.diff(cutpoints))), 1)
    return (log_sigmoid(above - location) + log_sigmoid(location - below) + level @ widths).sum()


def credit_assignment(inputs, trials):
    c_std, c_ni, c_ri, c_nn, c_rn, c_mb, pr_std, pr_unc = inputs[:8]
    f_mf, f_mb, f_p = ndtr(inputs[8:])
    hot = {name: one_hot(codes, 4) for name, codes in trials.items()}
    standard = (trials["rejected"] < 0)[:, None]
    first, second = (2.0 * trials[name][:, None] - 1 for name in ("reward_1", "reward_2"))
    earned = jnp.where(standard, c_std * (first + second), c_nn * first + c_ni * second)
    credit = hot["vehicle"] * earned + hot["rejected"] * (c_rn * first + c_ri * second)
    rewards = hot["dest_1"] * first + hot["dest_2"] * second
    pulls = hot["vehicle"] * jnp.where(standard, pr_std, pr_unc)

    def step(carry, trial):
        (free, based, habit), (credit, rewards, pull) = carry, trial
        net = free + based + jnp.roll(based, -1) + habit
        based = jnp.where(rewards != 0, (1 - f_mb) * based + c_mb * rewards, based)
        return ((1 - f_mf) * free + credit, based, (1 - f_p) * habit + pull), net

    _, net = jax.lax.scan(step, (jnp.zeros(4),) * 3, (credit, rewards, pulls))
    offer = hot["right_1"] + hot["right_2"] - hot["left_1"] - hot["left_2"]
    odds = (jnp.where(standard, 1.0, 0.5) * offer * net).sum(axis=1)
    return log_sigmoid((2 * trials["choice"] - 1) * odds).sum()
