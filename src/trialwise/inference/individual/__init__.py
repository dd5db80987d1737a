"""Maximum likelihood and MAP for each sequence on its own, and the group test on them."""

from trialwise.inference.individual.fit import MAPFit, MLFit
from trialwise.inference.individual.methods import MAP, ML

__all__ = ["MAP", "ML", "MAPFit", "MLFit"]
