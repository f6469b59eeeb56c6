"""Runs can share one `PreparedData`."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from recbole_carca.config.loader import load_config
from recbole_carca.data.preparation import prepare_data
from recbole_carca.training.job import TrainingJob
from tests.support import QUIET, load_synthetic_tables, write_dataset


def copy_content(value):
    """Return nested dicts of copied arrays. Cached properties that have been computed are included."""
    if is_dataclass(value):
        return {name: copy_content(member) for name, member in vars(value).items()}
    if isinstance(value, Mapping):
        return {key: copy_content(member) for key, member in value.items()}
    if sparse.issparse(value):
        return {name: getattr(value, name).copy() for name in ("data", "indices", "indptr")}
    if isinstance(value, pd.DataFrame):
        return value.to_json()
    return value.numpy().copy() if torch.is_tensor(value) else deepcopy(value)


@pytest.mark.parametrize(
    "model",
    [
        "CARCA",
        "CTA",
        "AttentionRBM",
        "paper/carca_games",
        "SASRecF",
        "BERT4Rec",
        "FDSA",
        "BPR",
        "LightGCN",
        "EASE",
        "Pop",
    ],
)
def test_training_leaves_prepared_data_unchanged(model):
    name, files = ("CARCA", [model]) if "/" in model else (model, [])
    overrides = QUIET | {"epochs": 1, "eval_step": 1, "MAX_ITEM_LIST_LENGTH": 8, "context_fields": ["action", "rating"]}
    is_native = model in ("CARCA", "CTA", "AttentionRBM")
    config = load_config(name, write_dataset(*load_synthetic_tables(130 if is_native else 20)), files, overrides)
    data = prepare_data(config.preparation)
    for owner in (data, data.interactions):
        for member in dir(owner):  # computes the cached properties
            getattr(owner, member)
    expected = copy_content(data)
    assert expected.keys() > {field.name for field in fields(data)}
    job = TrainingJob(config, data)
    job.fit(verbose=False)
    assert bool(job.evaluate()["protocol"]["evidence"]) == is_native
    np.testing.assert_equal(copy_content(data), expected)
