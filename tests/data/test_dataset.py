import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_carca import InputError
from recbole_carca.config.groups import Split
from recbole_carca.data.batching import plan_epoch
from recbole_carca.data.feature_encoding import encode_column
from recbole_carca.data.interactions import InteractionLog
from recbole_carca.data.ratings import resolve_rating_threshold
from recbole_carca.data.splitting import assign_splits
from tests.support import (
    ITEM,
    ROOT,
    START,
    SYNTHETIC,
    USER,
    build_splits,
    generate_random_interactions,
    load_synthetic_tables,
    read_ranks,
    run_training,
    write_dataset,
)


def lookup_item_tokens(split, ids):
    return split.id2token("item_id", ids).tolist()


def test_synthetic_dataset_matches_generator():
    runpy.run_path(str(ROOT / "dataset_atomic" / "make_synthetic.py"))["write_dataset"](Path())
    for name in ("synthetic.inter", "synthetic.item"):
        assert Path(name).read_bytes() == (SYNTHETIC / name).read_bytes()


@pytest.mark.parametrize("overrides", [{}, {"rm_dup_inter": "first"}])
def test_ties_keep_file_order(overrides):
    order = [f"i{number}" for number in np.random.default_rng(0).permutation(40)]
    split = build_splits(write_dataset([(user, item, START) for item in order for user in "ab"]), **overrides)[2]
    assert lookup_item_tokens(split, split.data.interactions.items) == order * 2


def test_sample_history_is_truncated_to_latest_interactions():
    dataset = write_dataset([("u", f"i{step}", START + step) for step in range(7)])
    train, valid, test = build_splits(dataset, MAX_ITEM_LIST_LENGTH=3)
    assert lookup_item_tokens(train, train[:]["item_id"]) == ["i1", "i2", "i3", "i4"]
    assert lookup_item_tokens(train, train[:1]["item_id_list"]) == [["i0", "[PAD]", "[PAD]"]]
    assert lookup_item_tokens(valid, valid[:]["item_id_list"]) == [["i2", "i3", "i4"]]
    assert test[:]["timestamp_list"].tolist() == [[START + 3, START + 4, START + 5]]


@pytest.mark.parametrize("model", ["CARCA", "AttentionRBM", "SASRec"])
def test_order_column_disables_time_features(model):
    rows = pd.DataFrame(generate_random_interactions(20, 30, 6), columns=[USER, ITEM, "position:float"])
    rows["position:float"] = rows.groupby(USER).cumcount()
    protocol = run_training(model, write_dataset(rows), TIME_FIELD="position", epochs=1)["protocol"]
    assert (protocol["time_unit"], protocol["time_context"]) == ("order", "order")


def test_dropped_and_unevaluated_rows_are_counted(log_text):
    rows = [*generate_random_interactions(5, 9, 5), ("one", "i1", START), ("two", "i1", START), ("two", "i2", START)]
    result = run_training("Pop", write_dataset(rows), user_inter_num_interval="[2,inf)")
    assert "dropped 1 of 28 interactions" in log_text()
    assert "1 users with fewer than 3 interactions" in (Path(result["run_dir"]) / "train.log").read_text()
    assert len(read_ranks(result)) == 5


def test_filters_on_interaction_and_item_columns():
    rows, items = load_synthetic_tables()
    split = build_splits(write_dataset(rows, items), val_interval={"rating": "[4,inf)", "category": ["tent", "lamp"]})[
        0
    ]
    expected = items[ITEM][items["category:token"].isin(["tent", "lamp"])]
    assert len(split.data.interactions.items) == ((rows["rating:float"] >= 4) & rows[ITEM].isin(expected)).sum()


def test_user_split_evaluates_every_interaction_with_min_history():
    train, valid, test = build_splits(
        write_dataset(generate_random_interactions(50, 30, 9)), "CTA", ["protocol/by_user"]
    )
    users = [set(split.data.interactions.users[split.targets]) for split in (train, valid, test)]
    assert [len(part) for part in users] == [40, 5, 5] and len(set.union(*users)) == 50
    assert sorted(test[:]["item_length"].tolist()) == sorted([5, 6, 7, 8] * 5)
    assert train.data.interactions.training_counts.sum() == 40 * 9 and test.config["exclude_seen"] is False


