"""Progress of long work, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

#: Told what is being done, how much is finished, and how much there is.
Report = Callable[[str, float, float], None]

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def show_progress(enabled: bool) -> Iterator[Report]:
    """A bar in a terminal or notebook; in a log file, a line now and then."""
    console = Console(stderr=True, markup=False, highlight=False)
    if not enabled:
        yield lambda *_: None
    elif console.is_terminal or console.is_jupyter:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("Compiling", total=None)
            yield lambda what, done, total: bar.update(
                task, description=what, completed=done, total=total
            )
    else:
        last = time.monotonic()

        def report(what: str, done: float, total: float) -> None:
            nonlocal last
            if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
                last = time.monotonic()
                console.print(f"{what}: {done / max(total, 1):.0%}")

        yield report
