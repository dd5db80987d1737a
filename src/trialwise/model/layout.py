"""How a sequence's vector of inputs becomes the parameter values on each of its trials."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from trialwise.model.model import Model


@dataclass(frozen=True)
class Input:
    """One number that a sequence's likelihood depends on.

    It is a parameter's level in that sequence, or its slope on a predictor that varies from
    trial to trial, or one cutpoint.
    """

    parameter: str
    predictor: str | None = None
    #: Which cutpoint, from 1.
    element: int | None = None

    @property
    def label(self) -> str:
        if self.element is not None:
            return f"{self.parameter}[{self.element}]"
        return self.parameter if self.predictor is None else f"{self.parameter}.{self.predictor}"


@dataclass(frozen=True)
class Layout:
    """A model and the order of its inputs.

    On each trial a parameter is link⁻¹(level + Σ slope × predictor). The inputs of a parameter
    named in `natural` skip the link, so that they can reach the ends of its range.
    """

    model: type[Model]
    inputs: tuple[Input, ...]
    natural: frozenset[str] = frozenset()

    @classmethod
    def plain(cls, model: type[Model]) -> Layout:
        """One natural value for each parameter, constant over the sequence."""
        inputs = [
            Input(name, element=index + 1 if parameter.link == "ordered" else None)
            for name, parameter in model.parameters().items()
            for index in range(parameter.size)
        ]
        return cls(model, tuple(inputs), frozenset(model.parameters()))

    @property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(each.predictor for each in self.inputs if each.predictor))

    def agent(self, inputs: Array, predictors: Mapping[str, Array]) -> Model:
        """The model with its parameters set for one trial."""
        values = {}
        for name, parameter in self.model.parameters().items():
            terms = [
                inputs[index] * predictors[each.predictor] if each.predictor else inputs[index]
                for index, each in enumerate(self.inputs)
                if each.parameter == name
            ]
            value = jnp.stack(terms) if parameter.link == "ordered" else sum(terms[1:], terms[0])
            values[name] = value if name in self.natural else parameter.to_natural(value)
        return self.model(**values)
