"""The three replay protocols: metrics, leakage and output files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from recbole_carca import replay_search
from recbole_carca.cli.main import main
from recbole_carca.search import metrics
from recbole_carca.search.data.features import UserBatch
from recbole_carca.search.engine import SearchEngine
from recbole_carca.search.methods import COMPARED_METHODS, METHODS, Method
from recbole_carca.search.models.baselines import Oracle
from recbole_carca.search.replay.protocols import PROTOCOLS
from tests.search.synthetic_data import (
    RATING,
    REVIEW,
    build_tables,
    load_dataset,
    write_synthetic_dataset,
)
from tests.support import ITEM, TIME, USER, write_dataset

FAST_CONFIG = {"min_history": 20, "generations": 2, "epochs": 2, "update_epochs": 1, "hidden_size": 4}
REVIEW_CONFIG = {"review_field": "review", "review_size": 4}


@pytest.fixture
def calls(monkeypatch):
    """Record the arguments and the return value of each call to a SearchEngine."""
    record = {"__init__": [], "apply_feedback": [], "recommend": [], "predict": []}

    def create_spy(original, entries):
        def spy(self, *arguments):
            entries.append((*arguments, original(self, *arguments)))
            return entries[-1][-1]

        return spy

    for name, entries in record.items():
        monkeypatch.setattr(SearchEngine, name, create_spy(getattr(SearchEngine, name), entries))
    return record


def build_replay(protocol, tables, **config):
    search_config, catalog, rating_log = load_dataset(write_dataset(*tables), **FAST_CONFIG | config)
    return PROTOCOLS[protocol](search_config, catalog, rating_log)


def build_single_user_tables(n_interactions, values=None):
    """The user rates the items in id order, and the file lists them in reverse."""
    values = np.resize([1, 5, 4], n_interactions) if values is None else values
    interactions = {
        USER: "u",
        ITEM: [f"i{n:03}" for n in range(n_interactions)],
        TIME: range(n_interactions),
        RATING: values,
    }
    return pd.DataFrame(interactions)[::-1], None


def perturb_ratings(interactions, mask):
    """Invert the masked ratings, some beyond the scale, and add review tokens frequent enough for doc2vec."""
    perturbed = interactions.copy()
    perturbed.loc[mask, RATING] = 7 - perturbed[RATING]
    perturbed.loc[mask, REVIEW] = "spoiler " + perturbed[RATING].astype(str)
    return perturbed


def compute_history_fraction(interactions):
    return (interactions[TIME] + 1) / interactions.groupby(USER)[TIME].transform("size")


@given(st.lists(st.integers(1, 5), min_size=1, max_size=15), st.integers(1, 10))
def test_metrics_match_definitions(ranked, topk):
    top = ranked[:topk]
    shown, candidates = (torch.tensor([[*values, np.nan]]) for values in (top, ranked))
    hits = [rank for rank, rating in enumerate(top, start=1) if rating >= 4]
    precisions = [hit_count / rank for hit_count, rank in enumerate(hits, start=1)]
    n_positives = sum(rating >= 4 for rating in ranked)
    assert metrics.compute_average_precision(shown, 4).item() == pytest.approx(np.mean(precisions or 0))
    assert metrics.compute_positive_fraction(shown, 4).item() == pytest.approx(len(hits) / len(top))
    expected = len(hits) / n_positives if n_positives else np.nan
    assert metrics.compute_hit_ratio(shown, candidates, 4).item() == pytest.approx(expected, nan_ok=True)
    error = np.sqrt(np.mean((np.array(ranked) - 3) ** 2))
    assert metrics.compute_rmse(torch.full_like(candidates, 3), candidates).item() == pytest.approx(error)


def test_static_protocol_splits_at_train_share(calls):
    build_replay("static", build_single_user_tables(90)).run_replay(METHODS["Random"])
    assert calls["__init__"][0][2].items.tolist() == [list(range(63))]
    assert [call[0].tolist() for call in calls["recommend"]] == [[list(range(63, 90))]]


def test_interactive_protocol_feeds_back_equal_slices(calls):
    build_replay("interactive", build_single_user_tables(100), generations=10).run_replay(METHODS["Random"])
    assert calls["__init__"][0][2].items.tolist() == [list(range(20))]
    assert [call[0].items[0].tolist() for call in calls["apply_feedback"]] == np.arange(20, 50).reshape(10, 3).tolist()
    assert [call[0].tolist() for call in calls["recommend"]] == [[list(range(50, 100))]] * 10


@pytest.mark.parametrize(("n_interactions", "n_shown"), [(20, 2), (139, 14), (400, 30)])
def test_closed_protocol_limits_and_scores_shown_items(calls, n_interactions, n_shown):
    values = np.random.default_rng(0).integers(1, 6, n_interactions)
    result = build_replay("closed", build_single_user_tables(n_interactions, values), generations=3).run_replay(
        METHODS["Random"]
    )
    rated = torch.cat([call[0].items[call[0].valid_mask] for call in calls["apply_feedback"]]).tolist()
    assert len(rated) == len(set(rated)) == n_shown and min(rated) >= n_interactions // 2
    assert rated[0] == n_interactions // 2 + calls["recommend"][0][-1][0, 0]
    assert result["liked_share"][-1, 0] == pytest.approx((values[rated] >= 4).mean())


def test_oracle_shows_all_positives_within_budget():
    values = np.ones(100)
    values[[0, 55, 70, 99]] = 5
    replay = build_replay("closed", build_single_user_tables(100, values))
    oracle = Method(lambda user_batch: Oracle(user_batch, replay.rating_log))
    assert replay.run_replay(oracle)["liked_share"][-1, 0] == pytest.approx(3 / 10)


def collect_outputs(calls, protocol, interactions, items, methods, **config):
    replay = build_replay(protocol, (interactions, items), **REVIEW_CONFIG | config)
    for name in methods:
        replay.run_replay(METHODS[name])
    actual = torch.cat(
        [call[-1].flatten().nan_to_num() for method_name in ("recommend", "predict") for call in calls[method_name]]
    )
    for entries in calls.values():
        entries.clear()
    return actual


@pytest.mark.parametrize(("protocol", "split_fraction"), [("static", 0.7), ("interactive", 0.5)])
def test_held_out_ratings_and_reviews_do_not_leak(calls, protocol, split_fraction):
    interactions, items = build_tables(n_users=8)
    held_out = compute_history_fraction(interactions) > split_fraction + 1e-9
    expected = collect_outputs(calls, protocol, interactions, items, COMPARED_METHODS)
    assert torch.equal(
        collect_outputs(calls, protocol, perturb_ratings(interactions, held_out), items, COMPARED_METHODS), expected
    )
    perturbed_reviews = interactions.assign(**{REVIEW: interactions[REVIEW].mask(interactions[TIME] == 0, "spoiler")})
    assert not torch.equal(collect_outputs(calls, protocol, perturbed_reviews, items, COMPARED_METHODS), expected)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_item_counts_exclude_held_out_interactions(protocol):
    interactions, items = build_tables(n_users=8)
    training_fraction = {"static": 0.7, "interactive": 0.2, "closed": 0.5}[protocol]
    training = interactions[compute_history_fraction(interactions) <= training_fraction + 1e-9]
    counts = build_replay(protocol, (interactions, items)).features.statistics.counts
    assert counts.tolist() == training[ITEM].value_counts().reindex(items[ITEM], fill_value=0).tolist()


def test_closed_protocol_does_not_leak_unshown_ratings(calls):
    interactions, items = build_tables(n_users=8)
    replay = build_replay("closed", (interactions, items), **REVIEW_CONFIG)
    replay.run_replay(METHODS["AttentionRBM"])
    users = calls["__init__"][0][1].users
    shown = {
        (f"u{users[row]:02}", f"i{call[0].items[row, column]:02}")
        for call in calls["apply_feedback"]
        for row, column in call[0].valid_mask.nonzero().tolist()
    }
    unshown_mask = (compute_history_fraction(interactions) > 0.5) & ~pd.MultiIndex.from_frame(
        interactions[[USER, ITEM]]
    ).isin(shown)
    collect_outputs(calls, "closed", interactions, items, [])
    expected, perturbed = (
        collect_outputs(calls, "closed", table, items, ["AttentionRBM"])
        for table in (interactions, perturb_ratings(interactions, unshown_mask))
    )
    assert unshown_mask.sum() > 100 and torch.equal(expected, perturbed)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_inner_split_excludes_second_half(protocol):
    interactions, items = build_tables(n_users=8)
    expected, perturbed = (
        build_replay(protocol, (table, items), inner_split=True).run_replay(METHODS["AttentionRBM"])
        for table in (interactions, perturb_ratings(interactions, compute_history_fraction(interactions) > 0.5))
    )
    np.testing.assert_equal(expected, perturbed)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("sort_column", [RATING, ITEM])
def test_sorted_ties_do_not_leak(protocol, sort_column):
    """The ratings are random, and each user's candidates have one timestamp, so the file gives their order."""
    interactions, items = build_tables(n_users=60, n_items=120, lengths=(100, 101))
    interactions[RATING] = np.random.default_rng(0).choice([1, 5], len(interactions))
    interactions[TIME] = interactions[TIME].clip(upper=70 if protocol == "static" else 50)
    tables = interactions.sort_values(sort_column, ascending=False), items
    replay = build_replay(protocol, tables, generations=1, epochs=1, max_tags=1)
    for name in ("AttentionRBM", "RBMAEDA", "RBMIGA", "IEDA", "Popularity", "Random"):
        # A random order has an expected AP@10 of 0.61, and the order by rating has 1.
        assert replay.run_replay(METHODS[name])["ap@10"].mean() == pytest.approx(0.61, abs=0.08), name


