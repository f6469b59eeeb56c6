"""The batched preference model against a single-user reference implementation of the equations in docs/search.md."""

from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, logit, logsumexp, softmax

from recbole_carca.search.methods import METHODS
from recbole_carca.search.models import preference
from recbole_carca.search.models.preference import compute_fitness, fit_weighted_line
from recbole_carca.search.models.rbm import BatchedRBM, TrainingExamples
from tests.search.synthetic_data import (
    RATING,
    build_tables,
    build_user_batch,
    get_all_items,
    select_all_users,
)
from tests.support import USER, write_dataset

HIDDEN_SIZE, LEARNING_RATE = 6, 0.05


def generate_noise(*shape):
    """Return numbers in [0, 1) that depend only on their index, so that they are the same in any batch."""
    indices = sum((axis + 1) * prime for axis, prime in zip(np.indices(shape), (12.9898, 78.233), strict=False))
    return np.sin(indices) * 43758.5453 % 1


def patch_random_numbers():
    def rand(shape, generator):
        return torch.from_numpy(generate_noise(*shape[1:])).float().expand(shape).clone()

    return patch.multiple(
        torch,
        rand=rand,
        randn=lambda shape, generator: 4 * rand(shape, generator) - 2,
        randint=lambda high, shape, generator: (rand(shape, generator) * high).long(),
    )


class ReferenceRBM:
    def __init__(self, examples):
        self.w = 0.01 * (4 * generate_noise(examples.shape[1], HIDDEN_SIZE) - 2)
        self.a, self.b = logit(examples.mean(0).clip(0.01, 0.99)), np.zeros(HIDDEN_SIZE)

    def compute_hidden(self, x):
        return expit(self.b + x @ self.w)

    def compute_visible(self, h):
        return expit(self.a + h @ self.w.T)

    def reconstruct(self, x):
        return self.compute_visible(self.compute_hidden(x))

    def compute_joint_energy(self, x, h):
        return -x @ self.a - h @ self.b - (x @ self.w * h).sum(-1)

    def compute_energy(self, x):
        return self.compute_joint_energy(x, self.compute_hidden(x))

    def compute_free_energy(self, x):
        return -logsumexp(
            [-self.compute_joint_energy(x, np.array(h)) for h in product([0, 1], repeat=HIDDEN_SIZE)], axis=0
        )

    def train(self, examples, epochs):
        dw = da = db = 0
        shuffled = examples[generate_noise(len(examples)).argsort()]
        for _, start in product(range(epochs), range(0, len(examples), 16)):
            x = shuffled[start : start + 16]
            h0 = self.compute_hidden(x)
            x1 = self.compute_visible(generate_noise(*h0.shape) < h0)
            h1 = self.compute_hidden(x1)
            dw = 0.5 * dw + (x.T @ h0 - x1.T @ h1) / len(x) - 1e-4 * self.w
            da, db = 0.5 * da + (x - x1).mean(0), 0.5 * db + (h0 - h1).mean(0)
            self.w, self.a, self.b = (
                self.w + LEARNING_RATE * dw,
                self.a + LEARNING_RATE * da,
                self.b + LEARNING_RATE * db,
            )
        return self


class ReferenceModel:
    def __init__(self, attention, contrast, energy):
        self.attention, self.contrast, self.energy, self.rbms = attention, contrast, energy, {}

    def fit(self, positives, negatives, epochs):
        if self.attention:
            self.w = self._train_rbm("attention", positives, epochs).reconstruct(positives).mean(0)
        self.p = (
            self._train_rbm("positive", self.apply_attention(positives), epochs)
            .reconstruct(self.apply_attention(positives))
            .mean(0)
            .clip(0.01, 0.99)
        )
        self.q = (
            self._train_rbm("negative", self.apply_attention(negatives), epochs)
            .reconstruct(self.apply_attention(negatives))
            .mean(0)
            .clip(0.01, 0.99)
        )
        return self

    def _train_rbm(self, name, examples, epochs):
        return self.rbms.setdefault(name, ReferenceRBM(examples)).train(examples, epochs)

    def apply_attention(self, x):
        if not self.attention:
            return x
        attention = softmax(self.rbms["attention"].reconstruct(self.w * x) * self.w, axis=1)
        z = np.minimum(1, x.shape[1] * attention * self.w * x)
        return z if self.attention == "paper" else (x + z) / 2

    def compute_model_energy(self, x):
        positives, negatives = (
            self.energy(self.rbms[name], self.apply_attention(x)) for name in ("positive", "negative")
        )
        return positives - negatives if self.contrast else positives


