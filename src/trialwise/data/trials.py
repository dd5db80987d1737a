"""Validated trials, sorted into sequences."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.model import BLANK, Task


class Trials:
    """A task's data, ready to fit. Made by `read` or `simulate`.

    Args:
        table: One row for each trial, missed ones included, sorted by sequence and trial number.
            It holds the task's keys as text, `trial` as integers, the task's columns under their
            own names and with their levels as declared, and any other columns (floats if they
            are numbers, text if not). Empty cells are NA.
        origins: For each row, the `file` and the `row` in it that the trial came from.
        simulated: Whether the responses were simulated.
    """

    def __init__(
        self, task: Task, table: pd.DataFrame, origins: pd.DataFrame, simulated: bool = False
    ) -> None:
        self.task, self.simulated = task, simulated
        self._table = table.reset_index(drop=True)
        self._origins = origins.reset_index(drop=True)

    def __len__(self) -> int:
        return len(self._table)

    @property
    def table(self) -> pd.DataFrame:
        """The trials as a data frame. Changing it does not change them."""
        return self._table.copy(deep=False)

    @property
    def origins(self) -> pd.DataFrame:
        """The `file` and `row` that each trial came from."""
        return self._origins.copy(deep=False)

    @cached_property
    def sequence(self) -> NDArray[np.intp]:
        """For each row, the index of its sequence."""
        return self._table.groupby(list(self.task.keys), sort=False).ngroup().to_numpy()

    @property
    def sequences(self) -> pd.DataFrame:
        """The keys of each sequence."""
        return self._table[list(self.task.keys)].drop_duplicates(ignore_index=True)

    @property
    def lengths(self) -> NDArray[np.intp]:
        """The number of rows in each sequence."""
        return np.bincount(self.sequence)

    @property
    def participants(self) -> list[str]:
        return list(self._table["participant"].unique())

    @property
    def missed(self) -> NDArray[np.bool_]:
        """For each row, whether it lacks a response."""
        return self._table[self.task.responses].isna().any(axis=1).to_numpy()

    def codes(self, name: str) -> NDArray[np.float64]:
        """One of the task's columns as models get it."""
        values, levels = self._table[name], self.task.columns[name].levels
        if levels is None:
            return values.to_numpy(dtype=float, na_value=np.nan)
        indices = pd.Index(levels).get_indexer(values)
        return np.where(indices < 0, BLANK, indices).astype(float)

    def locate(self, row: int, column: str) -> str:
        """Where a cell came from, for an error message."""
        origin = self._origins.iloc[row]
        return f"{origin['file']}, row {origin['row']}, column '{column}'"