def test_users_file_escapes_formulas():
    interactions, items = build_tables(n_users=3)
    interactions[USER] = interactions[USER].replace("u00", "=2+2")
    replay_search("static", write_dataset(interactions, items), None, {"min_history": 20, "methods": "Random"}, "out")
    assert pd.read_csv("out/users.tsv", sep="\t")["user_id"].tolist() == ["'=2+2", "u01", "u02"]


def test_user_metrics_are_independent_of_batch_size(monkeypatch):
    # Items without other raters tie, and the random tie-breaking depends on the batch. Break ties by index instead.
    monkeypatch.setattr(UserBatch, "sample_uniform", lambda self, n: (torch.arange(n) / n).expand(len(self), -1))
    replay = build_replay("interactive", build_tables(n_users=8), runs=2)
    single_batch = replay.run_replay(METHODS["CoRaters"])
    monkeypatch.setattr("recbole_carca.search.replay.base._MAX_BATCH_USERS", 3)
    small_batches = replay.run_replay(METHODS["CoRaters"])
    for name, expected in single_batch.items():
        np.testing.assert_allclose(small_batches[name], expected, err_msg=name)


def test_methods_learn_synthetic_preferences():
    dataset = write_synthetic_dataset(n_users=40)
    static = replay_search("static", dataset, config_dict={"min_history": 20})["methods"]
    assert static["AttentionRBM"]["ap@10"] > static["ItemMean"]["ap@10"] + 0.15 > static["Random"]["ap@10"] + 0.15
    # The measured ratio is 0.809 to 0.829 over seeds 2020 to 2029, so a bound of 0.8 does not hold.
    assert static["AttentionRBM"]["rmse"] < 0.84 * static["UserItemBias"]["rmse"]
    # AtRBM-MsH is omitted: its AP@10 here is 0.38 to 0.39, below Random's 0.55 to 0.62. See Limits in docs/search.md.
    for name in ("RBMAEDA", "DRBM"):
        assert static[name]["ap@10"] > static["Random"]["ap@10"] + 0.15
    config = {"min_history": 20, "generations": 3, "methods": "AttentionRBM,IEDA,ItemMean"}
    closed = replay_search("closed", dataset, config_dict=config)["methods"]
    assert sorted(closed, key=lambda name: closed[name]["liked_share"]) == [
        "ItemMean",
        "IEDA",
        "AttentionRBM",
        "Oracle",
    ]


