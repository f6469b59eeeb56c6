"""One outlier rating, a bot or a missing-value user must not move the other users' results."""

import json
from pathlib import Path

import pandas as pd
import pytest

from recbole_carca import SearchSession, replay_search
from recbole_carca.search.data.scale import RatingScale
from tests.search.synthetic_data import RATING, REVIEW, build_tables
from tests.support import ITEM, TIME, USER, write_dataset

CONFIG = {"epochs": 1}
REPLAY_CONFIG = CONFIG | {"min_history": 20, "methods": "AttentionRBM,UserItemBias"}


@pytest.fixture
def tables():
    return build_tables(n_items=200)


def compute_outputs(interactions, items):
    dataset = write_dataset(interactions, items)
    sessions = [SearchSession.start(dataset, None, CONFIG, user=user) for user in (None, "u00")]
    methods = replay_search("static", dataset, None, REPLAY_CONFIG)["methods"]
    metrics = [method["by_generation"] for method in methods.values()]
    return sessions[0].scale, [session.next_round() for session in sessions], metrics


def append_user(interactions, user, item_ids):
    rows = pd.DataFrame({USER: user, ITEM: item_ids, TIME: 0, RATING: 1, REVIEW: "spam"})
    return pd.concat([interactions, rows], ignore_index=True)


@pytest.mark.parametrize(("outlier", "bound"), [(99, 5), (-1, 1)])
@pytest.mark.parametrize("row", [0, -1], ids=["training", "held-out"])
def test_outlier_rating_is_clipped_to_scale(tables, outlier, bound, row):
    interactions, items = tables
    outputs = []
    for value in (bound, outlier):
        interactions.loc[interactions.index[row], RATING] = value
        outputs.append(compute_outputs(interactions, items))
    assert outputs[1] == outputs[0] and outputs[1][0] == RatingScale(1, 5, 4)


@pytest.mark.parametrize(("user", "rating_count"), [("u99", 200), ("NULL", 30)], ids=["bot", "missing"])
def test_outlier_user_changes_no_result(tables, user, rating_count):
    interactions, items = tables
    expected = compute_outputs(interactions, items)
    assert compute_outputs(append_user(interactions, user, items[ITEM][:rating_count]), items) == expected


def test_outlier_user_can_search_from_own_ratings(tables):
    interactions, items = tables
    dataset = write_dataset(append_user(interactions, "u99", items[ITEM][:197]), items)
    shown = SearchSession.start(dataset, None, CONFIG, user="u99").next_round()
    assert {item.item_id for item in shown} == set(items[ITEM][197:])


def test_search_saved_without_filter_outliers_resumes_unfiltered(tables):
    interactions, items = tables
    interactions.loc[0, RATING] = 99
    interactions = append_user(append_user(interactions, "u99", items[ITEM]), "NULL", ["unlisted"])
    session = SearchSession.start(write_dataset(interactions, items), None, CONFIG | {"filter_outliers": False}, "mine")
    session.rate("unlisted", 50)
    path = Path("mine/session.jsonl")
    start, *lines = path.read_text().splitlines(keepends=True)
    start_entry = json.loads(start)
    del start_entry["settings"]["filter_outliers"]
    path.write_text("".join([json.dumps(start_entry) + "\n", *lines]))
    resumed = SearchSession.resume("mine")
    assert resumed.scale.highest == 99 and resumed.next_round() == session.next_round()
