"""Checks on the kinds of argument that are easily mixed up."""

from typing import Any

from trialwise.data import Trials
from trialwise.model import InputError, Model, Task


def check_model(model: Any) -> None:
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise InputError(f"The model must be a subclass of trialwise.Model, not {model!r}.")


def check_trials(trials: Any) -> None:
    if not isinstance(trials, Trials):
        raise InputError("The data must be Trials: pass the file or data frame to `read` first.")


def as_task(task: Any) -> Task:
    if isinstance(task, type) and issubclass(task, Task):
        return task()
    if not isinstance(task, Task):
        raise InputError(f"The task must be a trialwise.Task, such as bandit.Bandit, not {task!r}.")
    return task
