"""Each ensemble feature against a reference implementation of its formula in docs/ensemble.md."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_carca.ensemble.features import content_similarity, graph_propagation
from recbole_carca.ensemble.features.popularity import Popularity
from recbole_carca.ensemble.interface import FEATURES, FeatureInputs
from tests.support import DAY, SMALL, TIME, build_job, load_synthetic_tables, write_dataset


@pytest.fixture
def name():
    return "popularity"


@pytest.fixture
def job(name):
    interactions, items = load_synthetic_tables(60)
    interactions[TIME] -= interactions[TIME] % DAY  # many ties, as in Amazon's logs
    return build_job("CARCA", write_dataset(interactions, items), use_attributes=name != "diffusion", **SMALL)


def get_history(interactions, target):
    """Latest first."""
    return interactions.items[target - min(interactions.positions[target], 50) : target][::-1].tolist()


def count_history_ends(interactions):
    counts = np.zeros(interactions.n_items)
    for user in range(interactions.n_users):
        for distance, item in enumerate(
            interactions.items[(interactions.users == user) & interactions.in_training][::-1]
        ):
            counts[item] += 0.8**distance
    return counts


def compute_popularity(job, target):
    interactions = job.data.interactions
    training = sorted(
        (time, item)
        for time, item, in_training in zip(
            interactions.times, interactions.items, interactions.in_training, strict=True
        )
        if in_training
    )
    last_times = [training[(len(training) - 1) * period // 1024][0] for period in range(1, 1025)]
    period_ends = [-math.inf, *(time for time in last_times if time < interactions.times[target])]
    spans = [
        (-math.inf, math.inf),
        *((period_ends[max(len(period_ends) - 1 - length, 0)], period_ends[-1]) for length in (4, 16, 64, 256)),
    ]
    counts = [Counter(item for time, item in training if start < time <= end) for start, end in spans]
    counts.insert(1, count_history_ends(interactions))
    return [[math.log(1 + 2 * count[item]) for count in counts] for item in range(interactions.n_items)]


def count_pairs(interactions, max_distance):
    pairs = np.zeros((interactions.n_items, interactions.n_items))
    for later in np.flatnonzero(interactions.in_training):
        for distance, first in enumerate(get_history(interactions, later)[:max_distance]):
            pairs[first, interactions.items[later]] += 0.8**distance
    return pairs


def compute_cooccurrence(job, target):
    interactions = job.data.interactions
    normalizers = np.sqrt(np.outer(interactions.training_counts + 3, interactions.training_counts + 3))
    adjacency, latest = count_pairs(interactions, 10) / normalizers, get_history(interactions, target)[:10]
    sums = [
        sum(0.7**distance * matrix[past] for distance, past in enumerate(latest)) for matrix in (adjacency, adjacency.T)
    ]
    return np.log(1 + 10 * np.column_stack([*sums, (count_pairs(interactions, 1) / normalizers)[latest[0]]]))


def compute_propagation(job, target):
    interactions = job.data.interactions
    pairs = count_pairs(interactions, 10) + count_pairs(interactions, 10).T
    adjacency = pairs / np.sqrt(np.outer(pairs.sum(1) + 0.1, pairs.sum(1) + 0.1))
    latest = list(enumerate(get_history(interactions, target)[:10]))
    mass = sum(0.7**distance * np.linalg.matrix_power(adjacency, 3)[past] for distance, past in latest)
    mass *= 2 * (interactions.training_counts > 0).sum()
    normalizers = (1 + 2 * interactions.training_counts) ** 1.6 / (1 + 2 * count_history_ends(interactions))
    return np.column_stack([np.log(1 + mass), mass / (mass + normalizers)])


def compute_similarity(job, target):
    tokens = np.hstack([encoded.tokens.toarray() for name, encoded in job.data.attributes.items() if name != "vector"])
    warm_tokens = tokens[job.data.interactions.training_counts > 0]
    tfidf = tokens * np.log((1 + len(warm_tokens)) / (1 + (warm_tokens > 0).sum(0))) * warm_tokens.any(0)
    tfidf /= np.linalg.norm(tfidf, axis=1, keepdims=True).clip(min=1e-9)
    cosines = tfidf @ tfidf[get_history(job.data.interactions, target)].T
    distance = np.arange(cosines.shape[1])
    return np.column_stack([cosines[:, 0], cosines @ 0.7**distance, np.average(cosines, 1, 0.95**distance)])


REFERENCES = {
    "popularity": compute_popularity,
    "neighbours": compute_cooccurrence,
    "likeness": compute_similarity,
    "diffusion": compute_propagation,
}


@pytest.mark.parametrize("name", REFERENCES)
def test_feature_matches_reference_for_catalog_and_candidates(job, name, monkeypatch):
    targets, feature = job.test.targets[::9], FEATURES[name](job.model.ensemble.inputs)
    batch, weights = job.model.build_batch(job.test.build_samples(targets)), torch.randn(len(feature.weight_names))
    features = torch.tensor(np.array([REFERENCES[name](job, target) for target in targets])).float()
    assert features.std(1).amax(0).min() > 0.01
    score = feature.create_scorer(weights)
    candidates = torch.randint(1, job.train.item_num, (len(targets), 40))
    single_batch = job.model.build_batch(job.test.build_samples(targets[:1]))
    assert_close(score(single_batch, None), features[:1] @ weights, atol=1e-4, rtol=0)
    for chunk_size in (2**23, 1):
        monkeypatch.setattr(graph_propagation, "_ROW_CHUNK_SIZE", chunk_size)
        monkeypatch.setattr(content_similarity, "MAX_ELEMENTS", chunk_size)
        assert_close(score(batch, None), features @ weights, atol=1e-4, rtol=0)
        assert_close(score(batch, candidates), (features @ weights).gather(1, candidates), atol=1e-4, rtol=0)


def test_recent_popularity_ignores_interactions_from_request_time_on(job):
    interactions = job.data.interactions
    batch = job.model.build_batch(job.test[:1])
    batch.request_times = torch.tensor([[np.median(interactions.times[interactions.in_training]).round() // DAY * DAY]])
    recent = torch.tensor([0.0, 0, 1, 1, 1, 1])
    before = Popularity(FeatureInputs(interactions, {}, "request")).create_scorer(recent)(batch, None)
    interactions.items[interactions.times >= batch.request_times.item()] = 1
    assert before.any() and torch.equal(
        Popularity(FeatureInputs(replace(interactions), {}, "request")).create_scorer(recent)(batch, None), before
    )


def test_cold_items_do_not_affect_popularity(job):
    interactions, batch, weights = job.data.interactions, job.model.build_batch(job.test[:9]), torch.randn(6)
    original, extended = (
        Popularity(FeatureInputs(replace(interactions, n_items=interactions.n_items + new_item_count), {}, "request"))
        for new_item_count in (0, 5000)
    )
    expected = torch.nn.functional.pad(original.create_scorer(weights)(batch, None), (0, 5000))
    assert_close(extended.create_scorer(weights)(batch, None), expected)
    assert extended._cumulative.shape == original._cumulative.shape


@pytest.mark.parametrize("name", REFERENCES)
def test_feature_is_invariant_to_long_padding(job, name):
    batch, feature = job.model.build_batch(job.test[:3]), FEATURES[name](job.model.ensemble.inputs)
    score = feature.create_scorer(torch.ones(len(feature.weight_names)))
    padded = replace(batch, items=torch.nn.functional.pad(batch.items, (0, 2000)))
    assert_close(score(padded, None), score(batch, None))
