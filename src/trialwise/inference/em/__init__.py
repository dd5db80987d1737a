"""Laplace-EM with an importance-sampling correction: hierarchical fits in seconds."""

from trialwise.inference.em.method import EM
from trialwise.inference.em.result import EMFit

__all__ = ["EM", "EMFit"]
