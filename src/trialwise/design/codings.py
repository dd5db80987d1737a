"""How the levels of a factor become numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trialwise.design.expressions import Tree, level_name
from trialwise.design.factors import Factor, Part
from trialwise.model import InputError, unknown

Coding = str | Mapping[Any, float]
SCHEMES = ("treatment", "sum", "centred", "helmert")


def code(
    label: str, tree: Tree, levels: Sequence[str], reference: Any, coding: Coding
) -> tuple[Factor, str | None, str | dict[str, float]]:
    """A factor with levels, and its reference level and coding as applied."""
    if len(levels) < 2:
        raise InputError(
            f"'{label}' has the one level '{levels[0]}' on the answered trials, so it has no "
            "effect to estimate. Remove it from the formula."
        )
    if isinstance(coding, Mapping):
        if reference is not None:
            raise InputError(f"'{label}' is coded by numbers, so it has no reference. Remove that.")
        numbers = _numbers(label, levels, coding)
        part = Part(label, label, tuple(numbers.values()))
        return Factor(label, tree, (part,), tuple(levels)), None, numbers
    coding = "centred" if coding == "centered" else coding
    if coding not in SCHEMES:
        raise unknown("coding", str(coding), [*SCHEMES, "{level: number}"])
    # As in R, sum coding leaves out the last level and the others start from the first.
    base = levels[-1 if coding == "sum" else 0] if reference is None else level_name(reference)
    if base not in levels:
        raise unknown(f"level of '{label}' named", base, levels)
    others = [level for level in levels if level != base]
    ordered = (*others, base) if coding == "sum" else (base, *others)
    if coding == "centred":
        if len(levels) != 2:
            raise InputError(
                f"The coding 'centred' needs two levels, and '{label}' has {len(levels)}. "
                "Use 'sum' or 'helmert'."
            )
        return Factor(label, tree, (Part(label, label, (-0.5, 0.5)),), ordered), base, coding
    factor = Factor(label, tree, (), ordered, numeric=False)
    if coding == "treatment":
        return replace(factor, coded=factor.indicators[1:]), base, coding
    count = len(others)
    if coding == "sum":
        mark, rows = "S", np.column_stack([np.eye(count), -np.ones(count)])
    else:
        steps = np.arange(1, count + 1)[:, None] * np.eye(count, count + 1, 1)
        mark, rows = "H", steps - np.tri(count, count + 1)
    parts = tuple(
        Part(label, f"{label}[{mark}.{level}]", tuple(row))
        for level, row in zip(others, rows.tolist(), strict=True)
    )
    return replace(factor, coded=parts), base, coding


def _numbers(label: str, levels: Sequence[str], coding: Mapping[Any, float]) -> dict[str, float]:
    given = {level_name(level): number for level, number in coding.items()}
    for level, number in given.items():
        if level not in levels:
            raise unknown(f"level of '{label}' named", level, levels)
        if not isinstance(number, int | float | np.number) or not math.isfinite(number):
            raise InputError(f"The coding of '{label}' needs a number for '{level}': {number!r}.")
    if missing := [level for level in levels if level not in given]:
        raise InputError(f"The coding of '{label}' needs a number for {', '.join(missing)}.")
    return {level: float(given[level]) for level in levels}
