"""Where a search may go: each input's scale and bounds, and where to start."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from trialwise.inference.summaries import Floats
from trialwise.model import InputError, Layout, Parameter, unknown

Bounds = Mapping[str, tuple[float, float]]

#: Where the link is infinite at a bound, it is searched this many spreads from the typical value.
_REACH = 10
_RISK = ("probit", "logit", "log", "identity", "ordered")


@dataclass(frozen=True, eq=False)
class Space:
    """The inputs of a layout, each on the scale on which it is searched.

    Attributes:
        scale: A plausible distance to move.
        shared: Whether the input has one value for all sequences.
    """

    layout: Layout
    lower: Floats
    upper: Floats
    scale: Floats
    shared: NDArray[np.bool_]

    @property
    def labels(self) -> list[str]:
        return [each.label for each in self.layout.inputs]

    @property
    def parameters(self) -> list[Parameter]:
        """The parameter that each input belongs to."""
        declared = self.layout.model.parameters()
        return [declared[each.parameter] for each in self.layout.inputs]

    @property
    def linked(self) -> list[int]:
        """The inputs that are a parameter's level on its link scale."""
        return [
            index
            for index, each in enumerate(self.layout.inputs)
            if not each.predictor and each.parameter not in self.layout.natural
        ]

    def natural(self, points: Floats) -> Floats:
        """Points (inputs on the last axis) with levels on their natural scale; slopes stay."""
        result, parameters = np.array(points), self.parameters
        for index in self.linked:
            result[..., index] = parameters[index].to_natural(points[..., index])
        return result

    def stretch(self, points: Floats) -> Floats:
        """The derivative of `natural`."""
        result, parameters = np.ones(points.shape), self.parameters
        for index in self.linked:
            result[..., index] = link_slope(parameters[index], points[..., index])
        return result

    def holding(self, values: Floats) -> Space:
        """The space with the shared inputs held at these values."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[self.shared] = upper[self.shared] = values
        return replace(self, lower=lower, upper=upper)

    def starts(self, count: int, seed: int) -> Floats:
        """Start × input, spread evenly around the typical values. More starts extend fewer."""
        from scipy.stats import qmc  # Slow to import.

        if not self.layout.inputs:
            return np.zeros((count, 0))
        sobol = qmc.Sobol(len(self.lower), seed=np.random.default_rng(seed))
        # Its first dimensions are the most even, so they go where rival maxima are most likely.
        order = np.argsort([_RISK.index(x.link) for x in self.parameters], kind="stable")
        uniform = sobol.random_base2(math.ceil(math.log2(count)))[:count, np.argsort(order)]
        points = ndtri(uniform.clip(1e-6, 1 - 1e-6))
        # Near zero a weight saturates no probability, and Newton's steps are good from the first.
        shrink = np.where((np.arange(count) < 8) | (np.arange(count) % 2 == 0), 0.1, 1.0)
        for index, each in enumerate(self.layout.inputs):
            parameter, normal = self.parameters[index], points[:, index]
            if each.predictor:
                points[:, index] = normal * self.scale[index] * shrink
                continue
            # Rival maxima often lie at the ends of a bounded range.
            spread = parameter.spread * (2.5 if parameter.link in ("probit", "logit") else 1.0)
            linked = parameter.to_link(parameter.typical) + spread * normal
            if parameter.link == "identity" and abs(parameter.typical) < parameter.spread:
                linked *= shrink
            points[:, index] = linked if index in self.linked else parameter.to_natural(linked)
        # Starts that fall outside go anywhere inside, lest they all meet at one bound.
        outside = (points < self.lower) | (points > self.upper)
        return np.where(outside, self.lower + uniform * (self.upper - self.lower), points)


def link_slope(parameter: Parameter, linked: Any) -> Any:
    """How fast the natural value changes with the linked one."""
    return (parameter.to_natural(linked + 1e-5) - parameter.to_natural(linked - 1e-5)) / 2e-5


def make_space(
    layout: Layout,
    bounds: Bounds,
    predictors: Mapping[str, Floats] | None = None,
    shared: frozenset[str] = frozenset(),
) -> Space:
    """`bounds` replace the parameters' own, by name; a slope's name is `parameter.predictor`."""
    declared = layout.model.parameters()
    names = [each.label if each.predictor else each.parameter for each in layout.inputs]
    for name in bounds.keys() - set(names):
        raise unknown("free parameter to set bounds for named", str(name), dict.fromkeys(names))
    rows = []
    for name, each in zip(names, layout.inputs, strict=True):
        parameter = declared[each.parameter]
        centre, scale = float(parameter.to_link(parameter.typical)), parameter.spread
        if each.predictor:
            assert predictors is not None
            scale /= _unit(predictors[each.predictor])
            rows.append((*bounds.get(name, (-_REACH * scale, _REACH * scale)), scale))
            continue
        low, high = bounds.get(name, parameter.bounds)
        if low < parameter.lower or high > parameter.upper:
            raise InputError(
                f"The bounds of {name}, {low:g} to {high:g}, must lie within its range, "
                f"{parameter.lower:g} to {parameter.upper:g}."
            )
        if name in layout.natural:
            scale *= link_slope(parameter, centre)
        else:
            low, high = parameter.to_link([low, high])
            low = low if math.isfinite(low) else min(centre, high) - _REACH * scale
            high = high if math.isfinite(high) else max(centre, low) + _REACH * scale
        rows.append((low, high, scale))
    lower, upper, scales = np.array(rows, dtype=float).reshape(-1, 3).T
    joint = np.array([each.parameter in shared for each in layout.inputs])
    return Space(layout, lower.copy(), upper.copy(), scales.copy(), joint)


def read_bounds(bounds: Any) -> dict[str, tuple[float, float]]:
    """A checked copy of what a user gave."""
    if not isinstance(bounds, Mapping):
        raise InputError(f"Give bounds by name, as in {{'bias': (-5, 5)}}, not as {bounds!r}.")
    checked = {}
    for name, ends in bounds.items():
        try:
            low, high = map(float, ends)
        except (TypeError, ValueError):
            low = high = math.nan
        if isinstance(ends, str) or not 0 < high - low < math.inf:
            raise InputError(
                f"The bounds of {name} must be two finite numbers, the lower first, not {ends!r}."
            )
        checked[name] = (low, high)
    return checked


def _unit(values: Floats) -> float:
    """As for default priors: the gap between two values, or else the SD."""
    return float(np.ptp(values) if len(np.unique(values)) == 2 else values.std())
