import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from support.commands import run

import trialwise as tw

SOURCE = """\
import jax.numpy as jnp
import trialwise as tw

class DeltaRule(tw.Model):
    learning_rate = tw.Unit(symbol="α")
    inverse_temperature = tw.Positive(symbol="β")

    def start(self):
        return jnp.zeros(2)

    def respond(self, values, trial):
        return tw.Softmax(self.inverse_temperature * values)

    def learn(self, values, trial):
        error = trial.reward - values[trial.choice]
        return values.at[trial.choice].add(self.learning_rate * error)

class Slots(tw.Task):
    choice = tw.Response(["left", "right"])
    reward = tw.Outcome()

    def schedule(self, random, sequence):
        return {"pays": random.normal(size=(150, 2)).cumsum(axis=0) / 10}

    def make_reward(self, trial):
        return trial.pays[trial.choice]
"""
HEADERS = {"participant": "Subject", "trial": "Round", "choice": "Key", "reward": "Points won"}


def log_likelihood(rows, levels, rate, inverse_temperature):
    values, total = np.zeros(2), 0.0
    for choice, reward in zip(map(levels.index, rows["choice"]), rows["reward"], strict=True):
        total += log_softmax(inverse_temperature * values)[choice]
        values[choice] += rate * (reward - values[choice])
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "levels"), [("bandit", [1, 2]), ("mine.py:Slots", ["left", "right"])]
)
def test_an_own_model_simulates_and_fits_on_the_kernel(task, levels):
    Path("mine.py").write_text(SOURCE, encoding="utf-8")
    model = ("--model", "mine.py:DeltaRule", "--backend", "lanes")
    truth = ("--set", "learning_rate=0.3", "--set", "inverse_temperature=4")
    run("simulate", task, *model, *truth, "--participants", 12, "--out", "new.csv")
    table = pd.read_csv("new.csv")
    table.rename(columns=HEADERS).to_csv("lab.csv", index=False)
    columns = [f"--column={role}={header}" for role, header in HEADERS.items()]
    run("fit", task, "lab.csv", *model, *columns, "--method", "ml", "--out", "out")

    assert tw.load("out").settings["backend"] == "lanes"
    people = pd.read_csv("out/participants.csv")
    assert people["learning_rate"].median() == pytest.approx(0.3, abs=0.1)
    assert people["inverse_temperature"].median() == pytest.approx(4, abs=1)
    for person in people.itertuples():
        rows = table[table["participant"] == person.participant]
        expected = log_likelihood(rows, levels, person.learning_rate, person.inverse_temperature)
        assert person.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "model", "message"),
    [
        ("", "", "absent.py:DeltaRule", "Cannot read absent.py"),
        ("", "", "mine.py", "mine.py:DeltaRule"),
        ("", "", "mine.py:Deltarule", "Did you mean 'DeltaRule'?"),
        ("", "", "mine.py:Slots", "no subclass of trialwise.Model in mine.py named 'Slots'"),
        ("start(self):", "start(self)", "mine.py:DeltaRule", "mine.py, line 8: SyntaxError"),
        ("jax.numpy", "absent", "mine.py:DeltaRule", "line 1: ModuleNotFoundError"),
        ("Unit(", "Unit(typical=2, ", "mine.py:DeltaRule", "line 5: typical=2 must lie"),
        ("* error", "* eror", "mine.py:DeltaRule", "line 16: NameError"),
        ("trial.reward", "trial.points", "mine.py:DeltaRule", "line 15: There is no column"),
        ("* error", "* max(error, 0)", "mine.py:DeltaRule", "line 16: DeltaRule uses a parameter"),
        ("start(self)", "start()", "mine.py:DeltaRule", "line 8: TypeError"),
        ("jnp.zeros(2)", "'empty'", "mine.py:DeltaRule", "Check what each method returns"),
        ("import trialwise as tw", "raise SystemExit", "mine.py:DeltaRule", "line 2: SystemExit"),
    ],
)
def test_a_fault_in_the_file_is_pointed_at(old, new, model, message, here):
    Path("mine.py").write_text(SOURCE.replace(old, new), encoding="utf-8")
    assert message in run("fit", "bandit", "trials.csv", "--model", model, "--dry-run", status=2)
    assert str(here) not in sys.path


def test_a_fault_in_a_task_is_pointed_at():
    Path("mine.py").write_text(SOURCE.replace("random.normal", "random.norm"), encoding="utf-8")
    options = ("--model", "mine.py:DeltaRule", "--participants", 1, "--out", "new.csv")
    assert "line 23: AttributeError" in run("simulate", "mine.py:Slots", *options, status=2)


def test_a_file_can_import_its_neighbour():
    Path("code").mkdir()
    Path("code/lab_base.py").write_text(SOURCE, encoding="utf-8")
    Path("code/mine.py").write_text("import lab_base\nclass Mine(lab_base.Slots):\n    pass\n")
    assert "left, right" in run("models", "code/mine.py:Mine")
