"""Distributions of one response. Each scores an observed value and draws a new one."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from trialwise.model.errors import InputError


class Distribution(ABC):
    """What `Model.respond` returns. A discrete response is the index of its level, from 0."""

    #: How many levels the response has, where the distribution fixes that.
    levels: int | None = None
    discrete = True

    @abstractmethod
    def score(self, response: Array) -> tuple[Array, ArrayLike]:
        """A log weight and a normaliser from 1 to 1e100: log p = log weight − log normaliser.

        They stay apart so that the kernel can multiply normalisers and take one logarithm for a
        whole sequence.
        """

    @abstractmethod
    def draw(self, noise: Array) -> Array:
        """A response, from uniform noise if discrete and standard normal noise if not."""

    def log_probability(self, response: Array) -> Array:
        log_weight, normaliser = self.score(response)
        return log_weight - jnp.log(normaliser)


def _score_logistic(log_odds: Array) -> tuple[Array, Array]:
    """logistic(x) as exp(min(x, 0)) / (1 + exp(−|x|)), which cannot overflow."""
    # One comparison serves both branches; min and abs would give a wrong slope at 0.
    negative = log_odds < 0
    return jnp.where(negative, log_odds, 0.0), 1 + jnp.exp(jnp.where(negative, log_odds, -log_odds))


def _draw_index(weights: Array, uniform: Array) -> Array:
    cumulative = jnp.cumsum(weights)
    return jnp.sum(cumulative[:-1] <= uniform * cumulative[-1])


def _numbers(values: ArrayLike, dimensions: int, what: str) -> Array:
    array = jnp.asarray(values, dtype=float)
    if array.ndim != dimensions:
        expected = "a vector" if dimensions else "a single number"
        raise InputError(f"{what} must be {expected}, but has shape {array.shape}.")
    return array


class Bernoulli(Distribution):
    """The second of two levels, with probability logistic(log_odds)."""

    levels = 2

    def __init__(self, log_odds: ArrayLike) -> None:
        self.log_odds = _numbers(log_odds, 0, "Bernoulli's log-odds")

    def score(self, response: Array) -> tuple[Array, Array]:
        return _score_logistic(jnp.where(response == 1, self.log_odds, -self.log_odds))

    def draw(self, noise: Array) -> Array:
        return (noise < jax.nn.sigmoid(self.log_odds)).astype(int)


class Softmax(Distribution):
    """Option k with probability proportional to exp(values[k]).

    Args:
        among: The level that each value stands for, when only some levels are on offer.
    """

    def __init__(self, values: ArrayLike, among: ArrayLike | None = None) -> None:
        self.values = _numbers(values, 1, "Softmax's values")
        self.among = None if among is None else jnp.asarray(among)
        if self.among is None:
            self.levels = len(self.values)
        elif self.among.shape != self.values.shape:
            raise InputError(
                f"Softmax has {len(self.values)} values, but `among` has shape {self.among.shape}."
            )

    def score(self, response: Array) -> tuple[Array, Array]:
        if self.among is None:
            return self._score_position(response)
        matches = self.among == response
        log_weight, normaliser = self._score_position(jnp.argmax(matches))
        return log_weight + jnp.where(matches.any(), 0.0, -jnp.inf), normaliser

    def _score_position(self, position: Array) -> tuple[Array, Array]:
        if len(self.values) == 2:  # One exponential in place of two.
            return Bernoulli(self.values[1] - self.values[0]).score(position)
        shifted = self._shifted()
        return shifted[position], jnp.exp(shifted).sum()

    def _shifted(self) -> Array:
        return self.values - jax.lax.stop_gradient(self.values).max()

    def draw(self, noise: Array) -> Array:
        position = _draw_index(jnp.exp(self._shifted()), noise)
        return position if self.among is None else self.among[position]


class Categorical(Distribution):
    """Level k with probability proportional to probabilities[k]; for mixtures such as lapses."""

    def __init__(self, probabilities: ArrayLike) -> None:
        self.probabilities = _numbers(probabilities, 1, "Categorical's probabilities")
        self.levels = len(self.probabilities)

    def score(self, response: Array) -> tuple[Array, float]:
        return jnp.log(self.probabilities[response] / self.probabilities.sum()), 1.0

    def draw(self, noise: Array) -> Array:
        return _draw_index(self.probabilities, noise)


class Ordinal(Distribution):
    """Ordered logit: P(response ≤ j) = logistic(cutpoints[j] − location)."""

    def __init__(self, location: ArrayLike, cutpoints: ArrayLike) -> None:
        self.location = _numbers(location, 0, "Ordinal's location")
        self.cutpoints = _numbers(cutpoints, 1, "Ordinal's cutpoints")
        self.levels = len(self.cutpoints) + 1

    def score(self, response: Array) -> tuple[Array, Array]:
        # s(b) − s(a) = s(b) s(−a) (1 − exp(a − b)): no cancellation in either tail.
        end = jnp.array([jnp.inf])
        above = jnp.concatenate([self.cutpoints, end])[response]
        below = jnp.concatenate([-end, self.cutpoints])[response]
        log_width = jnp.pad(jnp.log(-jnp.expm1(-jnp.diff(self.cutpoints))), 1)[response]
        upper, upper_normaliser = _score_logistic(above - self.location)
        lower, lower_normaliser = _score_logistic(self.location - below)
        return upper + lower + log_width, upper_normaliser * lower_normaliser

    def draw(self, noise: Array) -> Array:
        return jnp.sum(jax.nn.sigmoid(self.cutpoints - self.location) <= noise)


class Gaussian(Distribution):
    """A continuous response, such as a rating or a log response time."""

    discrete = False

    def __init__(self, mean: ArrayLike, sd: ArrayLike) -> None:
        self.mean = _numbers(mean, 0, "Gaussian's mean")
        self.sd = _numbers(sd, 0, "Gaussian's sd")

    def score(self, response: Array) -> tuple[Array, float]:
        return jax.scipy.stats.norm.logpdf(response, self.mean, self.sd), 1.0

    def draw(self, noise: Array) -> Array:
        return self.mean + self.sd * noise
