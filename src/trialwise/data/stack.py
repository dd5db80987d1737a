"""Sheets stacked into one table of cells, under the names that they will keep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.data import headers
from trialwise.data.cells import Cells, header_form
from trialwise.data.provenance import Provenance, shown
from trialwise.data.sheet import Sheet
from trialwise.model import InputError, Task


@dataclass
class Stack:
    """Every row that was read, in the order of the files."""

    columns: dict[str, Cells]
    origins: pd.DataFrame
    provenance: Provenance
    #: For each row, the index of its sheet.
    sheet: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.origins)

    def place(self, row: int) -> str:
        return f"{self.origins['file'].iloc[row]}, row {self.origins['row'].iloc[row]}"

    def refuse(self, rows: NDArray[np.bool_], column: str, message: str) -> None:
        """If there are any `rows`, raise `message`, led by the first one's value."""
        if rows.any():
            value = shown(self.columns[column].text[rows.argmax()])
            raise self.provenance.fault(self.origins, rows, column, f"{value} {message}")


def stack(sheets: Sequence[Sheet], task: Task, mapping: Mapping[str, str]) -> Stack:
    provenance, roles = Provenance(), headers.roles(task)
    spellings: dict[str, str] = {}
    positions = []
    for sheet in sheets:
        provenance.notes += sheet.notes
        found = headers.assign(sheet, task, mapping)
        rest = headers.others(sheet, found.values(), roles)
        for name, position in rest.items():
            if name != sheet.headers[position]:
                provenance.notes.append(
                    f"{sheet.name}: the column '{sheet.headers[position]}' is kept as '{name}'."
                )
            # One file's Drug is another's drug, unless a single file has both.
            earlier = spellings.setdefault(header_form(name), name)
            found[name if earlier in rest or earlier in found else earlier] = position
        provenance.headers[sheet.name] = {
            name: sheet.headers[i] for name, i in found.items() if name != sheet.headers[i]
        }
        positions.append(found)

    for role in ("session", "trial"):
        has = [role in found for found in positions]
        if any(has) and not all(has):
            raise InputError(
                f"{sheets[has.index(False)].name} has no column '{role}', though "
                f"{sheets[has.index(True)].name} does. Give every file that column."
            )
    columns = {
        name: Cells.join(
            [
                sheet.cells(found[name]) if name in found else Cells.filled("", len(sheet.rows))
                for sheet, found in zip(sheets, positions, strict=True)
            ]
        )
        for name in dict.fromkeys(name for found in positions for name in found)
    }
    index = np.repeat(np.arange(len(sheets)), [len(sheet.rows) for sheet in sheets])
    files = np.array([sheet.name for sheet in sheets], dtype=object)[index]
    origins = pd.DataFrame({"file": files, "row": np.concatenate([s.rows for s in sheets])})
    return Stack(columns, origins, provenance, index)
