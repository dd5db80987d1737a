"""Marginal means, as R's emmeans defines them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise.design import expressions
from trialwise.design.factors import Column
from trialwise.design.spans import Floats
from trialwise.model import InputError, unknown

if TYPE_CHECKING:
    from trialwise.design.design import Design

MAX_CELLS = 1_000_000


def grid(
    design: Design, parameter: str, by: Sequence[str], at: Mapping[str, Any]
) -> tuple[pd.DataFrame, Floats, Floats]:
    axes, headers = {}, {}
    for key in (*by, *at):
        if not design.support:
            raise InputError(f"No formula uses '{key}', or any column. Leave out `by` and `at`.")
        if (name := design.spellings.get(key, key)) not in design.support:
            raise unknown("column in any formula named", key, design.spellings)
        axes[name] = _chosen(name, at[key], design) if key in at else design.support[name]
        headers[name] = key
    own = {k: each for k, each in enumerate(design.coefficients) if each.parameter == parameter}
    if parameter not in design.formulas:
        axes["cutpoint"] = [each.term for each in own.values()]
    cells = _cross(axes)
    weights, offsets = np.zeros((len(cells), len(design.coefficients))), np.zeros(len(cells))
    for index, each in own.items():
        if each.column is None:
            weights[:, index] = cells["cutpoint"] == each.term
        else:
            weights[:, index] = _average(each.column, axes, design)
    for label in design.offsets.get(parameter, ()):
        offsets += _average(Column(design.factors[label].coded), axes, design)
    return cells.rename(columns=headers), weights, offsets


def _chosen(name: str, given: Any, design: Design) -> list[Any]:
    values, known = list(given) if np.ndim(given) else [given], design.support[name]
    if not values:
        raise InputError(f"`at` needs at least one value of '{name}'.")
    if isinstance(known[0], str):
        levels = [expressions.level_name(each) for each in values]
        for level in levels:
            if level not in known:
                raise unknown(f"level of '{name}' named", level, known)
        return levels
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").astype(float)
    if not np.isfinite(numbers).all():
        raise InputError(f"`at` needs numbers for '{name}', not {given!r}.")
    return list(numbers)


def _cross(axes: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """Every combination, with the last column changing fastest."""
    if math.prod(map(len, axes.values())) > MAX_CELLS:
        raise InputError(f"The grid has over {MAX_CELLS} cells. Choose fewer values with `at`.")
    return pd.DataFrame(list(product(*axes.values())), columns=list(axes))


def _average(column: Column, axes: Mapping[str, Sequence[Any]], design: Design) -> Floats:
    """A column's mean in each cell. It is evaluated only over the data columns that it uses."""
    factors = [design.factors[label] for label in column.term]
    used = [name for factor in factors for name in expressions.columns_in(factor.tree)]
    shown = {name: values for name, values in axes.items() if name in used}
    table = _cross(shown | {name: design.support[name] for name in used if name not in axes})
    data = {name: table[name].to_numpy() for name in used}
    values = {}
    for factor in factors:
        own = values[factor.label] = factor.evaluate(data, len(table))
        if (own < 0).any() if factor.levels else not np.isfinite(own).all():
            allowed = f" Its levels are {', '.join(factor.levels)}." if factor.levels else ""
            raise InputError(
                f"'{factor.label}' has no value in some cells of the grid. Choose other values "
                f"with `at`.{allowed}"
            )
    shape = [len(each) if name in shown else 1 for name, each in axes.items()]
    means = column.evaluate(values, len(table)).reshape(*shape, -1).mean(axis=-1)
    return np.broadcast_to(means, [len(each) for each in axes.values()]).ravel()