@given(st.lists(st.integers(0, 40), min_size=1, max_size=4), st.integers(0, 99))
def test_batched_rbm_training_matches_reference(counts, seed):
    rng = np.random.default_rng(seed)
    vectors, mask = rng.random((len(counts), max(*counts, 1), 5)), rng.random(len(counts)) < 0.8
    training_examples, rbms = (
        TrainingExamples(torch.from_numpy(vectors).float(), torch.tensor(counts)),
        BatchedRBM(len(counts), 5, HIDDEN_SIZE, LEARNING_RATE, None),
    )
    with patch_random_numbers():
        rbms.reset_parameters(torch.ones(len(counts), dtype=torch.bool), training_examples)
        rbms.train(torch.from_numpy(mask), training_examples, 3)
    assert rbms.compute_energy(training_examples.vectors).isfinite().all()
    for user in np.flatnonzero(counts):
        examples = vectors[user, : counts[user]]
        reference = ReferenceRBM(examples).train(examples, 3 * mask[user])
        assert_allclose(rbms.weights[user], reference.w, atol=2e-6)
        assert_allclose(
            rbms.reconstruct(training_examples.vectors)[user], reference.reconstruct(vectors[user]), atol=1e-5
        )
        assert_allclose(
            rbms.compute_energy(training_examples.vectors)[user], reference.compute_energy(vectors[user]), atol=1e-4
        )
        assert_allclose(
            rbms.compute_free_energy(training_examples.vectors)[user],
            reference.compute_free_energy(vectors[user]),
            atol=1e-4,
        )


def test_training_learns_unit_correlations():
    """All four patterns have the same marginals, so only the hidden layer can distinguish them."""
    patterns = torch.tensor([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1.0]]).repeat_interleave(2, 1)
    examples = torch.stack([patterns[:2], patterns[2:]]).repeat(1, 16, 1)
    training_examples, rbms, both = (
        TrainingExamples(examples, torch.tensor([32, 32])),
        BatchedRBM(2, 8, 8, 0.1, torch.Generator().manual_seed(0)),
        torch.tensor([True, True]),
    )
    rbms.reset_parameters(both, training_examples)
    rbms.train(both, training_examples, 150)
    first, second = rbms.compute_free_energy(patterns.expand(2, -1, -1))
    assert first[:2].max() + 2 < first[2:].min()
    assert second[2:].max() + 2 < second[:2].min()


@pytest.fixture
def make_user_batch():
    """User 1 has no positive rating, and user 2 has no negative rating."""
    interactions, items = build_tables(n_users=8)
    interactions.loc[interactions[USER] == "u01", RATING] = interactions[RATING].clip(upper=3)
    interactions.loc[interactions[USER] == "u02", RATING] = 5
    config = {"hidden_size": HIDDEN_SIZE, "epochs": 4, "update_epochs": 2, "review_field": "review", "review_size": 3}
    return lambda **overrides: build_user_batch(write_dataset(interactions, items), [0, 1, 2, 3], **config | overrides)


def split_examples(x, items, values):
    positives = values >= 4 if (values >= 4).any() else values == values.max()
    negatives = items[~positives]
    if len(negatives) < 5:
        negatives = np.concatenate([negatives, (generate_noise(32).astype(np.float32) * len(x)).astype(int)])
    return x[items[positives]], x[negatives]


def get_user_ratings(history, user):
    valid_mask = history.valid_mask[user]
    return history.items[user, valid_mask].numpy(), history.values[user, valid_mask].numpy()


