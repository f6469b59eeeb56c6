"""No single invalid value ends in a traceback: each gives a result or an InputError."""

from contextlib import suppress
from functools import cache

import pytest
from recbole.model.general_recommender import BPR

from recbole_carca import InputError, registry
from recbole_carca.config import loader
from recbole_carca.data.preparation import prepare_data
from recbole_carca.models.recbole_adapters import validate_runnable
from recbole_carca.training.job import TrainingJob
from tests.support import QUIET, load_synthetic_tables, run_training, write_dataset

INVALID_VALUES = [None, "text", ["text"], {"key": 1}, -1]
MODELS_WITH_ALL_KEYS = ["CARCA", "BPR", "Pop"]  # of the other models, only their own keys are tested


def list_key_paths(values):
    for key, value in values.items():
        yield key
        if isinstance(value, dict):
            yield from (f"{key}.{path}" for path in list_key_paths(value))


@pytest.mark.parametrize("model", dict.fromkeys([*registry.list_native_models(), *registry.list_builtin_models()]))
def test_invalid_value_gives_result_or_input_error(model, monkeypatch):
    monkeypatch.setattr(loader, "read_property_file", cache(loader.read_property_file))
    base = QUIET | {"model": model, "dataset": write_dataset(*load_synthetic_tables(8)), "epochs": 1}
    base |= {"MAX_ITEM_LIST_LENGTH": 10, "clip_grad_norm": {"max_norm": 1, "norm_type": 2}, "enable_amp": False}
    base_config, load_data = loader.load_config(config_dict=base), cache(prepare_data)
    _, model_keys = loader.read_defaults(base_config.spec)
    for key in list_key_paths(base_config.to_dict()) if model in MODELS_WITH_ALL_KEYS else model_keys:
        for value in INVALID_VALUES:
            print(key, value)  # shown on failure
            with suppress(InputError):
                config = loader.load_config(layers=[base, {key: value}])
                validate_runnable(config)
                if config.to_dict() != base_config.to_dict():
                    job = TrainingJob(config, load_data(config.preparation))
                    job.fit()
                    job.evaluate()


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        ("SASRec", {"transform": "mask"}, "SASRec supports only transform: null"),
        ("BERT4Rec", {"transform": "crop_itemseq"}, "supports only transform: mask_itemseq"),
        (type("Mine", (BPR,), {}), {"transform": "mask_itemsq"}, "nearest is 'mask_itemseq'"),
        ("CARCA", {"clip_grad_norm": {"max_norm": 1, "norm_type": None}}, "clip_grad_norm.norm_type=None"),
        ("BPR", {"train_neg_sample_args": None}, "trains on sampled negatives"),
        ("BPR", {"train_neg_sample_args.dynamic": True}, "candidate_num"),
        ("SASRec", {"hidden_act": "gleu"}, "nearest is 'gelu'"),
        ("NeuMF", {"mlp_hidden_size": [8, 0]}, "at least 1"),
        ("CARCA", {"worker": -1}, "at least 0"),
        ("CARCA", {"seed": "9" * 5000}, "seed="),
    ],
)
def test_invalid_value_error_names_cause(model, overrides, message):
    with pytest.raises(InputError, match=message):
        run_training(model, write_dataset(*load_synthetic_tables(8)), **overrides)


@pytest.mark.parametrize("model", ["CARCA", "GRU4Rec"])
def test_repeatable_false_is_reported_and_changes_nothing(model, caplog):
    dataset = write_dataset(*load_synthetic_tables(8))
    actual, expected = (run_training(model, dataset, epochs=1, repeatable=value) for value in (False, True))
    assert actual["test_result"] == expected["test_result"] and caplog.text.count("repeatable: exclude_seen") == 1


@pytest.mark.parametrize("model", ["EASE", "MultiDAE", "DiffRec", "Random"])
def test_model_without_sampled_loss_accepts_disabled_sampling(model):
    result = run_training(model, write_dataset(*load_synthetic_tables(8)), epochs=1, train_neg_sample_args=None)
    assert len(result["epochs"]) == 1
