from pathlib import Path

import pytest
from support.commands import run

import trialwise as tw
from trialwise.cli import results

FIT = ("fit", "bandit", "trials.csv", "--model", "delta-rule", "--out", "out")


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def _plain_report(monkeypatch, quick):
    monkeypatch.setattr(results, "write_report", lambda _, path, **__: path.write_text("page"))


def refused(message, *options):
    before = contents()
    output = run(*FIT, *options, status=2)
    assert message in output
    assert "Model DeltaRule" not in output  # Printed when the fit starts.
    assert contents() == before


def test_a_result_is_replaced_only_on_request_and_as_a_whole():
    run(*FIT, "--contrast", "learning_rate: Intercept")
    Path("out/notes.txt").write_text("mine")
    Path("out/trajectories.csv").write_text("also mine")
    refused("--overwrite")
    run(*FIT, "--overwrite")
    after = contents()
    assert "contrasts.csv" not in after
    assert (after["notes.txt"], after["trajectories.csv"]) == (b"mine", b"also mine")


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_a_file_of_the_users_is_never_replaced(options):
    Path("out").mkdir()
    Path("out/participants.csv").write_text("participant,age\n")
    refused("participants.csv is in the way", *options)


def test_an_edited_result_is_kept():
    run(*FIT)
    Path("out/effects.csv").write_text("with my remarks")
    refused("effects.csv has been changed", "--overwrite")


def test_an_input_is_never_replaced_or_removed():
    run(*FIT, "--contrast", "learning_rate: Intercept")
    refused("is an input", "--overwrite", "--covariates", "out/../out/participants.csv")
    Path("out/contrasts.csv").write_text("participant\n" + "\n".join("12345678"))
    run(*FIT, "--overwrite", "--covariates", "out/contrasts.csv")
    assert "contrasts.csv" in contents()


def test_a_failed_fit_leaves_the_previous_result(monkeypatch):
    def fail(*_, **__):
        raise tw.InputError("no finite likelihood")

    run(*FIT)
    before = contents()
    monkeypatch.setattr(tw, "fit", fail)
    run(*FIT, "--overwrite", status=2)
    assert contents() == before


def test_a_failed_report_leaves_the_fit(monkeypatch):
    monkeypatch.setattr(results, "write_report", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(*FIT)
    assert tw.load("out").converged
    assert "report.html" not in contents()


def test_a_folder_taken_during_the_fit_loses_neither_result(monkeypatch, finished):
    def meanwhile(*_, **__):
        Path("out").mkdir()
        Path("out/effects.csv").write_text("another's")
        return finished

    monkeypatch.setattr(tw, "fit", meanwhile)
    report = Path(run(*FIT).splitlines()[-1].partition(": ")[2])
    assert contents() == {"effects.csv": b"another's"}
    assert tw.load(report.parent).converged


def test_the_demo_keeps_a_result_that_is_not_its_own():
    run(*FIT)
    assert "--overwrite" in run("demo", "--out", "out", status=2)
