"""Individual estimates by group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from trialwise.report import canvas

#: Beyond this many in a figure, dots are one embedded image, which keeps the page small.
_MOST_VECTOR_DOTS = 3000


@dataclass(frozen=True)
class Strip:
    """One panel.

    Attributes:
        values: One for each dot.
        flagged: Those to draw as crosses.
        means: `estimate`, `lower` and `upper` for each group, if there are any to show.
        positive: The values may be drawn on a log axis if they span a wide range.
    """

    values: pd.Series
    flagged: pd.Series
    scale: str
    means: pd.DataFrame | None = None
    positive: bool = False


def strips(
    panels: Mapping[str, Strip],
    group: pd.Series,
    labels: Sequence[str],
    colours: Sequence[int],
    stamp: str = "",
) -> str:
    """A panel for each title, with a row for each label. `group` is the row of each dot."""
    places = group + np.random.default_rng(0).uniform(-0.3, 0.1, len(group))
    palette = np.array(canvas.COLOURS)[np.array(colours) % len(canvas.COLOURS)]
    crowd = max(group.value_counts().max(), 30)
    dots: dict[str, Any] = {
        "s": max(16 * (30 / crowd) ** 0.5, 3),
        "alpha": max(0.7 * (30 / crowd) ** 0.25, 0.25),
        "rasterized": len(group) * len(panels) > _MOST_VECTOR_DOTS,
    }

    def paint(figure: Figure) -> None:
        columns = 2 if len(panels) == 4 or max(map(len, labels)) > 32 else 3
        grid = canvas.panels(figure, len(panels), columns, 0.95 + 0.4 * len(labels), sharey=True)
        for axes, (title, strip) in zip(grid, panels.items(), strict=True):
            axes.set_title(canvas.shorten(title, 30))
            for which, marker, stroke in ((~strip.flagged, "o", 0), (strip.flagged, "x", 1)):
                x, y, colour = strip.values[which], places[which], palette[group[which]]
                axes.scatter(x, y, color=colour, marker=marker, linewidths=stroke, **dots)
            if strip.means is not None:
                below = np.arange(len(labels)) + 0.28
                axes.hlines(below, strip.means["lower"], strip.means["upper"], color=canvas.INK)
                axes.scatter(strip.means["estimate"], below, 18, canvas.INK, marker="D")
            canvas.label_rows(axes, list(labels))
            axes.set_yticks(np.arange(len(labels) - 1) + 0.5, minor=True)
            axes.tick_params(axis="y", which="minor", length=0)
            axes.grid(axis="y", which="minor", color=canvas.RULE, linewidth=0.6)
            _scale(axes, strip)

    return canvas.draw(paint, stamp)


def _scale(axes: Axes, strip: Strip) -> None:
    wide = strip.positive and strip.values.max() > 50 * strip.values.min() > 0
    axes.set_xlabel(strip.scale + ", log axis" * bool(wide), labelpad=2)
    if wide:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
