import pytest
from support.commands import small_study

import trialwise as tw
from trialwise.data import write_table
from trialwise.tasks.bandit import DeltaRule


@pytest.fixture(scope="session")
def study():
    return small_study()


@pytest.fixture(scope="session")
def finished(study):
    return tw.fit(DeltaRule, study, "~ drug + (1 | participant)", method="ml", progress=False)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, study):
    """An empty working folder but for `trials.csv`."""
    monkeypatch.chdir(tmp_path)
    write_table(study, "trials.csv")
    return tmp_path


@pytest.fixture
def quick(monkeypatch, finished):
    """Fitting gives a fit made earlier, for tests of what happens around it."""
    monkeypatch.setattr(tw, "fit", lambda *_, **__: finished)


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(tw, "fit", lambda *_, **__: pytest.fail("the fit was started"))
