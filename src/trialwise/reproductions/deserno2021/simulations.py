"""Each fitted model plays the task, and is analysed as the participants were."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import trialwise as tw
from trialwise.tasks import castle

_COUNTS = "successes | trials(total) ~"
#: By analysis: its table, its family, its formula less the drug and the order, and the terms shown.
_ANALYSES = {
    "A": (castle.repetition, "binomial", _COUNTS, "common + unique", ["common"]),
    "B": (castle.generalisation, "bernoulli", "generalised ~", "common + chance", ["common"]),
    "C": (castle.reward_effects, "gaussian", "mfca ~", "nominated", ["Intercept", "nominated"]),
    "D": (
        lambda trials: castle.probes(trials, ("clash",)),
        "binomial",
        _COUNTS,
        "uninformative + informative",
        ["uninformative"],
    ),
}


def effects_by_model(fits: dict[str, tw.Fit], copies: int, seed: int) -> dict[str, Any]:
    """Each model played fresh sessions with each session's estimates. The sessions of a participant
    were pooled, and the main effects of analyses A to D estimated again.
    """
    rows = []
    for name, fit in fits.items():
        tables = _measured(fit, copies, seed)
        for letter, (_, family, response, terms, shown) in _ANALYSES.items():
            formula = f"{response} {terms} + ({terms} | participant)"
            table = _pooled(tables[letter], terms.split(" + "))
            effects = tw.regress(formula, table, family=family, method="ml").effects()
            effects = effects[effects["term"].isin(shown)]
            rows.append(effects.assign(effect=f"{letter}: " + effects["term"], model=name))
    table = pd.concat(rows)[["effect", "model", "estimate", "lower", "upper"]]
    table = table.sort_values("effect", kind="stable").assign(simulated=True)
    return {
        "expected": (
            "A purely model-based agent should lose A, C and D; a purely model-free one B; and one "
            "without guidance C: nominated and D. Small effects can remain, since the rewards' "
            "chances drift slowly and so tie one trial to those before it."
        ),
        "Effects by the model that played": _figure(table),
        "Effects": table,
    }


def _measured(fit: tw.Fit, copies: int, seed: int) -> dict[str, pd.DataFrame]:
    """Each analysis's table. The cohort plays once at a time, since its trials take much memory."""
    model = fit.specification.model
    cohort = fit.participants()[["participant", "session", *model.parameters()]]
    tables: dict[str, list[pd.DataFrame]] = {letter: [] for letter in _ANALYSES}
    for own in np.random.default_rng(seed).integers(2**62, size=copies):
        played = tw.simulate(castle.Castle, model, cohort, seed=int(own))
        for letter, (measure, *_) in _ANALYSES.items():
            tables[letter].append(measure(played))
    return {letter: pd.concat(each, ignore_index=True) for letter, each in tables.items()}


def _pooled(table: pd.DataFrame, cell: list[str]) -> pd.DataFrame:
    if "total" not in table:
        return table
    return table.groupby(["participant", *cell], as_index=False)[["successes", "total"]].sum()


def _figure(table: pd.DataFrame) -> Figure:
    figure, effects = Figure(figsize=(9, 2.2)), table.groupby("effect")
    panels = figure.subplots(1, effects.ngroups, sharey=True)
    for axes, (effect, rows) in zip(panels, effects, strict=True):
        axes.axvline(0, color="0.6", linewidth=0.8, linestyle="--")
        axes.hlines(rows["model"], rows["lower"], rows["upper"])
        axes.plot(rows["estimate"], rows["model"], "o", markersize=4)
        axes.set(title=effect, ylim=(len(rows) - 0.5, -0.5))
    return figure
