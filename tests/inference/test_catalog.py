"""Multi-word tags in conditions and in new items."""

from pathlib import Path

import pandas as pd
import pytest

from recbole_carca import Recommender, convert_csv
from tests.inference.test_recommend import write_tsv
from tests.support import ITEM, SMALL, generate_random_interactions, run_training, write_dataset

INPUTS = Path(__file__).parent / "inputs"
CATEGORIES = pd.read_csv(INPUTS / "tags-items.csv", index_col="item_id")["categories"]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("tags")
    convert_csv(INPUTS / "tags-log.csv", "tags", root, items=INPUTS / "tags-items.csv")
    return run_training("CARCA", "tags", data_path=root, checkpoint_dir=root, epochs=1, **SMALL)["run_dir"]


def select_items(recommender, *conditions):
    return set(recommender.recommend("u1", where=conditions, topk=500, exclude_seen=False)["item_id"])


@pytest.mark.parametrize("value", ["Skin Care", "skin  care", "Skin_Care", '"Skin Care"', "Skin Care|Beauty"])
def test_condition_matches_converted_multiword_tag(run_directory, value):
    recommender = Recommender(run_directory)
    catalog = select_items(recommender)
    expected = catalog & set(CATEGORIES.index[CATEGORIES.str.contains("Skin Care")])
    assert set() < expected < catalog
    assert select_items(recommender, f"categories={value}") == expected
    assert select_items(recommender, f"categories!={value}") == catalog - expected


def test_new_item_may_write_multiword_tag_with_spaces(run_directory):
    tags = {"spaced": "Skin Care|Beauty", "joined": "Skin_Care Beauty", "other": "Beauty"}
    new_items = write_tsv(pd.DataFrame({ITEM: tags.keys(), "categories:token_seq": tags.values()}), "new.item")
    recommender = Recommender(run_directory, new_items)
    scores = recommender.recommend("u1", candidates=list(tags)).set_index("item_id")["score"]
    assert scores["spaced"] == pytest.approx(scores["joined"]) != scores["other"]
    assert select_items(recommender, "categories!=Skin Care") & tags.keys() == {"other"}


def test_condition_prefers_exact_tag():
    tags = ["Skin_Care Body", "Skin Care", "Skin_Care", "Body", "Body", "Body"]
    items = {ITEM: [f"i{index}" for index in range(6)], "tags:token_seq": tags}
    dataset = write_dataset(generate_random_interactions(12, 6, 5), items)
    recommender = Recommender(run_training("CARCA", dataset, epochs=1, **SMALL)["run_dir"])
    assert select_items(recommender, "tags=Skin Care") == {"i0", "i2"}
    assert select_items(recommender, "tags!=Skin Care") == {"i1", "i3", "i4", "i5"}
    assert select_items(recommender, "tags=Skin") == {"i1"}


def test_condition_prefers_consecutive_words():
    tags = ["Skin Care|Gifts", "Hair Care|Skin Tools", "Skin_Care_Sets", "Gifts", "Gifts", "Gifts"]
    items = {ITEM: [f"i{index}" for index in range(6)], "tags:token_seq": tags}
    dataset = write_dataset(generate_random_interactions(12, 6, 5), items)
    recommender = Recommender(run_training("CARCA", dataset, epochs=1, **SMALL)["run_dir"])
    assert select_items(recommender, "tags=Skin Care") == {"i0"}
    assert select_items(recommender, "tags=Tools Hair") == {"i1"}
