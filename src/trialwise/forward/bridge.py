"""Between tables of trials and the engine's arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trialwise.data import Trials, read
from trialwise.engine import Sequences
from trialwise.model import BLANK, Task


def to_sequences(
    trials: Trials, columns: Iterable[str], predictors: Mapping[str, NDArray[Any]] | None = None
) -> Sequences:
    """The columns that a model reads (`Rules.read`), checked and coded."""
    names = list(columns)
    trials.require(names)
    codes = {name: trials.codes(name) for name in names}
    return Sequences(codes, trials.lengths, trials.missed, predictors or {})


def to_trials(task: Task, rows: pd.DataFrame, played: Sequences) -> Trials:
    """Simulated trials, from each row's keys and covariates and from what was played on it."""
    table = rows.reset_index(drop=True)
    for name, codes in played.columns.items():
        if levels := task.columns[name].levels:
            indices = codes.astype(int)
            table[name] = pd.Series(np.array(levels, object)[indices]).mask(indices == BLANK)
        else:
            table[name] = codes
    first = [*task.keys, "trial", *played.columns]
    table = table[[*first, *table.columns.difference(first, sort=False)]]
    return read(task, table.assign(simulated=True))
