"""`shuffle_ties: auto` shuffles any fixed sort of tied items, and keeps a real sequence."""

from pathlib import Path

import numpy as np
import pytest

from recbole_carca import resume_run
from recbole_carca.config.loader import load_config
from recbole_carca.data import preparation, tie_order
from recbole_carca.data.interactions import TEST
from recbole_carca.experiments.plan import read_experiment
from recbole_carca.reporting.run_summary import render_summary
from recbole_carca.utils.paths import PROPERTIES_DIRECTORY
from tests.support import (
    DAY,
    INPUTS,
    ITEM,
    SMALL,
    START,
    TIME,
    build_splits,
    interrupt_in_epoch,
    load_synthetic_tables,
    read_ranks,
    run_training,
    write_dataset,
)

SORTED_BASKETS = INPUTS / "logs" / "sorted-baskets"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def list_rows(baskets, baskets_per_user=3):
    return [
        (f"u{index // baskets_per_user}", f"i{item}", START + index % baskets_per_user * DAY)
        for index, basket in enumerate(baskets)
        for item in basket
    ]


def sort_baskets(baskets, key):
    return np.take_along_axis(baskets, key[baskets].argsort(axis=1, kind="stable"), axis=1)


def prepare_rows(rows, items=None, **overrides):
    return preparation.prepare_data(load_config("Pop", write_dataset(rows, items), [], overrides).preparation)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("key_name", ["id", "id as text", "name", "price", "category then id"])
def test_sort_by_column_is_detected_where_no_item_recurs(rng, key_name, direction):
    ids = np.arange(1200)
    names, prices, categories = rng.permutation(1200), rng.random(1200), rng.integers(6, size=1200)
    items = {
        ITEM: [f"i{item}" for item in ids],
        "name:token_seq": [f"{'pP'[name % 2]}art {name:04}" for name in names],
        "price:float": prices,
        "category:token": [f"c{category}" for category in categories],
    }
    keys = {"id": ids, "id as text": ids.astype(str).argsort().argsort(), "name": names, "price": prices}
    key = (keys | {"category then id": categories * 1200 + ids})[key_name]
    baskets = rng.permutation(ids).reshape(-1, 4)
    assert prepare_rows(list_rows(sort_baskets(baskets, direction * key)), items).shuffle_ties
    assert not prepare_rows(list_rows(baskets), items).shuffle_ties


@pytest.mark.parametrize(
    ("item_count", "shape", "key_count"),
    [(30, (90, 3), 30), (200, (600, 6), 200), (200, (600, 6), 4), (6000, (1800, 3), 6000), (9000, (4500, 2), 9000)],
    ids=["small", "dense", "few key values", "sparse", "sparse pairs"],
)
def test_sort_by_hidden_key_is_detected(rng, item_count, shape, key_count):
    baskets = rng.integers(item_count, size=shape)
    assert prepare_rows(list_rows(sort_baskets(baskets, rng.permutation(item_count) % key_count))).shuffle_ties
    assert not prepare_rows(list_rows(baskets)).shuffle_ties


def test_hidden_key_is_detected_where_baskets_span_narrow_range(rng):
    keys = np.sort(rng.integers(500, size=(600, 1)) + rng.integers(20, size=(600, 4)))
    assert prepare_rows(list_rows(rng.permutation(520)[keys])).shuffle_ties


def test_sort_is_detected_with_one_basket_per_user(rng):
    assert prepare_rows(list_rows(np.sort(rng.integers(99, size=(200, 5))), 1)).shuffle_ties


def test_sort_is_detected_in_sample_of_large_log(rng, monkeypatch):
    monkeypatch.setattr(tie_order, "_MAX_ROWS", 500)
    assert prepare_rows(list_rows(sort_baskets(rng.integers(99, size=(3000, 5)), rng.random(99)))).shuffle_ties


@pytest.mark.parametrize("item_count", [50, 3000])
@pytest.mark.parametrize(("successor_count", "noise"), [(1, 0.0), (1, 0.2), (3, 0.0)])
def test_markov_chain_keeps_file_order(rng, item_count, successor_count, noise):
    successors = np.stack([rng.permutation(item_count) for _ in range(successor_count)])
    baskets = rng.integers(item_count, size=(900, 5))
    for step in range(1, 5):
        next_items = successors[rng.integers(successor_count, size=900), baskets[:, step - 1]]
        baskets[:, step] = np.where(rng.random(900) < noise, baskets[:, step], next_items)
    assert not prepare_rows(list_rows(baskets)).shuffle_ties


def test_tendency_to_come_first_keeps_file_order(rng):
    baskets = rng.integers(200, size=(900, 5))
    order = (baskets + rng.normal(0, 80, baskets.shape)).argsort(axis=1)
    assert not prepare_rows(list_rows(np.take_along_axis(baskets, order, axis=1))).shuffle_ties


