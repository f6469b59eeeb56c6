"""The contract of every native model. To test a new model, add it to VARIANTS."""

import copy

import numpy as np
import pytest
import torch
from recbole.model.abstract_recommender import SequentialRecommender
from torch.testing import assert_close

from recbole_carca.data.batching import Windows
from recbole_carca.models import objective
from tests.support import (
    DAY,
    ENSEMBLE_USER_COUNT,
    ITEM,
    SMALL,
    SMALL_PAPER,
    TIME,
    USER,
    build_job,
    compute_gradients,
    load_synthetic_tables,
    perturb_parameters,
    write_dataset,
)

FIELDS = {"context_fields": ["action", "rating", "review"], "request_fields": ["device"]}
VARIANTS = {
    "carca": ("CARCA", [], SMALL),
    "carca, date": ("CARCA", [], SMALL | {"time_context": "date", "number_encoding": "continuous"}),
    "carca, paper": ("CARCA", ["paper/carca_beauty"], SMALL_PAPER),
    "sasrec++": ("CARCA", ["paper/sasrec_pp"], SMALL_PAPER),
    "cta": ("CTA", [], SMALL | {"window_size": 4}),
    "cta, untied": ("CTA", [], SMALL | {"tied_embeddings": False, "kernel_mixture": "local"}),
    "cta, paper": ("CTA", ["paper/cta"], SMALL),
    "rbm": ("AttentionRBM", [], SMALL),
}
# The published CARCA sees a whole window at once, and absolute positions count from the window's end.
SINGLE_PASS_VARIANTS = [variant for variant in VARIANTS if variant not in ("carca, paper", "sasrec++")]
MODELS = ["CARCA", "CTA", "AttentionRBM"]


def build_variant(variant, interactions=None, **overrides):
    default_interactions, items = load_synthetic_tables()
    model, files, variant_overrides = VARIANTS[variant]
    dataset = write_dataset(default_interactions if interactions is None else interactions, items)
    return build_job(model, dataset, files, **(variant_overrides | FIELDS | overrides))


@pytest.fixture(params=VARIANTS)
def scored_samples(request):
    job = build_variant(request.param)
    model, samples = perturb_parameters(job.model).requires_grad_(False), job.test[:12]
    scores = model.full_sort_predict(samples)
    assert isinstance(model, SequentialRecommender)
    assert scores.shape == (12, job.test.item_num) and scores.std(1).min() > 1e-3 and scores.std(0).median() > 1e-3
    return model, samples, scores


def test_scores_are_invariant_to_padding(scored_samples):
    model, samples, scores = scored_samples
    lengths = samples["item_length"]
    assert len(lengths.unique()) > 3
    for row in range(4):
        assert_close(model.full_sort_predict(samples[row : row + 1]), scores[row : row + 1])
    padding = torch.arange(samples["item_id_list"].shape[1]) >= lengths[:, None]
    for name in samples.columns:
        if name.endswith("_list"):
            samples[name][padding] = 1
    assert_close(model.full_sort_predict(samples), scores)


def test_scores_use_only_time_and_request_fields_of_target(scored_samples):
    model, samples, scores = scored_samples
    for name in samples.columns:
        if not name.endswith("_list") and name not in ("item_length", "timestamp", "device"):
            samples[name] = samples[name].roll(1, 0)
    assert_close(model.full_sort_predict(samples), scores)
    samples["device"] = 3 - samples["device"]
    assert not torch.allclose(model.full_sort_predict(samples), scores)


def test_history_context_affects_scores(scored_samples):
    model, samples, scores = scored_samples
    samples["action_list"] = (3 - samples["action_list"]) % 3
    assert not torch.allclose(model.full_sort_predict(samples), scores)