def test_review_embeddings_replace_missing_categories(log_text):
    interactions, _ = build_tables(n_users=40)
    interactions[REVIEW] = interactions[REVIEW].str.split().str[0].add(" ").str.repeat(30)
    config = {"min_history": 20, "generations": 1, "population": 10, "review_field": "review", "review_size": 8}
    methods = replay_search("interactive", write_dataset(interactions), config_dict=config)["methods"]
    assert methods["RBM-MsH"]["ap@10"] > methods["Random"]["ap@10"] + 0.1
    assert "RBMAEDA" not in methods and "skipped: RBMAEDA, DRBM, RBMIGA, IEDA" in log_text()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_command_writes_reproducible_results(protocol, capsys):
    flags = [f"--{key}={value}" for key, value in FAST_CONFIG.items()]
    assert main(["search", "-d", "synthetic", "--replay", protocol, "--run_dir", "first", *flags]) == 0
    output = capsys.readouterr().out
    result = json.loads(Path("first/result.json").read_text())
    assert result["format"] == 1 and "not tested: no review text" in output
    users = pd.read_csv("first/users.tsv", sep="\t").set_index("method")
    for name in ("AttentionRBM", "ItemMean", "Random"):
        assert len(users.loc[name]) == result["protocol"]["users"]
        assert f"{result['methods'][name]['rmse']:.4f}" in output
        for metric in ("ap@10", "hr@10", "rmse"):
            assert result["methods"][name][metric] == pytest.approx(users.loc[name, metric].mean(), abs=1e-5)

    test = next(test for test in result["comparisons"] if test["against"] == "Random")
    primary_values, random_values = (
        users.loc[name, result["protocol"]["main_measure"]].values for name in ("AttentionRBM", "Random")
    )
    assert test["difference"] == pytest.approx((primary_values - random_values).mean(), abs=1e-5)
    assert test["mann_whitney_p"] == pytest.approx(stats.mannwhitneyu(primary_values, random_values).pvalue, rel=0.02)
    assert test["wilcoxon_p"] == pytest.approx(
        stats.wilcoxon((primary_values - random_values).round(5)).pvalue, rel=0.1
    )
    if protocol != "static":
        assert result["methods"]["IEDA"]["rmse"] is None
        assert len(result["methods"]["RBMIGA"]["by_generation"]["ap@10"]) == 2
        assert '"name":"RBMIGA"' in Path("first/generations.html").read_text(encoding="utf-8")

    assert str(Path.cwd()) not in Path("first/config.yaml").read_text()
    repeated = replay_search(protocol, None, "first/config.yaml", {"methods": "AttentionRBM"})
    assert repeated["methods"]["AttentionRBM"]["by_generation"] == result["methods"]["AttentionRBM"]["by_generation"]
