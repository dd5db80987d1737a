"""One model as a special case of another."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trialwise.inference.summaries import Floats
from trialwise.model import InputError, Model, Tied

REMEDY = "Make the nested model from the full one with `fix` or `tie`."


@dataclass(frozen=True, eq=False)
class Nesting:
    """The full model's natural values are `weights @ nested values + constants`."""

    weights: Floats
    constants: Floats

    def embed(self, nested: Floats) -> Floats:
        return nested @ self.weights.T + self.constants

    def project(self, full: Floats) -> Floats:
        """The nearest nested values: parameters that are tied get their mean."""
        return full @ (self.weights / self.weights.sum(axis=0))


def nest(full: type[Model], nested: type[Model]) -> Nesting:
    """How the constraints of `nested` restrict `full`. Whether their rules agree is not checked."""
    free, sources = list(nested.parameters()), [_source(nested, x) for x in full.parameters()]
    refusal = f"{nested.__name__} is not nested in {full.__name__}"
    if len(free) >= len(sources):
        raise InputError(
            f"{refusal}: it has {len(free)} free parameters against {len(sources)}. Give the full "
            f"model first. {REMEDY}"
        )
    for name, source in zip(full.parameters(), sources, strict=True):
        if source is None:
            raise InputError(f"{refusal}: it has no parameter {name}. {REMEDY}")
    for name in free:
        if name not in sources:
            raise InputError(f"{refusal}: {name} is free only in the former. {REMEDY}")
    weights = np.array([[source == name for name in free] for source in sources], dtype=float)
    return Nesting(weights, np.array([0.0 if isinstance(x, str) else x for x in sources]))


def _source(model: type[Model], name: str) -> str | float | tuple[float, ...] | None:
    """The free parameter or the number that gives a parameter its value."""
    while isinstance(constraint := model.constraints().get(name), Tied):
        name = constraint.to
    return name if name in model.parameters() else constraint
