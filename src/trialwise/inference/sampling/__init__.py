"""NUTS on the hierarchy."""

from trialwise.inference.sampling.nuts import NUTS

__all__ = ["NUTS"]
