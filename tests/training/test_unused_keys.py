"""Every accepted key either changes a run or is reported. A key without an entry in `PROBES` fails these tests."""

import json
import logging
import sys
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import torch
from recbole.model.general_recommender import BPR

from recbole_carca import InputError, registry, run_recbole
from recbole_carca.config import loader
from recbole_carca.config.groups import DataConfig, EvaluationConfig
from recbole_carca.data.preparation import prepare_data
from recbole_carca.models.recbole_adapters import validate_runnable
from recbole_carca.models.scoring import open_scorer
from recbole_carca.training.job import TrainingJob
from recbole_carca.training.unused_keys import find_unused_keys
from recbole_carca.utils.paths import PROPERTIES_DIRECTORY
from tests.support import ITEM, QUIET, TIME, load_synthetic_tables, run_command, run_training, write_dataset

SAMPLING_ARGS = {"distribution": "uniform", "sample_num": 2, "alpha": 1, "dynamic": False, "candidate_num": 0}
# A valid value for each key, different from every model's default.
PROBES = {
    **{"rm_dup_inter": "first", "val_interval": {"rating": "[2,inf)"}, "filter_inter_by_user_or_item": True},
    **{"user_inter_num_interval": "[12,inf)", "item_inter_num_interval": "[2,inf)", "shuffle_ties": True},
    **{"filter_outliers": False},
    **{"time_unit": "order", "RATING_FIELD": None, "load_col": {"item": ["category"]}, "seq_len": {"tags": 1}},
    **{"unload_col": {"item": ["category"]}, "context_fields": ["action"], "request_fields": ["device"]},
    **{"number_encoding": "continuous", "number_bins": 3, "min_token_count": 12, "MAX_ITEM_LIST_LENGTH": 9},
    **{"time_context": "order", "seed": 1, "reproducibility": False, "epochs": 4, "train_batch_size": 3},
    **{"learner": "sgd", "learning_rate": 0.02, "weight_decay": 0.5, "clip_grad_norm": {"max_norm": 1e-4}},
    **{"train_neg_sample_args": SAMPLING_ARGS},
    **{"enable_amp": True, "eval_step": 0, "max_train_minutes": 1e-9, "eval_args": {"mode": "uni5"}, "eval_seed": 1},
    **{"exclude_seen": False, "min_history": 11, "metrics": ["Hit"], "topk": [3], "valid_metric": "MRR@10"},
    **{"tail_ratio": 0.5, "metric_decimal_place": 2, "gpu_id": "1", "checkpoint_dir": "other"},
    # The native models'
    **{"hidden_size": 12, "dropout_prob": 0.1, "use_attributes": False, "review_size": 5, "id_dropout_prob": 0.1},
    **{"repeat_bonus": False, "evidence": [], "loss_type": "BPR", "n_negatives": 7, "negative_sampling": "popularity"},
    **{"train_targets": "last", "id_penalty": 0.1, "adam_beta2": 0.5, "adam_epsilon": 0.1, "ema_decay": 0.0},
    **{"n_layers": 3, "n_heads": 4, "inner_size": 5, "attn_dropout_prob": 0.3, "feature_size": 6, "causal": False},
    **{"calendar_only": True, "position_encoding": "off", "residual": "multiplicative", "scoring": "dot"},
    **{"cross_size": 5, "cross_residual": False, "window_size": 3, "kernels": ["linear"], "kernel_mixture": "global"},
    **{"rnn_size": 3, "flat_attention": True, "use_positions": False, "tied_embeddings": False, "hidden_units": 4},
    **{"history_attention": False, "feature_attention": False, "liked_rating": 2, "rbm_training": "cd", "cd_steps": 3},
    # RecBole's
    **{"shuffle": False, "log_wandb": True, "wandb_project": "other", "loss_decimal_place": 2, "require_pow": True},
    **{"enable_scaler": True, "transform": "inverse_itemseq", "repeatable": False, "valid_metric_bigger": False},
    **{"kg_reverse_r": True, "entity_kg_num_interval": "[2,inf)", "relation_kg_num_interval": "[2,inf)"},
    **{"alias_of_entity_id": ["other"], "alias_of_relation_id": ["other"], "embedding_size": 6},
    **{"hidden_dropout_prob": 0.1, "hidden_act": "relu", "layer_norm_eps": 0.1, "initializer_range": 0.1},
    **{"k": 2, "shrink": 5.0, "mlp_hidden_size": [7], "latent_dimension": 6},
    **dict.fromkeys(["dataset", "data_path", "USER_ID_FIELD", "ITEM_ID_FIELD", "TIME_FIELD", "LABEL_FIELD"], "other"),
    **dict.fromkeys(["NEG_PREFIX", "LIST_SUFFIX", "ITEM_LIST_LENGTH_FIELD", "POSITION_FIELD"], "other"),
    **dict.fromkeys(["HEAD_ENTITY_ID_FIELD", "TAIL_ENTITY_ID_FIELD", "RELATION_ID_FIELD", "ENTITY_ID_FIELD"], "other"),
    **{"field_separator": ";", "seq_separator": ";", "encoding": "utf-16", "model": "Recent", "review_field": "review"},
    **{"stopping_step": 0, "worker": 1, "use_gpu": True, "state": "ERROR", "show_progress": True, "eval_batch_size": 7},
}  # fmt: skip
ARCHITECTURES = {"CARCA": "carca", "CTA": "cta"}
# A short run on 8 users cannot show their effects. `test_runtime_keys_take_effect` checks the first row.
UNOBSERVED_KEYS = {
    *("state", "show_progress", "eval_batch_size", "worker", "stopping_step"),
    "use_gpu",  # tests/cli/test_train.py
    *("review_field", "filter_outliers"),  # tests/data
    "evidence",  # tests/ensemble
}
BASE_OVERRIDES = QUIET | {
    "dataset": "toy",
    "epochs": 2,
    "enable_amp": False,
    "exclude_seen": True,
    "shuffle_ties": False,
}
# These determine the data and the protocol for every model, so each is tested with one model.
SHARED_KEY_MODELS = dict.fromkeys(["model", *DataConfig.model_fields, *EvaluationConfig.model_fields], "Pop")
SHARED_KEY_MODELS |= {"shuffle_ties": "CARCA", "time_unit": "CARCA"}


