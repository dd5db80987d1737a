"""Tables and tasks in plain JSON types, so that a saved fit needs no pickle."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from trialwise.data.cells import as_text, header_form
from trialwise.model import Column, Hidden, Outcome, Response, Stimulus, Task

_KINDS = {kind.__name__: kind for kind in (Stimulus, Response, Outcome, Hidden, Column)}


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if pd.isna(value):
        return None
    # JSON has no infinity; `float` reads the text back.
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def pack(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"name": name, "type": str(values.dtype), "values": list(map(_plain, values.tolist()))}
        for name, values in table.items()
    ]


def unpack(columns: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(
        {c["name"]: pd.Series(c["values"], dtype=object).astype(c["type"]) for c in columns}
    )


def describe(task: Task) -> dict[str, Any]:
    columns = [
        {
            "name": name,
            "kind": next(label for label, kind in _KINDS.items() if isinstance(column, kind)),
            "levels": None if column.levels is None else list(map(_plain, column.levels)),
            "lower": _plain(column.lower),
            "upper": _plain(column.upper),
            "optional": column.optional,
            "blank": column.blank,
            "about": column.about,
        }
        for name, column in task.columns.items()
    ]
    splits = [[name, list(map(_plain, levels))] for name, levels in task.splits.items()]
    return {"name": task.name, "columns": columns, "splits": splits}


def bare_task(description: Mapping[str, Any]) -> Task:
    """A task with the described columns, but no rules, environment or models."""
    columns = {
        column["name"]: _KINDS[column["kind"]](
            column["levels"],
            lower=float(column["lower"]),
            upper=float(column["upper"]),
            optional=column["optional"],
            blank=column["blank"],
            about=column["about"],
        )
        for column in description["columns"]
    }
    members = {
        "name": description["name"],
        "splits": {name: tuple(levels) for name, levels in description["splits"]},
        "columns": property(lambda _: dict(columns)),
    }
    return type("RecordedTask", (Task,), members)()


def content_hash(table: pd.DataFrame) -> str:
    """SHA-256 of the cells, whatever the columns' order, types and spelling."""
    digests = []
    for name, values in table.items():
        if header_form(name) != "simulated":
            codes, distinct = pd.factorize(values)
            text = np.array([*map(as_text, distinct), ""], dtype=object)[codes].tolist()
            digests.append(hashlib.sha256(json.dumps([header_form(name), text]).encode()).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()
