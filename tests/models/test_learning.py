"""Each network learns a synthetic rule from the input that encodes it, and scores at chance on random data."""

import numpy as np
import pandas as pd
import pytest

from tests.support import DAY, ITEM, START, TIME, USER, generate_random_interactions, run_training, write_dataset

MODELS = ["CARCA", "CTA", "AttentionRBM"]
QUICK = {"hidden_size": 32, "inner_size": 64, "dropout_prob": 0.1, "learning_rate": 0.01, "enable_amp": False}


def measure_hit_rate(model, dataset, k, epochs, files=(), **overrides):
    overrides = QUICK | {"evidence": [], "epochs": epochs, "eval_step": epochs, "topk": [k]} | overrides
    return run_training(model, dataset, files, **overrides)["test_result"][f"hit@{k}"]


def write_brand_dataset():
    """Each user has one of 30 brands. No item occurs twice, so ids are uninformative."""
    interactions = [(f"u{user}", f"i{user}-{step}", START + step * DAY) for user in range(150) for step in range(6)]
    items = {
        ITEM: [item for _, item, _ in interactions],
        "brand:token": [f"b{row // 6 % 30}" for row in range(len(interactions))],
    }
    return write_dataset(interactions, items)


def write_gap_dataset(seconds_per_unit=1):
    """Items are uniform, except that a cue is followed by "soon" after a minute or so, or "late" after a month or so.

    Gaps are random enough that neither the weekday nor the hour helps.
    """
    rng, interactions = np.random.default_rng(0), []
    for user in range(200):
        time = START + rng.integers(100 * DAY)
        for step in range(15 if user % 5 == 0 else 6):
            is_short_gap = rng.random() < 0.5
            time += rng.integers(30, 90) if is_short_gap else rng.integers(20 * DAY, 40 * DAY)
            item = [f"i{rng.integers(10)}", "cue", "soon" if is_short_gap else "late"][step % 3]
            interactions.append((f"u{user}", item, (time - START * (seconds_per_unit > 1)) / seconds_per_unit))
    return write_dataset(interactions)


@pytest.mark.parametrize("model", MODELS)
def test_model_learns_attribute_rule(model):
    dataset = write_brand_dataset()
    assert measure_hit_rate(model, dataset, 30, epochs=4) > 0.9
    assert measure_hit_rate(model, dataset, 30, epochs=4, use_attributes=False) < 0.15


@pytest.mark.parametrize("model", MODELS)
def test_model_learns_time_gap_rule(model):
    dataset = write_gap_dataset()
    assert measure_hit_rate(model, dataset, 1, epochs=8) > 0.9
    assert measure_hit_rate(model, dataset, 1, epochs=8, time_context="past") < 0.62


def test_cta_kernels_learn_time_gap_in_any_unit():
    assert measure_hit_rate("CTA", write_gap_dataset(seconds_per_unit=DAY), 1, epochs=8) > 0.9
    assert measure_hit_rate("CTA", write_gap_dataset(seconds_per_unit=DAY), 1, epochs=8, kernels=["constant"]) < 0.62
    assert measure_hit_rate("CTA", write_gap_dataset(), 1, epochs=8, kernels=["constant"]) < 0.62


@pytest.mark.parametrize("model", MODELS)
def test_model_learns_request_field_rule(model):
    interactions = pd.DataFrame(generate_random_interactions(150, 10, 6), columns=[USER, ITEM, TIME])
    interactions["aisle:token"] = interactions[ITEM]
    dataset = write_dataset(interactions)
    assert measure_hit_rate(model, dataset, 1, epochs=8, request_fields=["aisle"]) > 0.9
    assert measure_hit_rate(model, dataset, 1, epochs=8, context_fields=["aisle"]) < 0.35


@pytest.mark.parametrize("model", MODELS)
def test_random_data_scores_at_chance(model):
    dataset = write_dataset(generate_random_interactions(600, 55, 6))
    # 10 of 50 unseen items; the standard error is 0.016.
    assert measure_hit_rate(model, dataset, 10, epochs=3, evidence=["popularity", "neighbours"]) == pytest.approx(
        0.2, abs=0.05
    )


def write_chain_dataset():
    steps = [(user, step) for user in range(120) for step in range(5 + user % 7)]
    return write_dataset([(f"u{u}", f"i{(u + step) % 30}", START + (u // 30 + step) * DAY) for u, step in steps])


PAPER = {"feature_size": 32, "n_heads": 1, "train_batch_size": 16, "attn_dropout_prob": 0.0, "n_layers": 1}
VARIANTS = [
    ("CARCA", [], {"loss_type": "CE", "scoring": "cross", "epochs": 10}),
    ("CARCA", [], {"loss_type": "BCE", "scoring": "dot", "position_encoding": "absolute"}),
    ("CARCA", [], {"loss_type": "BPR", "negative_sampling": "unseen", "n_negatives": 2}),
    ("CARCA", ["paper/sasrec"], PAPER | {"feature_size": None, "epochs": 12}),
    ("CARCA", ["paper/sasrec_pp"], PAPER | {"epochs": 25}),
    ("CARCA", ["paper/carca_games"], PAPER | {"train_targets": "prefix", "loss_type": "CE", "epochs": 10}),
    ("CTA", [], {"loss_type": "NLL", "negative_sampling": "popularity", "n_negatives": 16}),
    ("CTA", [], {"loss_type": "BPR", "negative_sampling": "popularity", "tied_embeddings": False}),
    ("CTA", [], {"flat_attention": True, "kernel_mixture": "global", "kernels": ["linear", "constant"]}),
    ("CTA", ["paper/cta"], {"train_batch_size": 32, "n_layers": 1, "epochs": 8}),
    ("AttentionRBM", [], {"rbm_training": "cd", "cd_steps": 2}),
    ("AttentionRBM", [], {"rbm_training": "both", "feature_attention": False}),
    ("AttentionRBM", [], {"hidden_units": 0, "history_attention": False}),
]


@pytest.mark.parametrize(("model", "files", "overrides"), VARIANTS, ids=str)
def test_variant_learns_item_chain(model, files, overrides):
    assert (
        measure_hit_rate(model, write_chain_dataset(), 3, files=files, **({"epochs": 4} | overrides)) > 0.6
    )  # chance is 0.125


def test_only_rbm_uses_ratings_by_default():
    """After a liked item comes "more", and after a disliked one "less"."""
    rng, rows = np.random.default_rng(0), []
    for user in range(200):
        for step in range(0, 8, 2):
            rating, time = (
                rng.integers(1, 6),
                START + (user + step) * DAY,
            )  # otherwise the weekday would reveal the step
            rows.append((f"u{user}", f"i{rng.integers(10)}", time, rating))
            rows.append((f"u{user}", "more" if rating >= 4 else "less", time + DAY, rng.integers(1, 6)))
    dataset = write_dataset(pd.DataFrame(rows, columns=[USER, ITEM, TIME, "rating:float"]))
    assert measure_hit_rate("AttentionRBM", dataset, 1, epochs=6) > 0.9
    assert measure_hit_rate("AttentionRBM", dataset, 1, epochs=6, RATING_FIELD=None) < 0.72
    assert measure_hit_rate("CARCA", dataset, 1, epochs=6) < 0.72
