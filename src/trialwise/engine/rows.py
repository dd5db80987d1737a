"""The row of numbers that a loop gets for each observed trial."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from trialwise.engine.loop import Range
from trialwise.engine.packing import Sequences
from trialwise.engine.rules import Rules
from trialwise.model import BLANK, Column

_PADDING, _MISSED, _ANSWERED = 0, 1, 2


def code_range(column: Column) -> Range:
    if not column.levels:
        return None
    return (BLANK if column.blank else 0, len(column.levels) - 1)


def are_codes(values: NDArray[Any], ends: tuple[int, int]) -> bool:
    """Whether all are integers in the range. The kernel takes that on trust."""
    if values.dtype.kind not in "biuf":
        return False
    whole = values.dtype.kind != "f" or np.array_equal(values, np.floor(values))
    return whole and bool(((values >= ends[0]) & (values <= ends[1])).all())


def choose(test: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` over a pytree. Selecting, unlike multiplying by zero, discards NaN."""
    return jax.tree.map(lambda first, second: jnp.where(test, first, second), if_true, if_false)


class Rows:
    """A row holds the trial's status, the columns that the model reads, and the predictors."""

    def __init__(self, rules: Rules) -> None:
        self._rules, self._predictors = rules, rules.layout.predictors
        self.ranges: tuple[Range, ...] = (
            (_PADDING, _ANSWERED),
            *(code_range(rules.task.columns[name]) for name in rules.read),
            *(None for _ in self._predictors),
        )

    def encode(self, sequences: Sequences) -> NDArray[Any]:
        """Row × column; as bytes if that loses nothing, since they then stay in the cache."""
        missed = (
            np.zeros(sequences.lengths.sum(), bool)
            if sequences.missed is None
            else sequences.missed
        )
        columns = [np.where(missed, _MISSED, _ANSWERED)]
        for name in self._rules.read:
            column = self._rules.task.columns[name]
            codes, ends = sequences.columns[name], code_range(column)
            if missed.any() and not column.blank:  # Where a blank has a meaning, `miss` sees it.
                codes = np.where(missed & (codes < 0 if ends else np.isnan(codes)), 0, codes)
            if ends and not are_codes(codes, ends):
                raise ValueError(
                    f"The codes of '{name}' must be integers from {ends[0]} to {ends[1]}."
                )
            columns.append(codes)
        columns += [sequences.predictors[name] for name in self._predictors]
        with np.errstate(invalid="ignore"):
            small = [column.astype(np.int8) for column in columns]
        if all(map(np.array_equal, small, columns)):
            return np.stack(small, axis=1)
        return np.stack(columns, axis=1, dtype=float)

    def values(self, row: Array) -> dict[str, Array]:
        return {name: self._rules.typed(name, row[i]) for i, name in enumerate(self._rules.read, 1)}

    def predictors(self, row: Array) -> dict[str, Array]:
        return {name: row[i] for i, name in enumerate(self._predictors, 1 + len(self._rules.read))}

    @staticmethod
    def answered(row: Array) -> Array:
        return row[0] == _ANSWERED

    @staticmethod
    def missed(row: Array) -> Array:
        return row[0] == _MISSED
