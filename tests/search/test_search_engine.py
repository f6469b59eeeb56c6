"""Candidate generation, matching, ranking, and the choice between updating and refitting."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from recbole_carca.search.candidate_generation import EDAGenerator, GeneticGenerator, match_nearest_items
from recbole_carca.search.data.ratings import RatingBatch
from recbole_carca.search.engine import SearchEngine, select_top_k
from recbole_carca.search.methods import METHODS, Method
from recbole_carca.search.models.baselines import UserMean
from tests.search.synthetic_data import build_user_batch, get_all_items, select_all_users, write_synthetic_dataset


@given(st.integers(1, 8), st.integers(1, 8), st.integers(0, 999))
def test_matching_assigns_nearest_available_item(n_individuals, n_items, seed):
    rng = np.random.default_rng(seed)
    population, binary_features = rng.random((3, n_individuals, 4)).round(), rng.random((3, n_items, 4))
    available_mask = rng.random((3, n_items)) < 0.7
    actual = match_nearest_items(
        *map(torch.from_numpy, (population, binary_features, available_mask, np.zeros((3, n_items))))
    )
    for user in range(3):
        remaining, expected = list(np.flatnonzero(available_mask[user])), []
        for individual in population[user][: len(remaining)]:
            expected.append(
                remaining.pop(np.linalg.norm(binary_features[user, remaining] - individual, axis=1).argmin())
            )
        assert actual[user].tolist() == expected + [-1] * (actual.shape[1] - len(expected))


def test_top_k_is_stable_and_sorts_padding_last():
    proposed_indices, scores = torch.tensor([[7, -1, 3, 5]]), torch.tensor([[1.0, 9, 2, 1]])
    assert select_top_k(proposed_indices, scores, 5).tolist() == [[3, 7, 5, -1, -1]]


def test_ieda_samples_tag_frequencies_of_positives():
    user_batch, history = build_user_batch(write_synthetic_dataset(), [0, 1], population=1000)
    model, items = METHODS["IEDA"].surrogate(user_batch), get_all_items(user_batch)
    model.fit(history, select_all_users(user_batch), select_all_users(user_batch))
    population = EDAGenerator(model).sample_population(items, items >= 0, model.get_binary_features(items))
    for user in range(2):
        positives = history.items[user, history.values[user] >= 4]
        assert_allclose(population[user].mean(0), user_batch.features.tags[positives].mean(0), atol=0.05)


def test_matching_breaks_ties_at_random():
    user_batch, _ = build_user_batch(write_synthetic_dataset(), [0] * 40, population=1, topk=1)
    model = SimpleNamespace(user_batch=user_batch, features=user_batch.features, has_binary_features=True)
    model.get_binary_features, model.get_feature_probabilities = (
        lambda items: torch.ones(40, 80, 2),
        lambda: torch.ones(40, 2),
    )
    assert (
        len(EDAGenerator(model).generate_candidates(get_all_items(user_batch), get_all_items(user_batch) >= 0).unique())
        > 20
    )


def test_genetic_generator_increases_surrogate_score():
    user_batch, _ = build_user_batch(write_synthetic_dataset(), [0] * 20, population=20)
    candidates = torch.arange(1024).expand(20, -1)
    model = SimpleNamespace(user_batch=user_batch, features=user_batch.features)
    model.get_binary_features = lambda items: (items[..., None] >> torch.arange(10) & 1).float()
    model.score = lambda items: model.get_binary_features(items).sum(-1)
    candidate_generator = GeneticGenerator(model)
    means = [model.score(candidate_generator.generate_candidates(candidates, candidates >= 0)).mean() for _ in range(8)]
    # A random item has 5 bits set. Over seeds 0 to 9, generation 8 measures 7.04 to 7.26, so 7.3 does not hold.
    assert means[0] < 6 and means[-1] > 7


@pytest.mark.parametrize("name", METHODS)
def test_round_contains_distinct_available_items(name):
    user_batch, history = build_user_batch(write_synthetic_dataset(n_users=8), [0, 1, 2], epochs=1, population=12)
    candidates = get_all_items(user_batch)
    available_mask = (candidates % 2 == 0) & (candidates < torch.tensor([[80], [6], [0]]))
    full_round, partial_round, empty_round = (
        SearchEngine(METHODS[name], user_batch, history).recommend(candidates, available_mask, 10).tolist()
    )
    assert len(set(full_round)) == 10 and available_mask[0, full_round].all() and min(full_round) >= 0
    assert sorted(partial_round[:3]) == [0, 2, 4] and partial_round[3:] == [-1] * 7
    assert empty_round == [-1] * 10


def test_feedback_error_above_threshold_resets_model():
    calls = []

    class RecordingSurrogate(UserMean):
        def fit(self, history, update_mask, reset_mask):
            super().fit(history, update_mask, reset_mask)
            calls.append((history.valid_mask.sum(1).tolist(), update_mask.tolist(), reset_mask.tolist()))

    user_batch, _ = build_user_batch(write_synthetic_dataset(), [0, 1, 2])
    items = torch.zeros(3, 1, dtype=torch.long)
    engine = SearchEngine(Method(RecordingSurrogate), user_batch, RatingBatch(items, torch.full((3, 1), 3.0).double()))
    feedback = RatingBatch(items + 1, torch.tensor([[4.4], [4.6], [torch.nan]]).double())
    engine.apply_feedback(feedback, get_all_items(user_batch), get_all_items(user_batch) >= 0)
    assert calls[-1] == ([2, 2, 1], [True, True, False], [False, True, False])
