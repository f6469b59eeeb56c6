"""Each built-in sequential and general model runs by name with its defaults, or is rejected before loading data."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from recbole_carca import InputError, registry
from recbole_carca.inference.evaluate import evaluate_run
from tests.support import (
    build_job,
    compute_gradients,
    generate_random_interactions,
    load_synthetic_tables,
    read_ranks,
    run_command,
    run_training,
    write_dataset,
)

REJECTED = {"GRU4RecKG": "knowledge graph", "KSR": "knowledge graph"} | ({} if find_spec("faiss") else {"NCL": "faiss"})


@pytest.mark.parametrize("model", [name for name in registry.list_builtin_models() if name not in REJECTED])
def test_builtin_model_trains_and_recommends_on_shared_split(model, capsys):
    user_count = {"DGCF": 200, "RaCT": 16}.get(model, 8)  # these need more
    dataset = write_dataset(*load_synthetic_tables(user_count))
    result, reference = run_training(model, dataset, epochs=1), run_training("Pop", dataset)
    assert result["data_hash"] == reference["data_hash"] and result["protocol"]["time_context"] == "order"
    assert read_ranks(result)[["user_id", "item_id"]].equals(read_ranks(reference)[["user_id", "item_id"]])
    assert read_ranks(result)["rank"].astype(int).nunique() > 2
    assert evaluate_run(result["run_dir"])["test_result"] == result["test_result"]
    capsys.readouterr()
    assert run_command("recommend", result["run_dir"], "--user=u001", "--topk=2", "--format=json") == 0
    assert [row["rank"] for row in json.loads(capsys.readouterr().out)] == [1, 2]
    assert {path.name for path in Path().iterdir()} == {"dataset", "saved"}


def test_fearec_terminates_on_identical_histories(monkeypatch):
    draws = iter(range(1000))
    monkeypatch.setattr("random.choice", lambda rows: rows[next(draws) % len(rows)])  # so that a loop fails, not hangs
    duplicates = [(user, f"rare{step}", step) for user in "ab" for step in range(5)]
    assert (
        len(
            run_training("FEARec", write_dataset(generate_random_interactions(4, 20, 5) + duplicates), epochs=1)[
                "epochs"
            ]
        )
        == 1
    )


def test_repeatnet_sparse_map_matches_dense_map(monkeypatch):
    job = build_job("RepeatNet", write_dataset(*load_synthetic_tables(8)))
    model, batch = job.model.eval(), job.train[:32]
    actual = model.full_sort_predict(batch), compute_gradients(model.calculate_loss(batch), model)
    module = sys.modules[type(model).__module__]
    monkeypatch.setattr(module, "build_map", module.dense_map)
    torch.testing.assert_close(
        actual, (model.full_sort_predict(batch), compute_gradients(model.calculate_loss(batch), model))
    )


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_loader_workers_do_not_change_result():
    dataset = write_dataset(*load_synthetic_tables(8))
    expected, actual = (run_training("GRU4Rec", dataset, epochs=1, worker=count)["test_result"] for count in (0, 1))
    assert actual == expected


def test_model_import_leaves_anomaly_detection_disabled():
    registry.get_model_spec("SINE")
    assert not torch.is_anomaly_enabled()


@pytest.mark.parametrize("model", REJECTED)
def test_unrunnable_model_error_names_requirement(model):
    with pytest.raises(InputError, match=REJECTED[model]):
        run_training(model, "synthetic")


@pytest.mark.parametrize(
    "model, overrides",
    [("LDiffRec", {"n_cate": 2}), ("NAIS", {"pretrain_path": "a.pth"}), ("NeuMF", {"use_pretrain": True})],
)
def test_keys_that_load_pickles_are_rejected(model, overrides):
    with pytest.raises(InputError, match="pickle"):
        run_training(model, "synthetic", **overrides)


def test_metrics_k_above_catalog_size_is_rejected():
    with pytest.raises(InputError, match="metrics_k=100 is more than the 82 items"):
        run_training("RaCT", write_dataset(*load_synthetic_tables(8)))


def test_attribute_model_reports_and_requires_attributes():
    result = run_training("SASRecF", write_dataset(*load_synthetic_tables(8)), epochs=1)
    assert result["protocol"]["attributes"] == ["title", "category", "tags", "price"]
    with pytest.raises(InputError, match="needs item attributes"):
        run_training("SASRecF", write_dataset(generate_random_interactions(9, 20, 5), name="ids_only"))


@pytest.mark.parametrize("model", ["GRU4Rec", "BPR", "ItemKNN"])
def test_builtin_model_learns_item_clusters(model):
    interactions = [
        (f"u{user}", f"i{user % 10}-{(user // 10 + step) % 8}", step) for user in range(80) for step in range(7)
    ]
    result = run_training(
        model, write_dataset(interactions), epochs=8, eval_step=8, train_batch_size=64, learning_rate=0.02, topk=[3]
    )
    assert result["test_result"]["hit@3"] > 0.8