@pytest.fixture
def run_job(monkeypatch):
    """Return a function from a model and overrides to the outputs of a run and its unused keys."""
    interactions, items = load_synthetic_tables(8)
    interactions.loc[interactions.index[1:6], TIME] = interactions[TIME].iloc[1]  # ties
    interactions = pd.concat([interactions, interactions[:1]])  # a duplicate
    write_dataset(interactions, items[items[ITEM] != interactions[ITEM].iloc[8]])
    monkeypatch.setattr(loader, "read_property_file", cache(loader.read_property_file))
    monkeypatch.setitem(sys.modules, "wandb", None)
    load_data = cache(prepare_data)

    def run(model, *layers):
        native_overrides = (
            {"train_targets": "recent", "train_batch_size": 4, "n_negatives": 20}
            if model in registry.list_native_models()
            else {}
        )
        config = loader.load_config(layers=[BASE_OVERRIDES, {"model": model}, native_overrides, *layers])
        validate_runnable(config)
        job = TrainingJob(config, load_data(config.preparation))
        unused_keys = find_unused_keys(config, job, Path("saved/run"))
        job.fit()
        result = job.evaluate()
        with open_scorer(job.config, job.model, job.test) as scorer:
            scores = scorer(job.test[:], None)
        outputs = {
            "scores": scores.sum(0).tolist(),
            "epoch_count": len(result["epochs"]),
            "ranks": job.trainer.ranking.ranks.tolist(),
            "metrics": [result["test_result"], result["best_valid_result"], result["valid_metric"]],
            "catalog_columns": list(job.data.item_values),  # for recommend --where
        }
        return json.dumps(outputs), unused_keys

    return run


@pytest.mark.parametrize(
    "model", [*registry.list_native_models(), "Pop", "Recent", "SASRec", "BPR", "ItemKNN", "MultiDAE"]
)
def test_every_key_takes_effect_or_is_reported(model, run_job):
    keys = loader.drop_unsupported_keys(loader.load_config(model, "toy").to_dict()).keys()
    keys -= {key for key, name in SHARED_KEY_MODELS.items() if name != model}
    if model in ("CTA", "AttentionRBM"):  # they share all other keys' code with CARCA
        keys &= {*registry.get_model_spec(model).config_schema.model_fields, "RATING_FIELD"}
    probes = PROBES | {"architecture": ARCHITECTURES.get(model)}
    assert keys - probes.keys() == set()
    if model == "BPR":
        keys -= {"enable_amp"}  # autocast is enabled, but changes none of its operations
    base_outputs, _ = run_job(model)
    failures = {}
    for key in sorted(keys - UNOBSERVED_KEYS):
        try:
            outputs, unused_keys = run_job(model, {key: probes[key]})
        except InputError:
            continue
        if (outputs == base_outputs) != (key in unused_keys):
            failures[key] = "reported, but has an effect" if key in unused_keys else "silently ignored"
    assert failures == {}


@pytest.mark.parametrize(
    ("model", "context", "keys"),
    [
        ("CARCA", {"loss_type": "CE"}, "n_negatives negative_sampling"),
        ("CARCA", {"learner": "sgd"}, "adam_beta2 adam_epsilon"),
        ("CARCA", {"scoring": "dot"}, "cross_size cross_residual"),
        ("CARCA", {"architecture": "carca"}, "cross_size"),
        ("CARCA", {"time_context": "order"}, "calendar_only"),
        ("CARCA", {"n_negatives": 500}, "negative_sampling"),
        ("CARCA", {"eval_step": 0}, "stopping_step"),
        ("CARCA", {"number_encoding": "continuous"}, "number_bins"),
        ("CARCA", {"use_attributes": False}, "id_dropout_prob number_bins min_token_count seq_len review_field"),
        ("CARCA", {"load_col": {"inter": ["rating"]}}, "use_attributes"),
        ("CARCA", {}, "worker"),
        ("CTA", {"kernel_mixture": "global"}, "rnn_size"),
        ("AttentionRBM", {"RATING_FIELD": None}, "liked_rating"),
        ("AttentionRBM", {"use_attributes": False}, "feature_attention"),
        ("Pop", {}, "worker stopping_step"),
    ],
)
def test_key_without_effect_in_combination_is_reported(model, context, keys, run_job):
    expected_outputs, expected_keys = run_job(model, context)
    outputs, unused_keys = run_job(model, context, {key: PROBES[key] for key in keys.split()})
    assert outputs == expected_outputs and unused_keys.keys() == {*expected_keys, *keys.split()}


