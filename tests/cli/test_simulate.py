from pathlib import Path

import pandas as pd
import pytest
from support.commands import run

import trialwise as tw
from trialwise.tasks import TASKS
from trialwise.tasks.bandit import Bandit, DeltaRule

SIMULATE = ("simulate", "bandit", "--model", "delta-rule", "--out", "new.csv")


@pytest.mark.parametrize("task", [name for name in TASKS if TASKS[name].models])
def test_the_output_is_read_by_fit_as_it_is(task):
    model = ("--model", next(iter(TASKS[task].models)))
    run("simulate", task, *model, "--participants", 2, "--sessions", 2, "--out", "a/new.csv")
    assert f"simulated {task} data: 2 participants" in run(
        "fit", task, "a/new.csv", *model, "--dry-run"
    )


def test_it_simulates_what_the_library_does():
    options = ("--participants", 3, "--sessions", 2, "--seed", 5, "--set", "learning_rate=0.25")
    assert "typical values: inverse_temperature." in run(*SIMULATE, *options)
    expected = tw.simulate(
        Bandit, DeltaRule, 3, seed=5, sessions=2, parameters={"learning_rate": 0.25}
    )
    assert tw.read(Bandit, "new.csv").hash == expected.hash


def test_a_cohort_is_read_as_people_save_it():
    Path("people.csv").write_text(
        "My study\nParticipant;Learning rate;drug\n007;0,5;A\n\n7;0,1;B\n"
    )
    run(*SIMULATE, "--cohort", "people.csv")
    table = pd.read_csv("new.csv", dtype={"participant": str}).groupby("participant").first()
    assert table["true_learning_rate"].to_dict() == {"007": 0.5, "7": 0.1}
    assert table["drug"].to_dict() == {"007": "A", "7": "B"}


@pytest.mark.parametrize(
    ("cohort", "options", "message"),
    [
        ("participant,learning_rate\n1,0.1\n2,high", [], "row 3, column 'learning_rate': 'high'"),
        ("participant,learning_rate\n1,1.5", [], "from 0 to 1"),
        ("participant,learning_rate\n,0.5", [], "row 2, column 'participant'"),
        ("learning rate,learning_rate\n0.1,0.5", [], "more than one column"),
        ("participant,learning_rate\n1,0.5", ["--set", "learning_rate=1"], "and in --set"),
        ("participant,drug\n1,A", ["--participants", 2], "either"),
        ("participant,drug\n1,A", ["--set", "rate=1"], "named 'rate'"),
        ("participant,drug\n1,A", ["--out", "new.xlsx"], ".csv"),
        ("participant,drug\n1,A", ["--out", "people.csv", "--overwrite"], "is an input"),
        ("participant,drug\n1,A", ["--out", "trials.csv"], "--overwrite"),
    ],
)
def test_bad_input_changes_nothing(cohort, options, message, here):
    Path("people.csv").write_text(cohort)
    before = {path: path.read_bytes() for path in here.iterdir()}
    assert message in run(*SIMULATE, "--cohort", "people.csv", *options, status=2)
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_overwrite_replaces_the_file():
    run(*SIMULATE, "--participants", 1, "--out", "trials.csv", "--overwrite")
    assert tw.read(Bandit, "trials.csv").participants == ["1"]
