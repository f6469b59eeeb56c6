import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from recbole_carca import InputError
from recbole_carca.evaluation.metrics import compute_metrics
from recbole_carca.evaluation.ranking import RankingEvaluator
from tests.support import (
    START,
    build_job,
    build_splits,
    generate_random_interactions,
    read_ranks,
    run_training,
    write_dataset,
)


def create_table_scorer(table):
    """Return a scorer that looks its scores up in a [users, items] table."""

    def score_candidates(samples, candidates):
        scores = torch.as_tensor(table)[samples["user_id"]]
        return scores if candidates is None else scores.gather(1, candidates)

    return score_candidates


def create_evaluator(split):
    return RankingEvaluator(split.config.run_config, split)


def get_seen_items(split, index):
    return set(
        split.data.interactions.items[split.data.interactions.offsets[split.data.interactions.users[index]] : index]
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(st.lists(st.integers(0, 11), min_size=4, max_size=9), min_size=2, max_size=6), st.booleans())
def test_full_sort_matches_reference(histories, exclude_seen):
    rows = [(f"u{user}", f"i{item}", START) for user, items in enumerate(histories) for item in items]
    test = build_splits(write_dataset(rows), exclude_seen=exclude_seen, MAX_ITEM_LIST_LENGTH=2)[2]
    scores = np.random.default_rng(0).random((test.user_num, test.item_num))
    ranking = create_evaluator(test).rank_targets(create_table_scorer(scores), top_k=3)
    for row, index in enumerate(test.targets):
        candidates = set(range(1, test.item_num)) - (get_seen_items(test, index) if exclude_seen else set())
        ordered, target = (
            sorted(candidates, key=lambda item: -scores[row + 1, item]),
            test.data.interactions.items[index],
        )
        assert ranking.ranks[row] == (ordered.index(target) + 1 if target in ordered else 0)
        assert ranking.top_items[row].tolist() == [*ordered, 0, 0, 0][:3]
        assert ranking.n_candidates[row] == len(candidates | {target})


def test_sampled_metrics_equal_their_definitions():
    test = build_splits(write_dataset(generate_random_interactions(60, 150, 6)), files=["protocol/uni100"])[2]
    scores, evaluator = np.random.default_rng(0).random((test.user_num, test.item_num)), create_evaluator(test)
    result = compute_metrics(test.config, test.data.interactions, evaluator.rank_targets(create_table_scorer(scores)))
    candidate_scores = np.take_along_axis(scores[1:], evaluator.candidates, axis=1)
    ranks = (candidate_scores >= candidate_scores[:, :1]).sum(1)
    expected = {
        "hit@10": np.mean(ranks <= 10),
        "ndcg@10": np.mean((ranks <= 10) / np.log2(ranks + 1)),
        "mrr@10": np.mean((ranks <= 10) / ranks),
        "gauc": np.mean([roc_auc_score(np.arange(101) == 0, row) for row in candidate_scores]),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected, abs=1e-4) and expected["hit@10"]


@pytest.mark.parametrize("mode", ["uni100", "pop100"])
def test_negatives_are_distinct_unseen_and_independent_of_model(mode):
    dataset = write_dataset(generate_random_interactions(200, 130, 12))

    def sample_candidates(model, split_index, **overrides):
        split = build_splits(dataset, model, [f"protocol/{mode}"], **overrides)[split_index]
        return split, create_evaluator(split).candidates

    for split_index in (1, 2):
        split, sampled = sample_candidates("CARCA", split_index)
        for row, index in zip(sampled, split.targets, strict=True):
            whole_history = set(
                split.data.interactions.items[split.data.interactions.users == split.data.interactions.users[index]]
            )
            assert row[0] == split.data.interactions.items[index] and len(set(row[1:]) - whole_history - {0}) == 100
    assert np.array_equal(sample_candidates("BPR", 2, seed=5)[1], sampled)
    assert not np.array_equal(sample_candidates("CARCA", 2, eval_seed=5)[1], sampled)


def test_popular_negatives_follow_training_counts_only():
    def make_rows(name, items):
        return [(name, item, START) for item in items]

    rows = [index for number in range(900) for index in make_rows(f"u{number}", ["a", "b", "c", "d"])]
    rows += make_rows("fan", ["x"] * 12 + ["y"] * 4 + ["a", "a"]) + make_rows("late", ["a", "a", "z", "z"])
    test = build_splits(write_dataset(rows), eval_args={"mode": "pop1"}, shuffle_ties=False)[2]
    sampled = test.id2token("item_id", create_evaluator(test).candidates[2:, 1])
    assert set(sampled) == {"x", "y"} and np.mean(sampled == "x") == pytest.approx(0.75, abs=0.04)


def test_small_catalog_is_rejected_before_training():
    with pytest.raises(InputError, match=r"too small for uni100.*--eval_args.mode=uni24"):
        run_training("CARCA", write_dataset(generate_random_interactions(50, 30, 6)), ["protocol/uni100"])


@pytest.mark.parametrize("mode", ["full", "uni49"])
@pytest.mark.parametrize("constant", [0.0, np.inf, -np.inf])
def test_constant_scores_rank_at_chance(mode, constant):
    test = build_splits(write_dataset(generate_random_interactions(1500, 53, 4)), eval_args={"mode": mode})[2]
    ranking = create_evaluator(test).rank_targets(
        create_table_scorer(np.full((test.user_num, test.item_num), constant))
    )
    result = compute_metrics(test.config, test.data.interactions, ranking)
    assert result["hit@10"] == pytest.approx(0.2, abs=0.03) and result["gauc"] == 0.5
    assert (ranking.ranks.min(), ranking.ranks.max()) == (1, 50)


def test_nan_score_is_rejected():
    test = build_splits(write_dataset(generate_random_interactions(5, 9, 5)))[2]
    scores = np.zeros((test.user_num, test.item_num))
    scores[3, 4] = np.nan
    with pytest.raises(InputError, match="NaN"):
        create_evaluator(test).rank_targets(create_table_scorer(scores))


def test_repeated_targets_are_reported_separately_or_filtered():
    rows = [(user, item, START) for user, items in {"a": "xyxzx", "b": "xyxzw"}.items() for item in items]
    kept, filtered = (
        run_training("Recent", write_dataset(rows), exclude_seen=choice, topk=[2]) for choice in ("auto", True)
    )
    assert kept["protocol"]["exclude_seen"] is False and list(read_ranks(kept)["rank"]) == ["2", "4"]
    assert {name: part["hit@2"] for name, part in kept["test_by_target"].items()} == {"repeated": 1, "new": 0}
    assert list(read_ranks(filtered)["rank"]) == ["", "1"] and filtered["test_result"]["hit@2"] == 0.5


def test_pop_counts_each_training_interaction_once():
    rows = [(user, item, START) for user, items in {"a": "xxyzw", "b": "xyyww", "c": "z"}.items() for item in items]
    job = build_job("Pop", write_dataset(rows), train_batch_size=1)
    assert job.model.full_sort_predict(job.test[:1]).tolist() == [[0, 0, 3, 3, 1]]  # padding, w, x, y, z


def test_coverage_and_popularity_metrics():
    rows = [(user, item, START) for user, items in {"a": "xxyzw", "b": "xxxww"}.items() for item in items]
    metrics = ["NDCG", "ItemCoverage", "AveragePopularity", "GiniIndex", "ShannonEntropy", "TailPercentage"]
    result = run_training("Pop", write_dataset(rows), metrics=metrics, topk=[2])["test_result"]
    assert (result["itemcoverage@2"], result["averagepopularity@2"]) == (0.5, 3)
