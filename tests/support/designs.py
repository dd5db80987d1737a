"""A small simulated study, and what a design says of each of its rows."""

import numpy as np
import pandas as pd

import trialwise as tw
from trialwise.data import read
from trialwise.design import build_design


class Bandit(tw.Task):
    state = tw.Stimulus([2, 1])
    choice = tw.Response([0, 1])
    planet = tw.Stimulus(optional=True)
    reward = tw.Outcome()


class Single(tw.Model):
    weight = tw.Real()


class Learner(tw.Model):
    rate = tw.Unit(typical=0.3)
    precision = tw.Positive(typical=2.0)
    lapse = tw.Real(shared=True, typical=-1.0, spread=0.5)
    cutpoints = tw.Cutpoints(3)


def study():
    """12 participants × 2 sessions × 3 trials. `r_matrices.R` builds the same table."""
    row = np.arange(72)
    person, post, trial = row // 6, row // 3 % 2, row % 3 + 1
    return pd.DataFrame(
        {
            "participant": person + 1,
            "session": post + 1,
            "trial": trial,
            "state": row % 2 + 1,
            "choice": row // 2 % 2,
            "reward": row % 5,
            "post": post,
            "drug": np.array(["Ami", "Nal", "Pla"])[person % 3],
            "genotype": np.array(["A1+", "A1-"])[person // 3 % 2],
            "age": 20 + person**2 % 17,
            "stakes": np.where(row**2 % 7 < 2, 5, 1),
            "cue": np.array(["a", "b", "c"])[(row + row // 4) % 3],
        }
    )


def make(formulas=(), table=None, model=Single, **options):
    """A design and its trials."""
    trials = read(Bandit, study() if table is None else table)
    return build_design(model, trials, formulas, **options), trials


def by_row(design, trials, array, parameter="weight"):
    """An (S, P, ...) array as level + Σ slope × predictor on each row, by a plain loop."""
    rows = []
    for row, sequence in enumerate(trials.sequence):
        total = 0
        for index, each in enumerate(design.layout.inputs):
            if each.parameter == parameter:
                value = design.predictors[each.predictor][row] if each.predictor else 1
                total = total + array[sequence, index] * value
        rows.append(total)
    return np.array(rows)


def terms(members):
    return [each.term for each in members]
