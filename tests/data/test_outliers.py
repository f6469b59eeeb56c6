"""One outlier row or user does not change the other users' result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from recbole_carca import InputError, Recommender, resume_run
from recbole_carca.artifacts import saved_model
from recbole_carca.data import preparation
from recbole_carca.data.interactions import EXCLUDED
from tests.support import (
    DAY,
    INPUTS,
    ITEM,
    SMALL,
    START,
    TIME,
    USER,
    build_splits,
    generate_random_interactions,
    interrupt_in_epoch,
    load_synthetic_tables,
    read_ranks,
    run_training,
    write_dataset,
)

LOGS = INPUTS / "logs"
ROWS = generate_random_interactions(30, 40, 8)
STRAY_ROW = ("u0", "i1", 4_070_908_800)
BOT_ROWS = [("zbot", "i1", START + step) for step in range(250)]


def get_digest(rows, **overrides):
    return build_splits(write_dataset(rows), **overrides)[0].data.digest


@pytest.mark.parametrize("marker", ["NULL", "null", "\\N", "None", "nan", "#N/A"])
def test_rows_of_missing_user_are_dropped_and_counted(marker, log_text):
    assert get_digest(ROWS + [(marker, f"i{step}", START + step) for step in range(5)]) == get_digest(ROWS)
    assert f"dropped 5 interactions whose user is a missing-value marker: {marker}" in log_text()


@pytest.mark.parametrize(("prefix", "row_count", "is_kept"), [("u", 8, True), ("u", 30, False), ("", 8, False)])
def test_user_na_is_kept_unless_ids_are_integers_or_history_is_outlier(prefix, row_count, is_kept):
    rows = [(prefix + user[1:], item, time) for user, item, time in ROWS]
    rows += [("NA", f"i{step}", START + step) for step in range(row_count)]
    assert ("NA" in build_splits(write_dataset(rows))[0].data.user_ids) == is_kept


def test_user_column_of_only_markers_is_rejected():
    with pytest.raises(InputError, match="user_id is 'NULL' in every row"):
        get_digest([("NULL", item, time) for _, item, time in ROWS])


@pytest.mark.parametrize("time", [0, -2_134_949_234, 4_070_908_800, 10**18 * 99])
def test_outlier_date_is_dropped_before_filters_and_split(time, log_text):
    overrides = {"files": ["protocol/temporal"], "user_inter_num_interval": "[8,8]"}
    assert get_digest([("u0", "i1", float(time)), *ROWS], **overrides) == get_digest(ROWS, **overrides)
    assert "dropped 1 interactions with an outlier date, the first on line 2" in log_text()


def test_order_has_no_outlier_dates():
    assert len(build_splits(write_dataset([*ROWS, STRAY_ROW]), time_unit="order")[0].data.interactions.users) == 241


def test_stray_year_changes_no_target_or_recommendation(log_text):
    rows = pd.read_csv(LOGS / "stray-year/toy/toy.inter", sep="\t")
    expected = run_training("CARCA", write_dataset(rows[:-1], name="clean"), epochs=1, **SMALL)
    actual = run_training("CARCA", "toy", data_path=LOGS / "stray-year", epochs=1, **SMALL)
    assert "dropped 1 interactions with an outlier date, the first on line 74" in log_text()
    assert read_ranks(actual).equals(read_ranks(expected))
    pd.testing.assert_frame_equal(*(Recommender(run["run_dir"]).recommend(["u0", "u1"]) for run in (actual, expected)))


@pytest.mark.parametrize("outlier_rows", [[], [STRAY_ROW], BOT_ROWS, [("NULL", "i1", START)]], ids=len)
def test_format_1_run_resumes_with_its_outliers(outlier_rows):
    overrides = {"epochs": 2, "shuffle_ties": False, **SMALL}
    dataset = write_dataset(ROWS + outlier_rows)
    with interrupt_in_epoch(2):
        run_training("CARCA", dataset, filter_outliers=False, **overrides)
    (path,) = Path("saved").glob("*/unfinished/start.json")
    record = json.loads(path.read_text())
    del record["settings"]["filter_outliers"]
    path.write_text(json.dumps(record | {"format": 1}))
    (path.parents[1] / "config.yaml").write_text(yaml.safe_dump(record["settings"]))
    actual, expected = resume_run(path.parents[1]), run_training("CARCA", dataset, filter_outliers=False, **overrides)
    assert read_ranks(actual).equals(read_ranks(expected))
    is_same_data = actual["data_hash"] == run_training("CARCA", dataset, **overrides)["data_hash"]
    assert is_same_data == (not outlier_rows)


def test_bot_user_keeps_exclude_seen():
    assert run_training("Pop", "toy", data_path=LOGS / "bot-user")["protocol"]["exclude_seen"] is True


def test_few_repeats_of_one_user_keep_exclude_seen():
    split = build_splits(write_dataset(ROWS + BOT_ROWS[:27]))[0]
    assert split.config["exclude_seen"] is True and EXCLUDED not in split.data.interactions.splits


def test_repeats_of_many_users_are_no_outliers():
    split = build_splits(write_dataset(ROWS + [(f"fan{user}", *row[1:]) for user in range(5) for row in BOT_ROWS]))[0]
    assert split.config["exclude_seen"] is False and EXCLUDED not in split.data.interactions.splits


def test_heavy_tail_of_activity_is_kept():
    rows = generate_random_interactions(400, 40, 4)
    rows += [(f"fan{count}", f"i{item}", START + item) for count in (50, 120, 300, 700) for item in range(count)]
    assert EXCLUDED not in build_splits(write_dataset(rows))[0].data.interactions.splits


@pytest.mark.parametrize(
    ("model", "protocol", "bot_type"),
    [("CTA", "full_sort", "repeats"), ("CARCA", "temporal", "crawler"), ("Pop", "uni100", "crawler")],
)
def test_bot_changes_no_rank(model, protocol, bot_type, log_text):
    rows, items = load_synthetic_tables(150)
    catalog = ["i001"] * 250 if bot_type == "repeats" else np.tile(rows[ITEM].unique(), 4)
    bot_rows = pd.DataFrame({USER: "zbot", ITEM: catalog, TIME: START + 300 * DAY + np.arange(len(catalog))})
    overrides = {} if model == "Pop" else SMALL | {"epochs": 1, "time_context": "date"}
    expected, actual = (
        run_training(model, write_dataset(table, items), [f"protocol/{protocol}"], **overrides)
        for table in (rows, pd.concat([rows, bot_rows]))
    )
    assert read_ranks(actual).equals(read_ranks(expected)) and actual["protocol"] == expected["protocol"]
    assert model == "Pop" or "neighbours" in actual["protocol"]["evidence"]
    assert f"{len(catalog)} interactions of outlier users" in log_text()
    assert len(Recommender(actual["run_dir"]).recommend(["zbot"], exclude_seen=False)) == 10


def test_general_model_trains_without_bot():
    assert len(read_ranks(run_training("BPR", write_dataset(ROWS + BOT_ROWS), epochs=1))) == 30


@pytest.mark.parametrize("outliers", [[], [6], [99], [-1], [20, 40, 60, 100]])
def test_outlier_ratings_keep_threshold(outliers):
    rows, _ = load_synthetic_tables()
    bad_rows = pd.DataFrame({USER: "x", ITEM: "i001", TIME: START, "rating:float": [*outliers, 3, 3]})
    assert build_splits(write_dataset(pd.concat([rows, bad_rows])), "AttentionRBM")[0].data.liked_rating == 4


@pytest.mark.parametrize("name", ["toy.inter", "toy.item", "toy.look.npz", "toy.other.inter"])
@pytest.mark.parametrize("overrides", [{}, {"load_col": {"inter": ["user_id"]}}], ids=["loaded", "unloaded"])
def test_oversized_file_is_rejected_before_hashing(name, overrides, monkeypatch):
    write_dataset(ROWS)
    limit = 16 if name.endswith(".npz") else 8
    with Path("dataset/toy", name).open("ab") as stream:
        stream.truncate((limit + 1) * 2**30)
    monkeypatch.setattr(preparation, "compute_file_digest", lambda path: pytest.fail(f"{path} was hashed"))
    with pytest.raises(InputError, match=f"{name} is larger than the limit of {limit} GiB"):
        build_splits("toy", **overrides)


@pytest.mark.parametrize("name", ["model.safetensors", "data.safetensors", "items.json", "model.json", "result.json"])
def test_oversized_run_file_is_rejected_before_hashing(name, monkeypatch):
    path = Path(run_training("Pop", write_dataset(ROWS))["run_dir"], name)
    with path.open("ab") as stream:
        stream.truncate(65 * 2**30)
    compute_digest = saved_model.compute_file_digest
    monkeypatch.setattr(
        saved_model, "compute_file_digest", lambda file: pytest.fail("hashed") if file == path else compute_digest(file)
    )
    with pytest.raises(InputError, match=name):
        Recommender(path.parent)
