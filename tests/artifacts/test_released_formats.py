"""Files written by earlier releases give the same results through the public API. See released/README.md."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from recbole_carca import Recommender, SearchSession, compare, evaluate_run, resume_run
from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.config.loader import load_config

RELEASED = Path(__file__).parent / "released"
EXPLAINABLE_RUNS = [
    *("1/CARCA", "1/CTA", "1/AttentionRBM", "1/CARCA-ids-only", "1/CARCA-past"),
    *("1/paper-carca-beauty", "1/paper-cta", "1/paper-cta-untied"),
]
FINISHED_RUNS = [*EXPLAINABLE_RUNS, "1/paper-sasrec", "1/SASRec", "1/SASRecF", "1/BPR", "1/Pop"]
UNFINISHED_RUNS = [
    *("1/unfinished-CARCA", "1/unfinished-CARCA-best-saved"),
    *("1/unfinished-CTA", "1/unfinished-AttentionRBM", "1/unfinished-BPR"),
]
SESSIONS = ["1/search-known-user", "1/search-reviews"]
COMPARISONS = ["1/comparison"]
STUDIES = ["1/study"]

SCORE_TOLERANCE = 1e-4
METRIC_TOLERANCE = 2e-3  # another CPU may swap two nearly tied items
RESUMED_SCORE_TOLERANCE = 2e-3  # training and the ensemble fit amplify rounding differences
RESUMED_METRIC_TOLERANCE = 0.012  # one of at least 90 evaluation samples may cross the top-10 cutoff
RATING_TOLERANCE = 2e-3  # predicted_rating is rounded to 3 decimals


def copy_fixture(name, tmp_path):
    return shutil.copytree(RELEASED / name, tmp_path / "fixture")


def read_json(path):
    return json.loads(path.read_bytes())


def get_data_config(name):
    return {"data_path": str((RELEASED / name).parent / "datasets")}


def assert_recommendations_match(run_directory, tolerance):
    recommender = Recommender(run_directory)
    for file_name, request_time in (("expected.tsv", "2030-01-01"), ("expected-default-time.tsv", None)):
        expected = pd.read_csv(run_directory / file_name, sep="\t", dtype={"item_id": str})
        actual = recommender.recommend(list(expected["user_id"].unique()), at=request_time, topk=10_000)
        # Matching scores by rank and by item fixes the ranking, except for the order of ties.
        for key in ("rank", "item_id"):
            actual_scores = expected[["user_id", key]].merge(actual, how="left")["score"]
            assert list(actual_scores) == pytest.approx(list(expected["score"]), abs=tolerance), (file_name, key)


def assert_saved_epochs_are_kept(result, saved_epochs):
    """A run that ignored its checkpoint would reach the same scores, but with other `train_seconds`."""
    assert [(epoch["train_seconds"], epoch["valid"]) for epoch in result["epochs"][: len(saved_epochs)]] == [
        (epoch["train_seconds"], epoch["valid"]) for epoch in saved_epochs
    ]


def test_every_fixture_is_tested():
    names = {path.relative_to(RELEASED).as_posix() for path in RELEASED.glob("*/*/") if path.name != "datasets"}
    assert names == {*FINISHED_RUNS, *UNFINISHED_RUNS, *SESSIONS, *COMPARISONS, *STUDIES}


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_recommend_reproduces_scores(name, tmp_path):
    assert_recommendations_match(copy_fixture(name, tmp_path), SCORE_TOLERANCE)


@pytest.mark.parametrize("name", EXPLAINABLE_RUNS)
def test_explain_reproduces_score_components(name, tmp_path):
    run_directory = copy_fixture(name, tmp_path)
    recommender = Recommender(run_directory)
    for expected in read_json(run_directory / "expected-explanations.json"):
        actual = recommender.explain(expected["user_id"], at=expected["at"], item=expected["item_id"])
        assert actual.score == pytest.approx(expected["score"], abs=SCORE_TOLERANCE)
        assert actual.parts.to_dict() == pytest.approx(expected["parts"], abs=SCORE_TOLERANCE)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_evaluate_run_reproduces_metrics(name, tmp_path):
    run_directory = copy_fixture(name, tmp_path)
    expected = read_json(run_directory / "result.json")
    actual = evaluate_run(run_directory)
    assert (actual["data_hash"], actual["cases_hash"]) == (expected["data_hash"], expected["cases_hash"])
    assert actual["test_result"] == pytest.approx(expected["test_result"], abs=METRIC_TOLERANCE)


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_resume_run_returns_stored_result_of_finished_run(name, tmp_path):
    run_directory = copy_fixture(name, tmp_path)
    expected = read_json(run_directory / "result.json")
    assert resume_run(run_directory)["test_result"] == expected["test_result"]


@pytest.mark.parametrize("name", UNFINISHED_RUNS)
def test_resume_run_matches_uninterrupted_run(name, tmp_path):
    run_directory = copy_fixture(name, tmp_path)
    expected = read_json(run_directory / "expected-result.json")
    actual = resume_run(run_directory, get_data_config(name) | {"use_gpu": False, "show_progress": False})
    assert_saved_epochs_are_kept(actual, expected["saved_epochs"])
    assert len(actual["epochs"]) == expected["epoch_count"]
    for key in ("data_hash", "cases_hash", "best_epoch"):
        assert actual[key] == expected[key]
    assert_recommendations_match(run_directory, RESUMED_SCORE_TOLERANCE)
    for key in ("best_valid_result", "test_result"):
        assert actual[key] == pytest.approx(expected[key], abs=RESUMED_METRIC_TOLERANCE)


@pytest.mark.parametrize("name", SESSIONS)
def test_search_session_resumes_with_same_next_round(name, tmp_path):
    session_directory = copy_fixture(name, tmp_path)
    expected = read_json(session_directory / "expected-session.json")
    session = SearchSession.resume(session_directory, get_data_config(name))
    assert (session.query, session.rounds) == (expected["query"], expected["rounds"])
    assert session.ratings == expected["ratings"]
    assert [(item.item_id, item.predicted_rating) for item in session.shown] == list(expected["shown"].items())

    suggestions = session.next_round()
    actual = {item.item_id: item.predicted_rating for item in suggestions}
    assert list(actual) == list(expected["next_round"])
    assert actual == pytest.approx(expected["next_round"], abs=RATING_TOLERANCE)
    # The log now has entries from both releases.
    assert SearchSession.resume(session_directory, get_data_config(name)).shown == suggestions


@pytest.mark.parametrize("name", COMPARISONS)
def test_compare_reuses_resumes_and_adds_runs(name, tmp_path):
    directory = copy_fixture(name, tmp_path)
    expected = read_json(directory / "expected-comparison.json")
    stored_results = {path: path.read_bytes() for path in (directory / "runs").rglob("result.json")}
    assert len(stored_results) == 4  # 2 models, 2 candidate modes
    arguments = expected["arguments"]
    arguments["config_dict"] |= get_data_config(name)

    actual = compare(**arguments, seeds=2, run_dir=directory)

    assert actual["failures"] == {}
    assert {path: path.read_bytes() for path in stored_results} == stored_results
    assert_saved_epochs_are_kept(read_json(directory / "runs/CARCA-2021/result.json"), expected["saved_epochs"])
    for mode, rows in expected["by_seed"].items():
        for label, (reused, added) in rows.items():
            actual_by_seed = actual["tables"][mode]["rows"][label]["by_seed"]
            assert actual_by_seed == [reused, pytest.approx(added, abs=RESUMED_METRIC_TOLERANCE)]


@pytest.mark.parametrize("name", FINISHED_RUNS)
def test_stored_config_takes_no_value_from_current_defaults(name):
    """A key that a stored run lacks would follow later defaults. Give it a fixed value in a migration."""
    stored_values = SavedModel(RELEASED / name).config_values
    assert load_config(config_dict=stored_values).export() == stored_values


@pytest.mark.parametrize("name", STUDIES)
def test_tune_continues_study(name, tmp_path):
    pytest.importorskip("optuna")
    from recbole_carca import tune

    directory = copy_fixture(name, tmp_path)
    stored_trials = read_json(directory / "trials.json")
    config = {"epochs": 1, "hidden_size": 8, "inner_size": 8, "MAX_ITEM_LIST_LENGTH": 4, "use_gpu": False}
    tune("SASRecF", "shop", config_dict=config | get_data_config(name), trials=3, run_dir=directory)
    *old_trials, new_trial = read_json(directory / "trials.json")
    assert old_trials == stored_trials and new_trial["state"] == "complete"
