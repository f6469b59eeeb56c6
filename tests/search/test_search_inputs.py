"""Parsing and validation of data files, config values and queries."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_carca import InputError, SearchSession, replay_search
from recbole_carca.cli.main import main
from recbole_carca.data.ratings import resolve_rating_threshold
from recbole_carca.search.config import SearchConfig, load_search_config
from recbole_carca.search.data.catalog import build_catalog
from recbole_carca.search.data.scale import RatingScale, resolve_scale
from recbole_carca.search.methods import METHODS
from recbole_carca.search.session.query import QueryIndex
from tests.search.synthetic_data import RATING, build_tables, load_dataset, write_synthetic_dataset
from tests.support import ITEM, ROOT, TIME, USER, write_dataset

ITEM_TABLE = pd.DataFrame(
    {
        "movie_title": [["Amélie"], ["Star", "Wars:", "Hope"], ["Drama", "Queen"], np.nan],
        "genre": [["Comedy", "Drama"], ["Sci-Fi", "Space_Opera"], ["Comedy"], np.nan],
        "year": ["2001", "1977", "2004", np.nan],
    },
    index=["a", "b", "c", "d"],
)
CATALOG = build_catalog(ITEM_TABLE, {"movie_title": "token_seq", "genre": "token_seq", "year": "token"}, "auto", 64)
STATIC_ARGUMENTS = ["--replay", "static", "--min_history=20"]


def test_catalog_separates_title_from_tags():
    assert [CATALOG.get_title(item) for item in (1, 3)] == ["Star Wars: Hope", "d"]
    assert CATALOG.get_attributes(0) == "Comedy Drama, 2001"
    # Comedy, the one genre that two films share; after 1977; after 2001.
    assert CATALOG.tags.tolist() == [[1, 1, 0], [0, 0, 0], [1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "abcd"),
        ("AMELIE", "a"),
        ("drama", "ac"),
        ("Genre:drama", "a"),
        ("comedy 2004", "c"),
        ("wars: sci-fi opera", "b"),
    ],
)
def test_query_requires_all_words(query, expected):
    assert "".join(CATALOG.ids[QueryIndex(CATALOG).match_items(query)]) == expected


@given(st.text(st.characters() | st.sampled_from(": .*([\\"), max_size=12))
def test_query_matches_or_raises_printable_error(query):
    try:
        assert QueryIndex(CATALOG).match_items(query).any()
    except InputError as error:
        assert str(error).isprintable()


def test_loading_keeps_latest_rating_and_drops_missing():
    rows = [("u", "a", 9, 5), ("u", "a", 1, 1), ("u", "b", 2, 2), ("u", "c", 3, None), ("NA", "c", 1, 3)]
    _, catalog, rating_log = load_dataset(write_dataset(pd.DataFrame(rows, columns=[USER, ITEM, TIME, RATING])))
    actual = zip(rating_log.user_ids[rating_log.users], catalog.ids[rating_log.items], rating_log.values, strict=True)
    assert list(actual) == [("NA", "c", 3), ("u", "b", 2), ("u", "a", 5)]


@pytest.mark.parametrize(
    ("values", "config", "expected"),
    [
        ([1, 2, 5], {}, RatingScale(1, 5, 4)),
        ([0, 1], {}, RatingScale(0, 1, 0.75)),
        ([5, 5], {"rating_scale": "[1, 5]"}, RatingScale(1, 5, 4)),
        ([-9, 9], {"liked_rating": 0}, RatingScale(-9, 9, 0)),
    ],
)
def test_scale_is_inferred_unless_configured(values, config, expected):
    assert resolve_scale(np.array(values, dtype=float), load_search_config(None, None, config)) == expected


@pytest.mark.parametrize(
    "values", [np.arange(1.0, 6), np.arange(0.5, 5.5, 0.5), np.array([0.0, 1]), np.arange(-9.0, 9)]
)
@pytest.mark.parametrize("liked_rating", ["auto", 1])
def test_positive_threshold_matches_training(values, liked_rating):
    values = np.append(values, values.min() - (liked_rating == 1))
    scale = resolve_scale(values, load_search_config(None, None, {"liked_rating": liked_rating}))
    assert scale.liked_rating == resolve_rating_threshold(values, liked_rating)


# With seeds 0 and 2, the items' leave-one-out mean ratings correlate negatively with the ratings.
@pytest.mark.parametrize("seed", range(3))
def test_cold_start_without_item_file_shows_top_rated_items_first(seed):
    interactions, _ = build_tables(seed=seed)
    interactions[RATING] = (interactions[RATING] > 3).astype(int)
    shown = SearchSession.start(write_dataset(interactions)).next_round()
    predictions = [item.predicted_rating for item in shown]
    # Predictions are shrunk toward the mean rating. With seed 0 it is 0.484 and the first is 0.499, so 0.5 is no bound.
    assert interactions[RATING].mean() < predictions[0] <= 1 and predictions == sorted(predictions, reverse=True)
    item_means = interactions.groupby(ITEM)[RATING].mean()
    assert item_means[[item.item_id for item in shown]].mean() > item_means.mean()


def test_search_works_without_item_file():
    interactions, _ = build_tables()
    # Ratings of 5 are mostly on every third item, so the best item is known. Ratings of 4 depend on the user.
    interactions[RATING] = (interactions[RATING] > 4).astype(int)
    session = SearchSession.start(write_dataset(interactions))
    first = session.next_round()[0]
    assert first.title == first.item_id and interactions[RATING].mean() < first.predicted_rating <= 1
    assert int(first.item_id[1:]) % 3 == 0
    with pytest.raises(InputError, match="no titles or categories"):
        session.set_query("jazz")
    with pytest.raises(InputError, match="IEDA needs categories"):
        SearchSession.start("toy", config_dict={"method": "IEDA"})


@pytest.mark.parametrize("name", ["search/paper", "search/ablations"])
def test_shipped_property_files_run(name):
    result = replay_search("static", write_synthetic_dataset(n_users=3), name, {"min_history": 20, "epochs": 1})
    assert len(result["methods"]) > 5 and all(0 < method["ap@10"] <= 1 for method in result["methods"].values())
    # Popularity predicts no ratings, so its RMSE is None.
    assert all(0 < method["rmse"] < 4 for name, method in result["methods"].items() if name != "Popularity")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--epoch=3"], ["'epoch'", "'epochs'"]),
        (["--topk=0"], ["topk=0"]),
        (["--topk=20", "--population=10"], ["Raise population"]),
        (["--method=attentionrbn"], ["method", "'AttentionRBM'"]),
        (["--liked_rating=6"], ["liked_rating=6", "at most 5"]),
        (["--liked_rating=high"], ["liked_rating='high'"]),
        (["--rating_scale=[5,1]"], ["rating_scale", "[1, 5]"]),
        (["--rating_scale=[-1e308,1e308]"], ["rating_scale", "[1, 5]"]),
        (["--rating_scale=[1,4]"], ["toy.inter, line", "widen rating_scale"]),
        (["--RATING_FIELD=stars"], ["'stars'", "RATING_FIELD"]),
        (["--RATING_FIELD=review"], ["toy.inter", "review:float"]),
        (["--RATING_FIELD=timestamp"], ["different columns"]),
        (["--review_field=rating"], ["toy.inter", "rating:token_seq"]),
        (["--title_field=name"], ["'name'", "title_field"]),
        (["--encoding=klingon"], ["encoding", "utf-8"]),
        (["--user", "nobody"], ["'nobody'", "'u00'"]),
        (["--query", "jazz folk"], ["Use fewer"]),
        (["--query", "a" * 1001], ["Shorten"]),
        (["--config_files", "search/papr"], ["'search/paper'"]),
        (["--run_dir", "dataset"], ["not an empty directory"]),
        (["--resume", "dataset"], ["--dataset", "--resume"]),
        (["--replay", "static"], ["No user has 100 ratings", "--min_history"]),
        ([*STATIC_ARGUMENTS, "--user", "u00"], ["--user", "--replay"]),
        ([*STATIC_ARGUMENTS, "--methods=IEDA"], ["IEDA", "Remove it"]),
        ([*STATIC_ARGUMENTS, "--methods=ItemMeen"], ["methods", "'ItemMean'"]),
        ([*STATIC_ARGUMENTS, "--train_share=1"], ["train_share=1"]),
    ],
)
def test_invalid_config_is_reported_and_creates_no_directory(arguments, words, capsys):
    assert main(["search", "-d", write_synthetic_dataset(n_users=3), *arguments]) == 2
    message = capsys.readouterr().err
    assert [word for word in words if word not in message] == []
    assert not Path("saved").exists()


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        ([3, "good"], "toy.inter, line 3: rating 'good' is not a number"),
        ([3, 1e300], "toy.inter, line 3: the rating 1e+300"),
        ([None, None], "is empty"),
        ([3, 3], "--rating_scale"),
    ],
)
def test_invalid_ratings_are_reported(ratings, message, capsys):
    interactions = pd.DataFrame({USER: "u", ITEM: ["a", "b"], TIME: [1, 2], RATING: ratings})
    assert main(["search", "-d", write_dataset(interactions)]) == 2
    assert message in capsys.readouterr().err


def test_resume_requires_session_file(capsys):
    assert main(["search", "--resume", "."]) == 2
    assert f"There is no {Path.cwd() / 'session.jsonl'}. Give --resume" in capsys.readouterr().err


def test_docs_list_every_config_key_and_method():
    documentation = (ROOT / "docs" / "search.md").read_text(encoding="utf-8")
    assert [name for name in [*SearchConfig.model_fields, *METHODS] if f"`{name}`" not in documentation] == []
