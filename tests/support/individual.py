"""Small models whose maxima and standard errors are known in closed form."""

import numpy as np
import pandas as pd

import trialwise as tw


class Rating(tw.Task):
    cue = tw.Stimulus()
    rating = tw.Response()

    def schedule(self, random, sequence):
        return {"cue": random.normal(size=12)}


class Line(tw.Model):
    """Linear regression with noise of SD 1."""

    level = tw.Real()
    slope = tw.Real()

    def respond(self, state, trial):
        return tw.Gaussian(self.level + self.slope * trial.cue, 1.0)


class Toss(tw.Task):
    choice = tw.Response([0, 1])

    def schedule(self, random, sequence):
        return {"tick": np.zeros(20)}


class Coin(tw.Model):
    chance = tw.Unit()

    def respond(self, state, trial):
        return tw.Categorical([1 - self.chance, self.chance])


def ratings(people=6, sessions=1, length=30, seed=0):
    """Simulated, as a table."""
    random = np.random.default_rng(seed)
    keys = [range(people), range(1, sessions + 1), range(length)]
    table = pd.MultiIndex.from_product(keys, names=["participant", "session", "trial"])
    table = table.to_frame(index=False)
    table["cue"] = random.normal(0.5, 1, len(table))
    level = random.normal(size=people)[table["participant"]]
    return table.assign(rating=level + 0.4 * table["cue"] + random.normal(size=len(table)))


def tosses(heads, length=20):
    choices = np.arange(length) < np.array(heads)[:, None]
    people, trial = np.indices(choices.shape).reshape(2, -1)
    return tw.read(
        Toss, pd.DataFrame({"participant": people, "trial": trial, "choice": choices.ravel() * 1})
    )


def least_squares(table):
    """For each sequence: the coefficients of `Line`, their covariance, and the log-likelihood."""
    found = []
    for _, rows in table.groupby(["participant", "session"]):
        matrix = np.column_stack([np.ones(len(rows)), rows["cue"]])
        best, (squares,), *_ = np.linalg.lstsq(matrix, rows["rating"])
        value = -(squares + len(rows) * np.log(2 * np.pi)) / 2
        found.append((best, np.linalg.inv(matrix.T @ matrix), value))
    return [np.array(each) for each in zip(*found, strict=True)]


def fit(model, trials, formulas=(), method="ml", **options):
    return tw.fit(model, trials, formulas, method=method, progress=False, **options)
