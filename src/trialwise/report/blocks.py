"""What a page is made of. Every string is plain text, except a figure's SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]


@dataclass(frozen=True)
class Facts:
    values: Mapping[str, object]


@dataclass(frozen=True)
class Table:
    """Columns `lower` and `upper` are shown as one interval, and `parameter` heads its rows."""

    rows: pd.DataFrame
    title: str
    caption: str = ""
    #: Closed on screen until it is clicked.
    folded: bool = False


@dataclass(frozen=True)
class Figure:
    """`svg` comes from `canvas.draw`, and goes into the page as it is."""

    svg: str
    title: str
    caption: str = ""


Block = Text | Notes | Facts | Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """
    Attributes:
        problems: Why the numbers are not results. Any at all put up the unconverged banner.
        simulated: Puts up the banner for simulated data.
    """

    title: str
    subtitle: str
    sections: Sequence[Section]
    problems: Sequence[str] = ()
    simulated: bool = False


def stamp(converged: bool, simulated: bool) -> str:
    """What each figure and table says, because they get copied out of the page alone."""
    return " · ".join(["NOT CONVERGED"] * (not converged) + ["SIMULATED DATA"] * simulated)
