"""What was read, in words."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_MOST_NAMED = 20


def describe(summary: Mapping[str, Any]) -> list[str]:
    """Sentences on what was read, left out and kept, from the summary of trials or of a table."""
    files = summary["files"]
    source = files[0] if len(files) == 1 else _count(len(files), "file")
    lines = [f"Read {_count(summary['rows_read'], 'row')}; those kept are from {source}."]
    if not (summary["filters"] or summary["excluded"]):
        lines = [f"Read {_count(summary['rows_read'], 'row')} from {source}."]
    for step in summary["filters"]:
        empty = f", {step['empty']:,} of them for an empty cell" if step["empty"] else ""
        lines.append(f"Filtered out {_count(step['rows'], 'row')} by '{step['where']}'{empty}.")
    by_reason: dict[str, list[Mapping[str, Any]]] = {}
    for person in summary["excluded"]:
        by_reason.setdefault(person["reason"], []).append(person)
    for reason, people in by_reason.items():
        names = [person["participant"] for person in people[:_MOST_NAMED]]
        lines.append(
            f"Excluded {_count(len(people), 'participant')} with "
            f"{_count(sum(person['rows'] for person in people), 'row')} ({reason}): "
            f"{', '.join(names)}{', …' if len(people) > len(names) else '.'}"
        )
    if "trials" in summary:
        lines.append(
            f"Kept {_count(summary['trials'], 'trial')} of "
            f"{_count(summary['participants'], 'participant')}; {summary['missed']:,} missed."
        )
    return lines


def without_folders(texts: Iterable[str], files: Iterable[Path]) -> list[str]:
    """A report is sent on, and the folders of the machine that made it are nobody's business."""
    own = {file.parent for file in files}
    forms = {form for x in own for form in (x, x.absolute(), x.resolve())}
    folders = {f"{x}{os.sep}" for form in forms for x in (form, *form.parents) if x.name}
    longest_first = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
    return [re.sub(rf"(?<![\w./\\-])(?:{longest_first})", "", text) for text in texts]


def for_sharing(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The summary with its files named without their folders."""
    files, read = ([Path(x) for x in summary[key]] for key in ("files", "files_read"))
    texts = summary["covariates"] or "", *summary["notes"]
    joined, *notes = without_folders(texts, files + read)
    names = {"files": [x.name for x in files], "files_read": [x.name for x in read]}
    return {**summary, **names, "covariates": joined, "notes": notes}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
