import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from recbole_carca import Recommender
from recbole_carca.ensemble.features import graph_propagation
from recbole_carca.ensemble.fitting import fit_conditional_logit
from recbole_carca.training import sequence_trainer
from tests.support import (
    DAY,
    ITEM,
    SMALL,
    START,
    TIME,
    USER,
    build_job,
    load_synthetic_tables,
    run_training,
    write_dataset,
)

FROZEN = SMALL | {"epochs": 1, "learning_rate": 1e-9}  # the network keeps its initial weights


def stack_weights(model):
    return torch.stack(list(model.ensemble.get_weights().values()))


def list_features(model):
    """List the features that have weights, fitted or not."""
    return list(dict.fromkeys(name.partition(":")[0] for name in model.ensemble.get_weights()))[1:]


def test_conditional_logit_recovers_true_weights():
    torch.manual_seed(0)
    features, weights = torch.randn(4000, 12, 3) * torch.tensor([3, 1, 0.1]), torch.tensor([0.3, -1, 10])
    valid_mask = torch.rand(4000, 12) < torch.tensor([1.0] + [0.7] * 11)
    target_index = (features @ weights).masked_fill(~valid_mask, -torch.inf).softmax(1).multinomial(1)[:, 0]
    assert_close(fit_conditional_logit(features, valid_mask, target_index).float(), weights, rtol=0.08, atol=0)
    constant = torch.cat([features, torch.ones(4000, 12, 1)], dim=2)
    assert fit_conditional_logit(constant, valid_mask, target_index)[3] == 0


def write_rule_dataset(feature):
    """Only `feature` predicts the next of 200 items."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        item, months = rng.integers(200), rng.integers(20) + np.arange(8)
        for month in months:
            if feature == "popularity":  # ten items are popular each month
                item = month % 20 * 10 + rng.integers(10)
            else:
                item = (item + 1) % 200 if feature == "neighbours" else item % 10 + 10 * rng.integers(20)
            rows.append((f"u{user}", item, START + (30 * month + rng.integers(30)) * DAY))
    return write_dataset(rows, {ITEM: range(200), "brand:token": np.arange(200) % 10})


@pytest.mark.parametrize("feature", ["popularity", "neighbours", "likeness", "diffusion"])
def test_feature_learns_its_rule_with_frozen_network(feature):
    def measure_hit_rate(evidence):
        overrides = FROZEN | {"topk": [20], "exclude_seen": False, "evidence": evidence}
        overrides["use_attributes"] = feature != "diffusion"
        return run_training("CARCA", write_rule_dataset(feature), **overrides)["test_result"]["hit@20"]

    assert measure_hit_rate([feature]) > 0.7
    assert measure_hit_rate([]) < 0.4


def test_holdout_is_excluded_from_network_targets_and_counts(monkeypatch):
    job, targets = build_job("CTA", "synthetic", epochs=1, **SMALL), []
    plan_epoch = sequence_trainer.plan_epoch

    def record_targets(*arguments, **options):
        steps = plan_epoch(*arguments, **options)
        for (windows,) in steps:
            for start, length in zip(windows.starts, windows.lengths, strict=True):
                targets.extend(range(start + 1, start + 1 + length))
        return steps

    monkeypatch.setattr(sequence_trainer, "plan_epoch", record_targets)
    job.trainer.fit(job.train, saved=False)
    fitter = job.trainer._fitter
    assert len(fitter.holdout) == len(job.train) // 20
    assert sorted([*targets, *fitter.holdout]) == job.train.targets.tolist()
    assert fitter.interactions.training_counts.sum() == job.data.interactions.training_counts.sum() - len(
        fitter.holdout
    )


def test_small_holdout_disables_ensemble():
    job = build_job("CARCA", write_dataset(*load_synthetic_tables(30)), epochs=1, **SMALL)
    job.trainer.fit(job.train, saved=False)
    assert stack_weights(job.model).tolist() == [1] + [0] * 12 and not len(job.trainer._fitter.holdout)


@pytest.mark.parametrize("time_context", ["order", "past"])
def test_features_ignore_request_time_below_request_context(time_context):
    job = build_job(
        "CARCA", write_rule_dataset("popularity"), time_context=time_context, use_attributes=False, **FROZEN
    )
    job.trainer.fit(job.train, saved=False)
    samples = job.test[:]
    scores = job.model.eval().full_sort_predict(samples)
    samples["timestamp"] += 700 * DAY
    assert stack_weights(job.model)[1:].any() and torch.equal(job.model.full_sort_predict(samples), scores)


def test_held_out_interactions_affect_no_weight_or_score():
    def train_and_score(interactions, items):
        job = build_job("CARCA", write_dataset(interactions, items), epochs=1, **SMALL)
        job.trainer.fit(job.train, saved=False)
        return stack_weights(job.model), job.model.eval().full_sort_predict(job.train[:300])

    interactions, items = load_synthetic_tables(240)
    first = train_and_score(interactions, items)
    held_out = interactions.groupby(USER).cumcount(ascending=False) < 2
    interactions.loc[held_out, ITEM] = np.roll(interactions.loc[held_out, ITEM], 5)
    interactions.loc[held_out, TIME] += 400 * DAY
    assert first[0].all()
    assert_close(train_and_score(interactions, items), first, rtol=0, atol=0)


def write_news_dataset():
    """Items are short-lived. A third of the interactions repeat one of the user's last three."""
    rng, rows = np.random.default_rng(0), []
    for user in range(150):
        seen = []
        for day in np.sort(rng.uniform(0, 200, 40)):
            is_repeat = seen and rng.random() < 1 / 3
            seen.append(rng.choice(seen[-3:]) if is_repeat else int(4 * day) + rng.integers(30))
            rows.append((f"u{user}", seen[-1], START + int(day * DAY)))
    return write_dataset(rows)


