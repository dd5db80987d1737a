"""Running a model at stated parameter values, from tables to tables."""

from trialwise.forward.arguments import check_model, check_trials
from trialwise.forward.bridge import to_sequences
from trialwise.forward.evaluate import by_element, log_likelihood, trajectories
from trialwise.forward.simulate import generator, schedules_like, simulate, trials_like

__all__ = [
    "by_element",
    "check_model",
    "check_trials",
    "generator",
    "log_likelihood",
    "schedules_like",
    "simulate",
    "to_sequences",
    "trajectories",
    "trials_like",
]
