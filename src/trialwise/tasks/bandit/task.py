"""A two-armed bandit."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

import trialwise as tw
from trialwise.tasks.bandit.models import DeltaRule


@dataclass(frozen=True)
class Bandit(tw.Task):
    """A choice between two arms, followed by a reward.

    Attributes:
        trials: The length of a simulated session.
        probability: The chance that the better arm, picked at random, pays 1 and not 0. The other
            arm pays with the complement.
        reversal: The arms swap after every run of this many trials.
    """

    trials: int = 200
    probability: float = 0.8
    reversal: int = 40

    name = "bandit"
    models: ClassVar = {"delta-rule": DeltaRule}

    choice = tw.Response([1, 2], about="the arm")
    reward = tw.Outcome(about="what it paid")
    probability_1 = tw.Hidden(lower=0, upper=1, optional=True, about="the chance that arm 1 pays")
    probability_2 = tw.Hidden(lower=0, upper=1, optional=True, about="the chance that arm 2 pays")

    def __post_init__(self) -> None:
        for name, count in (("trials", self.trials), ("reversal", self.reversal)):
            if not (isinstance(count, Integral) and 1 <= count <= 100_000):
                raise tw.InputError(f"{name}={count!r} must be a whole number, 1 to 100,000.")
        if not (isinstance(self.probability, Real) and 0.5 <= self.probability <= 1):
            raise tw.InputError(f"probability={self.probability!r} must be a number, 0.5 to 1.")

    def schedule(self, random: np.random.Generator, sequence: Mapping[str, Any]) -> dict[str, Any]:
        better = (random.integers(2) + np.arange(self.trials) // self.reversal) % 2
        chances = np.array([self.probability, round(1 - self.probability, 12)])
        return {
            "probability_1": chances[better],
            "probability_2": chances[1 - better],
            "luck": random.random(self.trials),
        }

    def make_reward(self, trial: tw.Trial) -> Array:
        return trial.luck < jnp.where(trial.choice == 0, trial.probability_1, trial.probability_2)
