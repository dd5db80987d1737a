"""Open a saved fit."""

from os import PathLike
from pathlib import Path

from trialwise.inference import storage
from trialwise.inference.fit import Fit
from trialwise.inference.fitting import METHODS
from trialwise.model import Model


def load(path: str | PathLike[str], *, model: type[Model] | None = None) -> Fit:
    """Open a `fit.nc`, or the output folder that holds one. No code in it is run.

    Args:
        model: The model that was fitted, if it is your own and you want trajectories.
    """
    path = Path(path).expanduser()
    file = Path(path, "fit.nc") if Path(path).is_dir() else Path(path)
    kinds = {name: kind for name, (_, kind) in METHODS.items()}
    return storage.load(file, kinds, _built_in, model)


def _built_in(task: str, name: str) -> type[Model] | None:
    from trialwise.tasks import TASKS  # Tasks are built on the finished public API.

    models = TASKS[task].models.values() if task in TASKS else ()
    return next((model for model in models if model.__name__ == name), None)
