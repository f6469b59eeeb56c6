from collections.abc import Mapping
from dataclasses import FrozenInstanceError, fields
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel, ValidationError

from recbole_carca import registry
from recbole_carca.config.loader import load_config
from tests.support import load_synthetic_tables, run_training, write_dataset

NESTED_OVERRIDES = {
    "load_col": {"item": ["price"]},
    "seq_len": {"tags": 2},
    "val_interval": {"category": ["a", "b"]},
    "clip_grad_norm": {"max_norm": 1},
    "eval_args": {"split": {"US": [8, 1, 1]}},
}


def assert_immutable(value):
    if isinstance(value, BaseModel):
        for key, child in value:
            with pytest.raises(ValidationError, match="frozen"):
                setattr(value, key, child)
            assert_immutable(child)
    elif isinstance(value, frozendict | tuple | frozenset):
        for child in value.values() if isinstance(value, Mapping) else value:
            assert_immutable(child)
    else:
        assert value is None or isinstance(value, str | int | float)


def clear_recursively(value):
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            clear_recursively(child)
        value.clear()


@pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM", "NeuMF"])  # NeuMF has a list of layer sizes
def test_config_is_deeply_immutable(model):
    config, expected = (load_config(model, "synthetic", config_dict=NESTED_OVERRIDES) for _ in range(2))
    for field in fields(config):
        with pytest.raises(FrozenInstanceError):
            setattr(config, field.name, None)
        if field.name != "spec":
            assert_immutable(getattr(config, field.name))
    clear_recursively(config.to_dict())
    clear_recursively(config.export())
    assert config.replace(seed=1).training.seed == 1 and config.to_dict() == expected.to_dict()


@pytest.mark.parametrize("model", [*registry.list_native_models(), "Pop", "SASRec"])
def test_exported_config_has_auto_resolved(model):
    result = run_training(model, write_dataset(*load_synthetic_tables(8)), epochs=1)
    exported = yaml.safe_load(Path(result["run_dir"], "config.yaml").read_text())
    expected = ["liked_rating"] if model == "AttentionRBM" else []
    assert [key for key, value in exported.items() if value == "auto"] == expected
