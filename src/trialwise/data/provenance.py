"""Where each cell came from, and errors that say so."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.model import InputError


def and_more(rows: int) -> str:
    """How many rows share the fault of the one that is named."""
    return "" if rows < 2 else f" (and {rows - 1:,} more row{'s' * (rows > 2)})"


def shown(value: str) -> str:
    """A cell, short enough for a message."""
    return repr(value if len(value) <= 60 else value[:60] + "…") if value else "an empty cell"


@dataclass
class Provenance:
    """What reading found out, in plain JSON types.

    Attributes:
        notes: What was inferred or skipped.
        headers: For each file, its own header for each column that is now called something else.
        covariate_file: The name of the covariate table.
        covariates: The columns that came from it, with their headers there.
        unclear: For each column, the cells that could be read as either of two numbers.
    """

    notes: list[str] = field(default_factory=list)
    headers: dict[str, dict[str, str]] = field(default_factory=dict)
    covariate_file: str = ""
    covariates: dict[str, str] = field(default_factory=dict)
    unclear: dict[str, list[str]] = field(default_factory=dict)

    def locate(self, origins: pd.DataFrame, row: int, column: str) -> str:
        if column in self.covariates:
            file, header = self.covariate_file, self.covariates[column]
            number = origins["covariate_row"].iloc[row]
        else:
            file, number = origins["file"].iloc[row], origins["row"].iloc[row]
            header = self.headers.get(file, {}).get(column, column)
        return f"{file}, row {number}, column '{header}'"

    def fault(
        self, origins: pd.DataFrame, rows: NDArray[np.bool_], column: str, message: str
    ) -> InputError:
        """The error that names the first of `rows` and counts the others."""
        count = (
            origins["covariate_row"][rows].nunique() if column in self.covariates else rows.sum()
        )
        place = self.locate(origins, int(rows.argmax()), column)
        return InputError(f"{place}{and_more(int(count))}: {message}")
