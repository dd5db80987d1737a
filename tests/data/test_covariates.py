import pandas as pd
import pytest
from support.reading import CLEAN, Bandit, refused, save

from trialwise.data import read


def joined(folder, text, trials=CLEAN, **options):
    people = save(folder, text, "people.csv")
    return read(Bandit, save(folder, trials), covariates=people, **options)


def test_rows_join_by_key_and_extra_people_change_nothing(tmp_path):
    trials = joined(tmp_path, "People\nAge;Participant\nunknown;8\n30,5;7\n21;007\n")
    assert trials.table["Age"].tolist() == [21, 21, 21, 30.5, 30.5]
    assert trials.locate(0, "Age").endswith("people.csv, row 5, column 'Age'")


def test_sessions_join_too_and_a_frames_numbers_match_text(tmp_path):
    frame = pd.DataFrame({"participant": [7.0, 7, "007"], "session": [2, 1, 1.0], "x": [3, 2, 1]})
    trials = read(Bandit, save(tmp_path, CLEAN), covariates=frame)
    assert trials.predictor("x").tolist() == [1, 1, 1, 2, 3]


@pytest.mark.parametrize("header", ["id", "participant"])
def test_the_mapping_applies_to_covariates(tmp_path, header):
    text, mapping = CLEAN.replace("participant", "id"), {"participant": "id"}
    trials = joined(tmp_path, f"{header},age\n7,30\n007,21\n", text, columns=mapping)
    assert trials.predictor("age").tolist() == [21, 21, 21, 30, 30]


def test_a_name_that_means_something_else_in_the_trials_is_no_key(tmp_path):
    text = "participant,id,choice,reward\n1,2,1,0\n2,1,1,0\n"
    people, mapping = "participant,age\n1,30\n2,21\n", {"participant": "id"}
    refused(lambda: joined(tmp_path, people, text, columns=mapping), "no column 'id'")


def test_a_shared_column_may_agree_or_fill_gaps(tmp_path):
    text = CLEAN.replace("0.5,None", "0.5,")
    trials = joined(tmp_path, "participant,Drug\n007,None\n7,\n", text)
    assert trials.predictor("drug").tolist() == ["None"] * 3 + ["Lévodopa"] * 2


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        ("participant,age\n7,1\n007,2\n7,3\n", ["people.csv, row 4", "duplicate of row 2"]),
        ("participant,age\n7,1\n", ["no row for participant '007'", "It has '7'"]),
        ("participant,session\n7,1\n007,1\n", ["participant '7', session '2'", "row 6"]),
        ("name,age\n7,1\n", ["people.csv has no column 'participant'"]),
        ("participant,drug\n007,None\n7,Ami\n", ["row 5", "with 'Ami' in", "people.csv, row 3"]),
        ("participant,reward\n007,1\n7,1\n", ["column 'reward'", "conflicts"]),
    ],
)
def test_a_join_that_could_be_wrong_is_refused(tmp_path, text, fragments):
    refused(lambda: joined(tmp_path, text), *fragments)


def test_sessions_in_the_covariates_alone_are_refused(tmp_path):
    people, text = "participant,session,drug\na,1,x\na,2,y\n", "participant,choice,reward\na,1,0\n"
    refused(lambda: joined(tmp_path, people, text), "trials have no session column")


def test_a_gap_is_blamed_on_the_covariate_file_once_used(tmp_path):
    trials = joined(tmp_path, "participant,age\n007,21\n7,\n")
    refused(lambda: trials.predictor("AGE"), "people.csv, row 3, column 'age': an empty cell")
