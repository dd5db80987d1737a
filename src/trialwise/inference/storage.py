"""The file `fit.nc`: ArviZ groups, and a JSON record of everything else. It holds no code."""

from __future__ import annotations

import json
import platform
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from trialwise.data import Trials
from trialwise.design import Design, Priors
from trialwise.inference.specification import Specification
from trialwise.inference.status import Status
from trialwise.model import InputError, Model, Parameter, Tied

if TYPE_CHECKING:
    from trialwise.inference.fit import Fit

#: Raise this with any change to what is stored, migrate in `load`, and add a sample to the tests.
FORMAT_VERSION = 1

#: Given the names of a task and of a model, that built-in model if there is one.
Lookup = Callable[[str, str], type[Model] | None]


def versions() -> dict[str, str]:
    names = ("trialwise", "jax", "blackjax", "numpyro", "llvmlite", "numpy", "scipy")
    return {"python": platform.python_version(), **{name: version(name) for name in names}}


def to_tree(fit: Fit) -> xr.DataTree:
    specification, trials = fit.specification, fit.specification.trials
    record = {
        "model": _describe(specification.model),
        "trials": trials.to_record(),
        "design": specification.design.to_record(),
        "priors": specification.priors.to_record() if specification.priors else None,
        "status": asdict(fit.status),
        "settings": fit.settings,
        "versions": fit.versions,
    }
    packed = np.frombuffer(zlib.compress(json.dumps(record).encode()), np.uint8)
    observed = {name: ("row", trials.codes(name)) for name in trials.task.responses}
    attributes = {
        "inference_library": "trialwise",
        "format_version": FORMAT_VERSION,
        "method": fit.method,
        "status": str(fit.status),
        "specification": repr(specification),
        "seed": fit.settings["seed"],
        "versions": json.dumps(fit.versions),
        "data_hash": trials.hash,
    }
    groups = {
        "/": xr.Dataset(attrs=attributes),
        **{name: group.copy(deep=True) for name, group in fit.groups.items()},
        "observed_data": xr.Dataset(observed),
        "record": xr.Dataset({"zlib_json": ("byte", packed)}),
    }
    return xr.DataTree.from_dict(groups)


@contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[Path]:
    """A path to write, which becomes `path` only once it is whole."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(path)


def save(fit: Fit, path: Path, overwrite: bool) -> Path:
    with replacing(path, overwrite) as draft:
        to_tree(fit).to_netcdf(draft, engine="h5netcdf")
    return path


def load(
    path: Path, kinds: Mapping[str, type[Fit]], lookup: Lookup, model: type[Model] | None
) -> Fit:
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
        stored = tree.attrs["format_version"]
        if stored > FORMAT_VERSION or tree.attrs["method"] not in kinds:
            raise InputError(f"{path} is from a newer trialwise. Upgrade to open it.")
        record = json.loads(zlib.decompress(tree["record"]["zlib_json"].to_numpy().tobytes()))
    except (OSError, KeyError, zlib.error) as error:
        reason = "is not a fit that trialwise saved" if path.exists() else "does not exist"
        raise InputError(f"{path} {reason}. Give the fit.nc of an output folder.") from error
    trials, described = Trials.from_record(record["trials"]), record["model"]
    stand_in = _stand_in(described)
    if model is None:
        built_in = described.get("built_in") and lookup(trials.task.name, described["name"])
        model = built_in if built_in and _shape(built_in) == _shape(stand_in) else stand_in
    elif _shape(model) != _shape(stand_in):
        raise InputError(
            f"{model.__name__} has other parameters, links or constraints than "
            f"{stand_in.__name__}, which {path} was fitted with."
        )
    design = Design.from_record(record["design"], model, trials)
    priors = Priors.from_record(record["priors"]) if record["priors"] else None
    groups = {
        name: node.to_dataset()
        for name, node in tree.children.items()
        if name not in ("record", "observed_data")
    }
    status = record["status"]
    return kinds[tree.attrs["method"]](
        Specification(trials, design, priors),
        groups,
        Status(tuple(status["problems"]), tuple(status["notes"]), status["measures"]),
        record["settings"],
        record["versions"],
    )


def _describe(model: type[Model]) -> dict[str, Any]:
    return {
        "name": model.__name__,
        # Only our own models may be found again by name: a user's can shadow that name.
        "built_in": model.__module__.startswith("trialwise.tasks."),
        "parameters": {name: asdict(each) for name, each in model._declared().items()},
        "constraints": {
            name: {"tied": each.to} if isinstance(each, Tied) else {"fixed": each}
            for name, each in model.constraints().items()
        },
    }


def _stand_in(described: Mapping[str, Any]) -> type[Model]:
    """A model with the stored parameters and no rules: enough for every table but trajectories."""

    def start(self: Model) -> None:
        raise InputError(
            f"A saved fit does not hold the code of {described['name']}, which this needs. "
            "Open it with trialwise.load(path, model=...)."
        )

    def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}

    parameters = {k: Parameter(**with_tuples(x)) for k, x in described["parameters"].items()}
    constraints = {
        name: Tied(each["tied"]) if "tied" in each else each["fixed"]
        for name, each in described["constraints"].items()
    }
    free = type("Free", (Model,), {**parameters, "start": start})
    return type(described["name"], (free,), constraints)


def _shape(model: type[Model]) -> Any:
    free = [(k, v.link, v.lower, v.upper, v.size) for k, v in model.parameters().items()]
    return free, model.constraints()