@pytest.mark.parametrize(
    ("column_type", "bins", "training", "held_out"),
    [
        ("float", 4, [1.0, 5.0, 20.0, np.nan, 7.0, 9.0], [1e9, -3.0]),
        ("float", None, [1.0, 5.0, 20.0, np.nan], [1e9, -3.0]),
        ("token", None, ["a", "a", "b", ""], ["b", "c", "c"]),
        ("token_seq", None, [["a", "b"], ["a"], []], [["b"], ["c"], ["c"]]),
        ("float_seq", None, [np.array([1.0, 2.0]), np.array([3.0, 2.0]), np.array([])], [np.array([90.0, 9.0])]),
    ],
)
def test_encoders_are_fitted_on_training_rows_only(column_type, bins, training, held_out):
    training_only, combined = (
        encode_column(pd.Series(rows, dtype=object), column_type, np.arange(len(rows)) < len(training), bins, 2)
        for rows in (training, training + held_out)
    )
    assert training_only.state == combined.state and any(training_only.state.values())
    assert (combined.tokens[: len(training)] != training_only.tokens).nnz == 0
    assert (
        np.array_equal(combined.dense_features[: len(training)], training_only.dense_features)
        and np.isfinite(combined.dense_features).all()
    )


@pytest.mark.parametrize(
    ("scale", "threshold"), [([1, 2, 3, 4, 5], 4), (np.arange(1, 11) / 2, 4), ([0, 1], 1), ([3], 3)]
)
def test_rating_threshold_follows_training_scale(scale, threshold):
    ratings = np.array([*scale, np.nan, 100.0])
    is_negative = ratings < resolve_rating_threshold(ratings[ratings != 100], "auto")
    assert is_negative.tolist() == [rating < threshold for rating in scale] + [False, False]


def test_review_field_must_be_token_seq_column():
    with pytest.raises(InputError, match="nearest is 'review'"):
        build_splits("synthetic", review_field="reviews")
    with pytest.raises(InputError, match="must be action:token_seq"):
        build_splits("synthetic", review_field="action")


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 5)), min_size=1, max_size=40))
def test_is_repeat_matches_reference(pairs):
    pairs.sort(key=lambda pair: pair[0])
    users, items = np.array(pairs).T
    interactions = InteractionLog(users, items, users * 0.0, users * 0, 4, 6)
    assert interactions.is_repeat.tolist() == [pair in pairs[:index] for index, pair in enumerate(pairs)]


@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=9).map(lambda counts: [5, *counts]),
    st.sampled_from(["all", "prefix"]),
    st.integers(1, 20),
    st.integers(1, 99),
)
def test_epoch_covers_each_training_transition_once(counts, mode, max_length, batch_size):
    users = np.repeat(np.arange(1, len(counts) + 1), counts)
    interactions = InteractionLog(
        users,
        users,
        users * 1.0,
        assign_splits(users, users, Split(LS="valid_and_test"), 0),
        len(counts) + 1,
        len(counts) + 1,
    )
    targets = []
    for step in plan_epoch(interactions, mode, max_length, batch_size, np.random.default_rng(batch_size)):
        for windows in step:
            assert (
                windows.padded_length <= max_length
                and (users[windows.starts] == users[windows.starts + windows.lengths]).all()
            )
            for start, length in zip(windows.starts, windows.lengths, strict=True):
                targets += range(start + 1, start + length + 1) if windows.predicts_every_position else [start + length]
    assert sorted(targets) == np.flatnonzero(interactions.in_training & (interactions.positions > 0)).tolist()


def test_last_mode_targets_last_training_interaction():
    interactions = build_splits(write_dataset(generate_random_interactions(8, 30, 7)))[0].data.interactions
    steps = plan_epoch(interactions, "last", 50, 4, np.random.default_rng(0))
    assert len(steps) == 2
    for (windows,) in steps:
        assert windows.n_targets == 4 and set(interactions.positions[windows.starts + windows.lengths]) == {4}
