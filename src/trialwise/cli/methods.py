"""A method of fitting as chosen by options, and what it would fit."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from trialwise.inference.fitting import METHODS
from trialwise.inference.individual import formulas, penalty
from trialwise.inference.individual.methods import MAP, ML
from trialwise.inference.individual.space import make_space
from trialwise.inference.job import Method
from trialwise.inference.specification import Specification
from trialwise.model import InputError, unknown


def choose_method(name: str, **settings: Any) -> Method:
    """Settings that are None keep their defaults; any other must belong to the method."""
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    kinds: dict[str, Any] = {key: kind for key, (kind, _) in METHODS.items()}
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given:
        takers = [x for x, kind in kinds.items() if key in (each.name for each in fields(kind))]
        if name not in takers:
            raise InputError(
                f"--{key.replace('_', '-')} does not apply to --method {name}, only to "
                f"{' and '.join(takers)}. Remove it, or change the method."
            )
    return kinds[name](**given)


def plan(specification: Specification, method: Method, priors: Mapping[str, str]) -> str:
    """The specification and priors as this method reads them, or its reason to refuse them."""
    if not isinstance(method, ML | MAP):
        return repr(specification.with_priors(priors))
    if isinstance(method, ML) and priors:
        raise InputError("--prior does not apply to --method ml. Remove it, or use --method map.")
    specification = formulas.honour(specification)
    design = specification.design
    given = penalty.read_priors(design.layout, priors)
    bounds = penalty.within_support(design.layout, given, method.bounds)
    space = make_space(design.layout, bounds, design.predictors, formulas.shared_parameters(design))
    if isinstance(method, ML):
        return repr(specification)
    table = penalty.make_penalty(space, given).table()
    return f"{specification!r}\n\nPriors on each sequence\n{table.to_string(index=False)}"
