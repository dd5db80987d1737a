"""The two-armed bandit and its models."""

from functools import partial

import trialwise as tw
from trialwise.tasks.bandit.models import DeltaRule
from trialwise.tasks.bandit.task import Bandit

read = partial(tw.read, Bandit)

__all__ = ["Bandit", "DeltaRule", "read"]