def test_cold_history_items_are_recommended_under_temporal_split():
    def measure_hit_rate(model, **overrides):
        return run_training(model, write_news_dataset(), ["protocol/temporal"], **overrides)["test_result"]["hit@10"]

    recent = measure_hit_rate("Recent")
    assert measure_hit_rate("CARCA", epochs=4, **SMALL) > recent - 0.005
    assert measure_hit_rate("CARCA", epochs=4, evidence=[], repeat_bonus=False, **SMALL) < recent / 2


def test_repeat_fallback_is_inactive_for_static_catalog():
    job = build_job("CARCA", write_rule_dataset("likeness"), use_attributes=False, **FROZEN)
    job.trainer.fit(job.train, saved=False)
    samples, repeat_fallback = job.train[:50], job.model.ensemble.repeat_fallback
    samples["timestamp"] += 9000 * DAY
    scores = torch.randn(50, job.train.item_num)
    assert repeat_fallback.rates.any()
    assert_close(repeat_fallback(scores, job.model.build_batch(samples), None), scores, atol=0.15, rtol=0)


@pytest.mark.parametrize(("dataset", "files"), [(lambda: "synthetic", []), (write_news_dataset, ["protocol/temporal"])])
def test_all_scoring_paths_agree(dataset, files):
    job = build_job("AttentionRBM", dataset(), files, epochs=1, **SMALL)
    job.trainer.fit(job.train, saved=False)
    model, samples = job.model.eval(), job.test[:20]
    scores = model.full_sort_predict(samples)
    assert not torch.allclose(scores, model.create_network_scorer()(model.build_batch(samples), None), atol=0.1)
    candidates = torch.cat([torch.randint(1, scores.shape[1], (20, 6)), samples["item_id_list"][:, :2]], dim=1)
    assert_close(model.create_scorer()(samples, candidates), scores.gather(1, candidates), atol=1e-4, rtol=0)
    expected = scores.gather(1, samples["item_id"][:, None])[:, 0]
    assert_close(model.predict(samples), expected, atol=1e-4, rtol=0)
    assert sum(model.decompose_score(samples[:1]).values()) == pytest.approx(expected[0].item(), abs=1e-4)


def test_saved_run_keeps_repeat_rates():
    result = run_training("CTA", write_news_dataset(), ["protocol/temporal"], epochs=1, **SMALL)
    recommender = Recommender(result["run_dir"])
    assert list(recommender.recommend(items=["810"], at=START + 210 * DAY, topk=1)["item_id"]) == ["810"]
    assert recommender.explain(items=["810"], at=START + 210 * DAY).parts.idxmax() == "repeats"


def test_request_without_time_uses_latest_popularity():
    recommender = Recommender(
        run_training("CARCA", write_rule_dataset("popularity"), evidence=["popularity"], **FROZEN)["run_dir"]
    )

    def get_popularity_components(**request):
        return [recommender.explain(item=item, **request).parts["popularity"] for item in ("5", "45")]

    history = {"items": ["1", "2"], "times": [START, START + 20 * DAY]}
    assert get_popularity_components(**history) == get_popularity_components(**history, at=START + 9000 * DAY)
    assert get_popularity_components(**history) != get_popularity_components(**history, at=START + 21 * DAY)


def test_default_diffusion_requires_small_dataset_without_tokens(monkeypatch):
    def uses_diffusion(**overrides):
        return "diffusion" in list_features(build_job("CTA", "synthetic", **overrides).model)

    assert uses_diffusion(use_attributes=False) and not uses_diffusion()
    monkeypatch.setattr(graph_propagation, "MAX_INTERACTIONS", 1000)
    assert not uses_diffusion(use_attributes=False)


@pytest.mark.parametrize("values", [range(2000), ["news"] * 2000])
def test_uninformative_column_disables_no_feature(values):
    write_news_dataset()
    pd.DataFrame({ITEM: range(2000), "title:token": values}).to_csv("dataset/toy/toy.item", sep="\t", index=False)
    job = build_job("CTA", "toy")
    assert job.data.attributes and job.model.ensemble.repeat_fallback
    assert list_features(job.model) == ["popularity", "neighbours", "diffusion"]


def test_likeness_is_skipped_for_dense_attributes():
    interactions, items = load_synthetic_tables()
    assert "likeness" not in list_features(
        build_job("CTA", write_dataset(interactions, items[[ITEM, "vector:float_seq"]])).model
    )
