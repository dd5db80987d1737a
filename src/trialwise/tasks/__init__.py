"""Built-in tasks. Each folder uses only the public API, as a task of your own would."""

import trialwise as tw
from trialwise.tasks.bandit import Bandit
from trialwise.tasks.castle import Castle
from trialwise.tasks.reciprocity import NegativeReciprocity, PositiveReciprocity
from trialwise.tasks.trust import Trust
from trialwise.tasks.two_step import TwoStep

#: By their names on the command line.
TASKS: dict[str, type[tw.Task]] = {
    task.name: task
    for task in (TwoStep, Trust, Castle, Bandit, PositiveReciprocity, NegativeReciprocity)
}

__all__ = ["TASKS"]