@pytest.mark.parametrize("is_aligned", [False, True], ids=["random first episode", "same first episode"])
@pytest.mark.parametrize("direction", [1, -1], ids=["viewing order", "reversed by export"])
def test_episodes_keep_file_order_only_if_untied_rows_agree(rng, direction, is_aligned):
    days = np.repeat(np.arange(6), [1, 3] * 3)
    rows = [
        (f"u{user}", f"s{series}e{episode + (0 if is_aligned else first):02}", START + days[episode] * DAY)
        for user, (series, first) in enumerate(rng.integers(10, size=(200, 2)))
        for episode in range(12)[::direction]
    ]
    data = prepare_rows(rows)
    assert data.shuffle_ties == (direction == -1)
    if direction == 1:
        test_items = data.item_tokens[data.interactions.items[data.interactions.splits == TEST]]
        assert sorted(test_items) == sorted(item for _, item, _ in rows[11::12])


def test_sort_is_detected_where_ids_correlate_with_time(rng):
    baskets = rng.integers(100, size=(600, 3)) + np.arange(600)[:, None] % 3 * 50
    assert prepare_rows(list_rows(np.sort(baskets))).shuffle_ties


def test_hidden_key_is_detected_within_column_that_ascends_with_time(rng):
    seasons = np.arange(600)[:, None] % 3 * 2 + (np.arange(6) >= 3)
    ids = rng.permutation(180)  # 30 items per season, in the order of the hidden key
    baskets = ids[np.sort(seasons * 30 + rng.integers(30, size=(600, 6)))]
    items = {ITEM: [f"i{item}" for item in ids], "season:float": np.arange(180) // 30}
    assert prepare_rows(list_rows(baskets), items).shuffle_ties


def test_sessions_with_daily_timestamps_keep_file_order():
    rows, items = load_synthetic_tables(240)
    assert not prepare_rows(rows.assign(**{TIME: rows[TIME] // DAY * DAY}), items).shuffle_ties


@pytest.mark.parametrize("log_type", ["sorted", "random", "no ties"])
def test_one_user_does_not_change_decision(rng, log_type):
    baskets = rng.integers(200, size=(90, 1 if log_type == "no ties" else 3))
    is_sorted = log_type == "sorted"
    bot_items = np.tile(rng.permutation(200) if is_sorted else np.arange(200), 15)
    bot_rows = [("bot", f"i{item}", START + index // 20) for index, item in enumerate(bot_items)]
    assert prepare_rows(list_rows(np.sort(baskets) if is_sorted else baskets) + bot_rows).shuffle_ties == is_sorted


@pytest.mark.parametrize("split", [{"LS": "valid_and_test"}, {"TS": [0.5, 0.2, 0.3]}, {"US": [0.8, 0.1, 0.1]}])
def test_decision_reads_no_test_interaction_of_either_order(split, monkeypatch):
    rows, read_items = list_rows(np.arange(360).reshape(-1, 4)), set()  # each row has its own item
    monkeypatch.setattr(preparation, "has_sorted_ties", lambda users, items, *rest: read_items.update(items) or False)
    prepare_rows(rows, eval_args={"split": split})
    assert len(read_items) >= 240
    for shuffle_ties in (False, True):
        interactions = prepare_rows(rows, eval_args={"split": split}, shuffle_ties=shuffle_ties).interactions
        test_items = interactions.items[interactions.splits == TEST]
        assert len(test_items) and read_items.isdisjoint(test_items)


def test_sorted_baskets_score_at_chance_by_default():
    overrides = SMALL | {"data_path": SORTED_BASKETS, "epochs": 4}
    shuffled, leaked = (run_training("CARCA", "toy", **overrides, **ties) for ties in ({}, {"shuffle_ties": False}))
    assert shuffled["test_result"]["gauc"] == pytest.approx(0.5, abs=0.04) and leaked["test_result"]["gauc"] > 0.75
    assert "ties shuffled" in render_summary(shuffled) and "ties in file order" in render_summary(leaked)


def test_resolved_value_reproduces_order():
    auto, explicit = (build_splits("toy", data_path=SORTED_BASKETS, shuffle_ties=value)[0] for value in ("auto", True))
    assert auto.config.run_config.export()["shuffle_ties"] is True and auto.data.digest == explicit.data.digest


def test_resumed_run_keeps_shuffled_order(rng):
    dataset = write_dataset(list_rows(np.sort(rng.integers(50, size=(60, 4)))))
    expected = run_training("CARCA", dataset, epochs=2, **SMALL)
    with interrupt_in_epoch(2):
        run_training("CARCA", dataset, epochs=2, checkpoint_dir="interrupted", **SMALL)
    actual = resume_run(next(Path("interrupted").iterdir()))
    assert actual["protocol"]["shuffle_ties"] is True and read_ranks(actual).equals(read_ranks(expected))


@pytest.mark.parametrize("path", sorted(PROPERTIES_DIRECTORY.glob("paper/*.yaml")), ids=lambda path: path.stem)
def test_paper_config_keeps_file_order(path):
    assert load_config(config_file_list=[path]).data.shuffle_ties is False


def test_paper_entry_of_comparison_has_shared_order():
    entries = read_experiment("paper/sasrec,CARCA", [], {}).entries
    assert [entry.config.data.shuffle_ties for entry in entries] == ["auto", "auto"]
