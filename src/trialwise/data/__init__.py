"""Files and data frames to validated trials."""

from trialwise.data.trials import Trials

__all__ = ["Trials"]
