"""How well Markov chains have mixed."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import rankdata

from trialwise.inference.summaries import Floats
from trialwise.report import canvas

_BINS, _MOST_POINTS = 20, 500


def traces_and_ranks(quantities: Mapping[str, Floats], stamp: str = "") -> str:
    """For each title, the trace of its draws (chain × draw) beside their rank plot."""

    def paint(figure: Figure) -> None:
        grid = canvas.panels(figure, 2 * len(quantities), 2, 1.6, width_ratios=(2.2, 1))
        rows = zip(grid[::2], grid[1::2], quantities.items(), strict=True)
        for trace, ranks, (title, draws) in rows:
            shown = np.arange(0, draws.shape[1], -(-draws.shape[1] // _MOST_POINTS))
            counts = rank_counts(draws)
            heights, edges = 0.85 / max(counts.max(), 1), np.linspace(0, 1, counts.shape[1] + 1)
            for chain, (own, bins) in enumerate(zip(draws, counts, strict=True)):
                colour, base = canvas.COLOURS[chain % len(canvas.COLOURS)], chain + 1
                trace.plot(shown + 1, own[shown], color=colour, linewidth=0.5, alpha=0.75)
                ranks.stairs(base + bins * heights, edges, baseline=base, fill=True, color=colour)
                ranks.axhline(base + bins.mean() * heights, color=canvas.INK, linewidth=0.4)
            trace.set_title(title, size=9)
            trace.margins(x=0)
            trace.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            ticks = np.arange(1, len(draws) + 1, -(-len(draws) // 4))
            ranks.set_yticks(ticks + 0.4, list(map(str, ticks)))
            ranks.set(xticks=[], xlim=(0, 1), ylabel="chain")
        grid[-2].set_xlabel("draw")
        grid[-1].set_xlabel("rank among all draws")

    return canvas.draw(paint, stamp)


def rank_counts(draws: Floats) -> Floats:
    """Chain × bin. Each row is flat if the chains agree (Vehtari et al. 2021)."""
    ranks = (rankdata(draws, axis=None).reshape(draws.shape) - 0.5) / draws.size
    bins = min(_BINS, draws.shape[1])
    return np.array([np.histogram(chain, bins, (0, 1))[0] for chain in ranks], dtype=float)