def test_scores_are_invariant_to_candidate_set_and_chunking(scored_samples, monkeypatch):
    model, samples, scores = scored_samples
    candidates = torch.cat([torch.randint(1, scores.shape[1], (12, 6)), samples["item_id_list"][:, :2]], dim=1)
    assert_close(model.create_scorer()(samples, candidates), scores.gather(1, candidates))
    for column in (0, -1):  # a random item, and a seen one
        samples["item_id"] = candidates[:, column]
        assert_close(model.predict(samples), scores.gather(1, candidates)[:, column])
    monkeypatch.setattr(objective, "_CACHE_CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(objective, "_MIN_CANDIDATE_CHUNK_SIZE", 7)
    with torch.no_grad():
        assert_close(model.full_sort_predict(samples), scores)


def test_deep_copy_is_independent(scored_samples):
    model, samples, scores = scored_samples
    clone = copy.deepcopy(model)
    perturb_parameters(model.requires_grad_(True))
    assert_close(clone.full_sort_predict(samples), scores)


@pytest.mark.parametrize("variant", SINGLE_PASS_VARIANTS)
def test_window_loss_equals_sum_of_prefix_losses(variant, monkeypatch):
    """This implies that no position attends to a later interaction."""
    job = build_variant(variant, loss_type="CE")
    model, interactions = perturb_parameters(job.model), job.data.interactions
    starts = interactions.offsets[1:7]
    lengths = np.diff(interactions.offsets)[1:7] - 3
    targets = np.concatenate([start + 1 + np.arange(length) for start, length in zip(starts, lengths, strict=True)])
    samples = job.train.build_samples(targets)
    scores = model.full_sort_predict(samples).masked_fill(
        torch.from_numpy(interactions.training_counts == 0), -torch.inf
    )
    reference_loss = torch.nn.functional.cross_entropy(scores, samples["item_id"], reduction="sum")
    expected = compute_gradients(reference_loss, model)

    assert_close(model.calculate_loss(samples) * len(targets), reference_loss)
    for element_count in (2**25, 2**12):  # whole, and in chunks that are recomputed for the gradient
        monkeypatch.setattr(objective, "_MEMORY_CHUNK_ELEMENTS", element_count)
        window_loss = model.compute_window_loss(
            job.train, Windows(starts, lengths, predicts_every_position=True, min_padded_length=24)
        )
        assert_close(window_loss, reference_loss)
        assert_close(compute_gradients(window_loss, model), expected)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("time_context", "expected"),
    [
        ("order", set()),
        ("past", {"gaps"}),
        ("request", {"gaps", "request"}),
        ("date", {"gaps", "request", "date"}),
    ],
)
def test_time_context_limits_time_inputs(model, time_context, expected):
    job = build_job(model, write_dataset(*load_synthetic_tables()), time_context=time_context, **SMALL)
    module = perturb_parameters(job.model).requires_grad_(False)
    scores = module.full_sort_predict(job.test[:])
    changes = {
        "gaps": lambda request, history: (request, history - 9 * DAY * (torch.arange(50) < 3)),
        "request": lambda request, history: (request + 70 * DAY, history),
        "date": lambda request, history: (request - 70 * DAY, history - 70 * DAY),
    }
    actual = set()
    for name, change in changes.items():
        samples = job.test[:]
        samples["timestamp"], samples["timestamp_list"] = change(samples["timestamp"], samples["timestamp_list"])
        if not torch.allclose(module.full_sort_predict(samples), scores):
            actual.add(name)
    assert actual == expected


def train_and_score(variant, interactions, **overrides):
    """Return the weights, and the scores of training samples, whose histories hold no held-out interaction."""
    evidence = ["popularity", "neighbours", "likeness" if "rbm" in variant else "diffusion"]
    job = build_variant(variant, interactions, epochs=1, eval_step=0, evidence=evidence, **overrides)
    job.trainer.fit(job.train, saved=False)
    assert job.model.ensemble.list_active_features() == evidence
    return job.model.state_dict() | {"scores": job.model.eval().full_sort_predict(job.train[::10])}


@pytest.mark.parametrize("variant", VARIANTS)
def test_training_is_deterministic_and_ignores_held_out_interactions(variant):
    interactions, _ = load_synthetic_tables(ENSEMBLE_USER_COUNT)
    expected = train_and_score(variant, interactions)
    held_out = interactions.groupby(USER).cumcount(ascending=False) < 2
    interactions.loc[held_out, ITEM] = np.roll(interactions.loc[held_out, ITEM], 5)
    interactions.loc[held_out, TIME] += 400 * DAY
    interactions.loc[held_out, ["rating:float", "action:token", "device:token", "review:token_seq"]] = [99, *"xyz"]
    assert_close(train_and_score(variant, interactions, exclude_seen=True), expected, rtol=0, atol=0)
    other = train_and_score(variant, interactions, seed=1)
    assert not torch.equal(other["items.id_embedding"], expected["items.id_embedding"])


@pytest.mark.parametrize("variant", ["carca", "cta", "rbm"])
def test_only_training_reviews_affect_scores(variant):
    def compute_scores(interactions):
        job = build_variant(variant, interactions, context_fields=[], review_field="review", review_size=8, epochs=1)
        job.trainer.fit(job.train, saved=False)
        assert "review" in job.model.attribute_names and job.model.ensemble.list_active_features()
        return job.model.eval().full_sort_predict(job.test[:])

    interactions, _ = load_synthetic_tables(ENSEMBLE_USER_COUNT)
    first = compute_scores(interactions)
    from_end = interactions.groupby(USER).cumcount(ascending=False)
    interactions.loc[from_end < 2, "review:token_seq"] = "works well and best rope"
    assert torch.equal(compute_scores(interactions), first)
    interactions.loc[from_end == 2, "review:token_seq"] = "works well and best rope"
    assert not torch.allclose(compute_scores(interactions), first)


@pytest.mark.parametrize("variant", ["carca", "cta", "cta, paper", "rbm"])
def test_bfloat16_gradient_approximates_float32_gradient(variant):
    job = build_variant(variant, loss_type="CE", dropout_prob=0, id_dropout_prob=0)
    model, samples = job.model.eval(), job.train[:200]
    exact = torch.cat([gradient.flatten() for gradient in compute_gradients(model.calculate_loss(samples), model)])
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.calculate_loss(samples)
    approximate = torch.cat([gradient.flatten() for gradient in compute_gradients(loss, model)])
    assert torch.cosine_similarity(approximate, exact, dim=0) > 0.99
