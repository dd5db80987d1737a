"""The one way in: from files and data frames to trials."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd

from trialwise.data import headers, keys, sources, values
from trialwise.data.cells import header_form
from trialwise.data.covariates import join
from trialwise.data.sources import Source
from trialwise.data.stack import Stack, stack
from trialwise.data.trials import Trials
from trialwise.data.values import Code
from trialwise.model import InputError, Task


def read(
    task: Task | type[Task],
    source: Source | Sequence[Source],
    *,
    columns: Mapping[str, str] | None = None,
    missed: Code | Sequence[Code] | None = None,
    covariates: Source | None = None,
    encoding: str = "utf-8-sig",
) -> Trials:
    """Read and check a task's trials.

    Args:
        task: The task that the data come from.
        source: A CSV, TSV or text file, a data frame, or several of them; a row for each trial.
        columns: For each role whose column is called something else, its header.
        missed: The code or codes that stand for no response, besides an empty cell, NA and NaN.
        covariates: A table with a row for each participant, session or sequence.
        encoding: The encoding of the text files.

    Raises:
        InputError: The data cannot be used. The message says where and what to do.
    """
    task = task() if isinstance(task, type) and issubclass(task, Task) else task
    if not isinstance(task, Task):
        raise InputError("The first argument of `read` is a Task, and the second is the data.")
    mapping = headers.check_mapping(task, columns or {})
    codes = values.missed_codes(task, missed)
    expected = [*headers.roles(task), *mapping.values()]
    cells = stack(sources.load(source, expected, encoding), task, mapping)
    table = keys.identify(cells, task)
    checked = values.validate(cells, task, codes)
    if covariates is not None:
        names = [*task.keys, *(mapping[key] for key in task.keys if key in mapping)]
        (sheet,) = sources.load([covariates], names, encoding, "covariate data frame")
        join(cells, table, sheet, task, mapping)
    rest = {name: c for name, c in cells.columns.items() if name not in headers.roles(task)}
    cells.provenance.unclear = {
        name: sorted(set(c.text[c.unclear])) for name, c in rest.items() if c.unclear.any()
    }
    table = pd.DataFrame({**table, **checked, **{name: c.typed() for name, c in rest.items()}})
    order = keys.order(table, task)
    return Trials(
        task, table.iloc[order], cells.origins.iloc[order], _simulated(cells), cells.provenance
    )


def _simulated(cells: Stack) -> bool:
    """Whether any row says that it was simulated."""
    for name, column in cells.columns.items():
        if header_form(name) == "simulated" and (rows := column.among(["true", "yes", "1"])).any():
            if not rows.all():
                cells.provenance.notes.append(
                    f"{rows.sum():,} of {len(rows):,} rows are marked as simulated, "
                    "so the whole is called simulated."
                )
            return True
    return False