@pytest.mark.parametrize(
    ("name", "text", "attention", "contrast"),
    [
        ("AtRBM-MsH", True, "paper", False),
        ("RBM-MsH", True, None, False),
        ("RBMAEDA", False, None, False),
        ("DRBM", False, None, True),
    ],
)
def test_paper_models_match_reference_after_fit_and_update(make_user_batch, name, text, attention, contrast):
    user_batch, history = make_user_batch(rating_map="range")
    features, items = user_batch.features, get_all_items(user_batch)
    x = torch.cat([features.tags, features.text.embeddings] if text else [features.tags], 1).double().numpy()
    early_history = history.gather_columns(torch.arange(20).expand(4, -1))
    with patch_random_numbers():
        model = METHODS[name].surrogate(user_batch)
        model.fit(early_history, select_all_users(user_batch), select_all_users(user_batch))
        model.fit(history, select_all_users(user_batch), reset_mask=torch.tensor([False, False, False, True]))
    for user in range(4):
        reference = ReferenceModel(attention, contrast, ReferenceRBM.compute_energy)
        if user < 3:
            reference.fit(*split_examples(x, *get_user_ratings(early_history, user)), epochs=4)
        energy = reference.fit(
            *split_examples(x, *get_user_ratings(history, user)), epochs=2 if user < 3 else 4
        ).compute_model_energy(x)
        assert_allclose(model.score(items)[user], -energy, atol=1e-4)
        assert_allclose(model.get_feature_probabilities()[user], reference.p[: features.tags.shape[1]], atol=1e-5)
        ratings = 1 + 4 * (energy.max() - energy) / np.ptp(energy)
        assert_allclose(model.predict(items, items >= 0)[user], ratings, atol=1e-3)


def test_attention_rbm_matches_reference(make_user_batch):
    user_batch, history = make_user_batch(prior_examples=3)
    items, rating_log = get_all_items(user_batch), user_batch.features.statistics.rating_log
    with patch_random_numbers():
        model = METHODS["AttentionRBM"].surrogate(user_batch)
        model.fit(history, select_all_users(user_batch), select_all_users(user_batch))
    positive_prior, negative_prior = model.visible.prior_vectors.numpy()
    for user in range(4):
        x, (rated, values) = model.visible(items)[user].double().numpy(), get_user_ratings(history, user)
        positives = np.vstack([x[rated[values >= 4]], *[positive_prior] * 3])
        negatives = np.vstack([x[rated[values < 4]], *[negative_prior] * 3])
        reference = ReferenceModel("residual", True, ReferenceRBM.compute_free_energy).fit(
            positives, negatives, epochs=4
        )
        scores = -reference.compute_model_energy(x)
        assert_allclose(model.score(items)[user], scores, atol=1e-4)
        sampling_probabilities = expit(
            logit(positives.mean(0).clip(0.01, 0.99))
            + preference.CONTRAST_WEIGHT * (logit(reference.p) - logit(reference.q))
        )
        assert_allclose(model.get_feature_probabilities()[user], sampling_probabilities[:-3], atol=1e-4)

        sampled_items = rating_log.items[(generate_noise(64).astype(np.float32) * len(rating_log.items)).astype(int)]
        mean = (values.sum() + 10 * rating_log.values.mean()) / (len(values) + 10)
        targets = [*values, *mean + model.visible.predict_offsets(items)[user, sampled_items].numpy()]
        weights = [1] * len(values) + [preference.PSEUDO_RATING_WEIGHT / 64] * 64
        line = np.polyfit(scores[[*rated, *sampled_items]], targets, 1, w=np.sqrt(weights))
        assert_allclose(model.predict(items, items >= 0)[user], np.polyval(line, scores), atol=1e-3)


def test_fit_skips_users_outside_update_mask(make_user_batch):
    user_batch, history = make_user_batch()
    model = METHODS["AttentionRBM"].surrogate(user_batch)
    model.fit(history, select_all_users(user_batch), select_all_users(user_batch))
    before = model.score(get_all_items(user_batch))
    model.fit(history, update_mask=torch.tensor([True, False, True, False]), reset_mask=~select_all_users(user_batch))
    assert (model.score(get_all_items(user_batch)) == before).all(1).tolist() == [False, True, False, True]


def test_history_is_truncated_to_max_ratings(make_user_batch):
    user_batch, history = make_user_batch(max_ratings=7)
    model = METHODS["DRBM"].surrogate(user_batch)
    model.fit(history, select_all_users(user_batch), select_all_users(user_batch))
    assert model.history.items.tolist() == [get_user_ratings(history, user)[0][-7:].tolist() for user in range(4)]


def test_equal_scores_give_half_fitness_and_zero_slope():
    scores = torch.tensor([[2.0, 2, 9], [1, 3, 2]])
    valid_mask = torch.tensor([[True, True, False], [True, True, True]])
    assert compute_fitness(scores, valid_mask).tolist() == [[0.5, 0.5, 0.5], [0, 1, 0.5]]
    intercepts, slopes = fit_weighted_line(scores, torch.tensor([[1.0, 4, 5], [1, 5, 3]]), valid_mask.float())
    assert_allclose(torch.cat([intercepts, slopes], 1), [[2.5, 0], [-1, 2]], atol=1e-6)
