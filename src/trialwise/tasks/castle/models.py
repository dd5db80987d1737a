"""Model-free and model-based credit assignment (Deserno, Moran et al. 2021, equations 2 to 12).

Vehicle v reaches destinations v and v + 1, modulo 4. Rewards count as +1 and −1.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

import trialwise as tw

_weight = partial(tw.Real, spread=0.5, bounds=(-10.0, 10.0))
_rate = partial(tw.Unit, typical=0.2)
#: Fixes a weight at zero, and with it a forgetting rate that then has nothing to act on.
_OFF: Any = 0.0


class Values(NamedTuple):
    model_free: Array  # F, for each vehicle
    destinations: Array  # B
    perseveration: Array  # H, for each vehicle


def _one_hot(index: Array) -> Array:
    """All zeros for a blank."""
    return (jnp.arange(4) == index).astype(float)


class CreditAssignment(tw.Model):
    """Rewards credit vehicles and destinations; inferring the ghost's choice guides the credit."""

    standard_credit = _weight(symbol="c_std", typical=0.2)
    nominated_informative = _weight(symbol="c_ni", typical=0.15)
    rejected_informative = _weight(symbol="c_ri", typical=0.15)
    nominated_uninformative = _weight(symbol="c_nn", typical=0.1)
    rejected_uninformative = _weight(symbol="c_rn", typical=0.1)
    mb_credit = _weight(symbol="c_MB", typical=0.25)
    standard_perseveration = _weight(symbol="pr_std", typical=0.05)
    uncertain_perseveration = _weight(symbol="pr_unc", typical=0.05)
    mf_forgetting = _rate(symbol="f_MF")
    mb_forgetting = _rate(symbol="f_MB")
    perseveration_forgetting = _rate(symbol="f_P")

    def start(self) -> Values:
        return Values(jnp.zeros(4), jnp.zeros(4), jnp.zeros(4))

    def respond(self, values: Values, trial: tw.Trial) -> tw.Bernoulli:
        model_based = values.destinations + jnp.roll(values.destinations, -1)  # M, equation 6
        net = values.model_free + model_based + values.perseveration  # V, equation 10
        self.record(**values._asdict(), model_based=model_based, net_values=net)
        right = _one_hot(trial.right_1) + _one_hot(trial.right_2)
        left = _one_hot(trial.left_1) + _one_hot(trial.left_2)
        share = jnp.where(trial.left_2 == tw.BLANK, 1.0, 0.5)  # A pair is worth its mean.
        return tw.Bernoulli((share * (right - left)) @ net)

    def learn(self, values: Values, trial: tw.Trial) -> Values:
        standard = trial.rejected == tw.BLANK
        travelled, rejected = _one_hot(trial.vehicle), _one_hot(trial.rejected)
        # On an uncertainty trial the second destination is the informative one.
        first, second = 2.0 * trial.reward_1 - 1, 2.0 * trial.reward_2 - 1
        earned = jnp.where(
            standard,
            self.standard_credit * (first + second),
            self.nominated_uninformative * first + self.nominated_informative * second,
        )
        unearned = self.rejected_uninformative * first + self.rejected_informative * second
        credit = travelled * earned + rejected * unearned
        pull = jnp.where(standard, self.standard_perseveration, self.uncertain_perseveration)
        rewards = _one_hot(trial.dest_1) * first + _one_hot(trial.dest_2) * second
        return Values(
            (1 - self.mf_forgetting) * values.model_free + credit,
            self.kept(rewards != 0) * values.destinations + self.mb_credit * rewards,
            (1 - self.perseveration_forgetting) * values.perseveration + travelled * pull,
        )

    def kept(self, visited: Array) -> Array:
        """The share of each destination's value that outlasts a trial."""
        return jnp.where(visited, 1 - self.mb_forgetting, 1.0)


class UnvisitedDecay(CreditAssignment):
    """Credit assignment in which the values of unvisited destinations decay too."""

    def kept(self, visited: Array) -> Array:
        return 1 - self.mb_forgetting


class PureModelBased(CreditAssignment):
    """No model-free credit."""

    standard_credit = mf_forgetting = _OFF
    nominated_informative = rejected_informative = _OFF
    nominated_uninformative = rejected_uninformative = _OFF


class PureModelFree(CreditAssignment):
    """No model-based values, though inference may still guide model-free credit."""

    mb_credit = mb_forgetting = _OFF


class NoInformativeness(CreditAssignment):
    """Informative and uninformative destinations give the same credit."""

    nominated_uninformative = tw.Tied("nominated_informative")
    rejected_uninformative = tw.Tied("rejected_informative")


class NoInformativeGuidance(CreditAssignment):
    """The informative destination credits the nominated and the rejected vehicle alike."""

    rejected_informative = tw.Tied("nominated_informative")


class NoUninformativeGuidance(CreditAssignment):
    """The uninformative destination credits the nominated and the rejected vehicle alike."""

    rejected_uninformative = tw.Tied("nominated_uninformative")


class NoGuidance(NoInformativeGuidance, NoUninformativeGuidance):
    """Both destinations credit the nominated and the rejected vehicle alike."""


#: In the paper's order.
SUBMODELS: dict[str, type[CreditAssignment]] = {
    "pure-model-based": PureModelBased,
    "pure-model-free": PureModelFree,
    "no-informativeness": NoInformativeness,
    "no-guidance": NoGuidance,
    "no-informative-guidance": NoInformativeGuidance,
    "no-uninformative-guidance": NoUninformativeGuidance,
}