@pytest.mark.parametrize(
    ("model", "overrides", "expected"),
    [
        ("CARCA", {"time_unit": "order", "time_context": "date"}, {"time_context"}),
        ("CARCA", {"metrics": ["GAUC"], "topk": [3]}, {"topk"}),
        ("CARCA", {"metrics": ["TailPercentage"], "tail_ratio": 0.5}, set()),
        ("CTA", {"kernels": ["linear"], "kernel_mixture": "local"}, {"kernel_mixture"}),
        ("CTA", {"architecture": "cta", "flat_attention": True, "n_layers": 2}, {"n_layers"}),
        ("AttentionRBM", {"rbm_training": "cd", "cd_steps": 2}, set()),
        ("AttentionRBM", {"RATING_FIELD": "ratng"}, {"RATING_FIELD"}),
        ("CARCA", {"use_attributes": False, "evidence": ["likeness"]}, {"evidence"}),
        ("LightGCN", {"require_pow": False}, set()),
        ("S3Rec", {"train_stage": "finetune", "pretrain_epochs": 1}, {"train_stage"}),
        ("SASRecF", {"min_token_count": 3, "selected_features": ["tags"]}, set()),
    ],
)
def test_reported_keys_depend_on_model_and_other_keys(model, overrides, expected, run_job):
    assert run_job(model, overrides)[1].keys() - run_job(model)[1].keys() == expected


def test_runtime_keys_take_effect(capsys, caplog):
    dataset = write_dataset(*load_synthetic_tables(8))
    config = loader.load_config("BPR", dataset, [], QUIET | {"worker": 1, "stopping_step": 3, "eval_batch_size": 7})
    job = TrainingJob(config, prepare_data(config.preparation))
    assert (job.train_data.num_workers, job.trainer.stopping_step, job.trainer.test_batch_size) == (1, 3, 7)
    caplog.clear()  # RecBole's runner, in another test, may have lowered the root logger's level
    run_training("BPR", dataset, epochs=1, state="ERROR", show_progress=True)
    assert "Train" in capsys.readouterr().err and not caplog.records


def get_warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


def test_run_logs_one_warning_with_each_key_and_reason(caplog):
    arguments = ["--epochs=1", "--loss_type=CE", "--n_negatives=9", "--worker=2", "--shuffle=true", "--run_dir=run"]
    assert run_command("train", "-d", write_dataset(*load_synthetic_tables(8)), *arguments) == 0
    expected = (
        "These keys have no effect on this run of CARCA:\n"
        "  n_negatives: loss_type: CE scores all items\n"
        "  worker: neither the model nor its trainer reads it"
    )
    assert get_warnings(caplog) == [expected] and expected in Path("run/train.log").read_text()


@pytest.mark.parametrize(
    ("model", "overrides"),
    [("CARCA", {"loss_type": "CE"}), ("CTA", {}), ("AttentionRBM", {}), ("S3Rec", {}), ("Pop", None), ("EASE", None)],
)
def test_exported_config_causes_no_warning(model, overrides, caplog):
    overrides = {} if overrides is None else overrides | {"epochs": 1}
    result = run_training(model, write_dataset(*load_synthetic_tables(8)), **overrides)
    run_recbole(config_file_list=[Path(result["run_dir"], "config.yaml")], config_dict=QUIET)
    assert get_warnings(caplog) == []


@pytest.mark.parametrize("name", [file.stem for file in sorted(PROPERTIES_DIRECTORY.glob("paper/*"))])
def test_paper_config_has_no_unused_keys(name):
    config = loader.load_config(None, write_dataset(*load_synthetic_tables(20)), [f"paper/{name}"], QUIET)
    assert find_unused_keys(config, TrainingJob(config, prepare_data(config.preparation)), Path("saved/run")) == {}


def test_misspelled_key_of_unregistered_class_is_reported(caplog):
    class Scaled(BPR):
        def __init__(self, config, dataset):
            super().__init__(config, dataset)
            self.scale = torch.tensor(config["scale"])

    run_training(Scaled, write_dataset(*load_synthetic_tables(8)), epochs=1, embedding_size=4, scale=2, scael=3)
    (warning,) = get_warnings(caplog)
    assert warning.splitlines()[1:] == ["  scael: neither the model nor its trainer reads it"]
