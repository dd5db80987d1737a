"""CSV, TSV and other delimited text, as people save it."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from trialwise.data.cells import as_number, each, header_form, tidy
from trialwise.data.provenance import and_more
from trialwise.data.sheet import MAX_BYTES, MAX_ROWS, Sheet, check_size
from trialwise.data.writing import unescape
from trialwise.model import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100
_ENCODINGS = (
    "Save it as 'CSV UTF-8', or name its encoding with encoding=\"NAME\" or --encoding NAME: "
    "utf-16 for Excel's 'Unicode Text' and E-Prime, cp1252 for Western Windows programs."
)


def load(path: Path, expected: Collection[str], encoding: str) -> Sheet:
    """Read a text file, whose header is the row with most of the `expected` names."""
    name, text = str(path), _decode(path, encoding)
    check_size(name, text.count("\n") - 1, MAX_ROWS, "rows")
    separators = _SEPARATORS
    # Excel obeys this line and hides it, so it is not counted as a row.
    if declared := re.match(r'"?sep=([^"\n])"?[,;\t ]*\n', text, re.I):
        separators, text = declared[1], text[declared.end() :]
    separator, start = _find_header(text, separators, expected)
    records = _split(name, text, separator)
    if not any(map(_filled, records)):
        raise InputError(f"{name} is empty. Check that it is the right file.")

    headers = [_clean(cell) for cell in records[start]]
    width = max((index + 1 for index, header in enumerate(headers) if header), default=0)
    notes = _titles(name, records[:start], width)
    body = {row: cells for row, cells in enumerate(records[start + 1 :], start + 2) if cells}
    if len(records) < text.count("\n"):
        _check_quotes(name, body, separator, range(width - 1, len(headers) + 1))
    _square(name, body, width, len(headers))
    grid = np.array(list(body.values()), dtype=object).reshape(len(body), len(headers))
    columns = [each(_clean, column) for column in grid.T]
    return Sheet(name, headers, columns, np.array(list(body), dtype=np.int64), notes)


def _decode(path: Path, encoding: str) -> str:
    try:
        with path.open(encoding=encoding) as file:
            text = file.read(MAX_BYTES + 1)  # a pipe has no size to check beforehand
    except LookupError:
        raise InputError(
            f"There is no text encoding '{encoding}' for {path}. {_ENCODINGS}"
        ) from None
    except UnicodeError:
        raise InputError(f"{path} is not text in the encoding {encoding}. {_ENCODINGS}") from None
    check_size(str(path), len(text), MAX_BYTES, "characters")
    if "\0" in text:
        raise InputError(f"{path} holds null bytes, so it is not {encoding} text. {_ENCODINGS}")
    return text.removeprefix("\ufeff")


def _clean(cell: str) -> str:
    return unescape(tidy(cell))


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in map(tidy, cells) if cell]


def _records(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != " ")


def _find_header(text: str, separators: str, expected: Collection[str]) -> tuple[str, int]:
    """The separator and row that give the most expected names or, failing that, the most words."""
    wanted = {header_form(name) for name in expected}
    best, found = (0, 0), (separators[0], 0)
    for separator in separators:
        try:
            for row, cells in enumerate(
                islice(_records(text[:1_000_000], separator), _HEADER_WITHIN)
            ):
                words = [cell for cell in _filled(cells) if math.isnan(as_number(cell))]
                score = (len(wanted.intersection(map(header_form, words))), len(words))
                if score > best:
                    best, found = score, (separator, row)
        except csv.Error:
            continue  # `_split` reports it, if this is the file's separator
    return found


def _split(name: str, text: str, separator: str) -> list[list[str]]:
    records: list[list[str]] = []
    try:
        records.extend(_records(text, separator))
    except csv.Error:
        raise InputError(
            f"{name}, row {len(records) + 1}: a cell is over {csv.field_size_limit():,} characters "
            'long. Close any open quotation mark ("), or remove the column.'
        ) from None
    return records


def _titles(name: str, above: list[list[str]], width: int) -> list[str]:
    """A note for the lines above the header, unless skipping them would lose trials."""
    titles = {row: _filled(cells) for row, cells in enumerate(above, 1) if _filled(cells)}
    for row, cells in titles.items():
        numbers = sum(not math.isnan(as_number(cell)) for cell in cells)
        if len(cells) >= max(width - 2, 3) and 2 * numbers >= len(cells):
            raise InputError(
                f"{name}, row {row} looks like data, but is above the header in row "
                f"{len(above) + 1}. Put the header first."
            )
    if not titles:
        return []
    return [
        f"{name}: skipped {len(titles)} title line(s) above the header in row {len(above) + 1}."
    ]


def _check_quotes(name: str, body: dict[int, list[str]], separator: str, counts: range) -> None:
    """Refuse a cell whose open quote has swallowed the rows below it."""
    for row, cells in body.items():
        lines = (line for cell in cells for line in cell.split("\n")[1:])
        if any(line.count(separator) in counts for line in lines):
            raise InputError(
                f'{name}, row {row}: a quotation mark (") runs on into the next rows. '
                "Close it or remove it."
            )


def _square(name: str, body: dict[int, list[str]], width: int, full: int) -> None:
    """Give every row `full` cells, where only trailing separators stand in the way."""
    ragged = []
    for row in [row for row, cells in body.items() if len(cells) != full]:
        cells = body[row]
        if (len(cells) < width and _filled(cells)) or (
            len(cells) > full and _filled(cells[width:])
        ):
            ragged.append((row, len(cells)))
        body[row] = (cells + [""] * full)[:full]
    if ragged:
        row, count = ragged[0]
        raise InputError(
            f"{name}, row {row}{and_more(len(ragged))}: there are {count} cell(s) under {width} "
            "header(s). Give each row one cell for each header, put quotes round a cell that holds "
            "the separator (a decimal comma, say), and remove any notes below the table."
        )
