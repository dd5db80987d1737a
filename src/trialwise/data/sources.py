"""Paths and data frames to sheets. A new file format is one more loader in `_load`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from trialwise.data import delimited
from trialwise.data.sheet import MAX_BYTES, MAX_ROWS, Sheet, check_size
from trialwise.model import InputError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_NOT_TEXT = {".xlsx", ".xls", ".ods", ".parquet", ".rds", ".mat", ".json", ".sav", ".gz", ".zip"}


def load(
    source: Source | Sequence[Source],
    expected: Collection[str],
    encoding: str,
    frame_name: str = "data frame",
) -> list[Sheet]:
    """A sheet for each source. `expected` are names by which to recognise a header."""
    many = isinstance(source, Iterable) and not isinstance(source, str | pd.DataFrame | dict)
    sources: list[Any] = list(source) if many else [source]  # type: ignore[arg-type]
    if not sources:
        raise InputError("There is nothing to read. Give at least one file or data frame.")
    for one in sources:
        if not isinstance(one, str | os.PathLike | pd.DataFrame):
            raise InputError(f"Give a path or a pandas data frame, not a {type(one).__name__}.")
    sheets, rows = [], 0
    try:
        paths = [Path(one).expanduser() for one in sources if not isinstance(one, pd.DataFrame)]
        whole = str(paths[0]) if len(sources) == len(paths) == 1 else "The tables together"
        check_size(whole, sum(path.stat().st_size for path in paths), MAX_BYTES, "bytes")
        for index, one in enumerate(sources, 1):
            if isinstance(one, pd.DataFrame):
                name = f"{frame_name} {index}" if len(sources) > 1 else frame_name
                sheets.append(Sheet.from_frame(one, name))
            else:
                sheets.append(_load(Path(one).expanduser(), expected, encoding))
            rows += len(sheets[-1].rows)
            check_size(whole, rows, MAX_ROWS, "rows")
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. Give the path of a data file."
        ) from None
    return sheets


def _load(path: Path, expected: Collection[str], encoding: str) -> Sheet:
    if path.suffix.lower() in _NOT_TEXT:
        raise InputError(
            f"{path}: {path.suffix} files cannot be read. Save the table as 'CSV UTF-8', "
            "or load it with pandas and pass the data frame."
        )
    return delimited.load(path, expected, encoding)
