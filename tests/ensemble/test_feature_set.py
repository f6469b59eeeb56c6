"""How features are declared, selected, stored and reported."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from recbole_carca import InputError, Recommender
from recbole_carca.ensemble.interface import FEATURES, EnsembleFeature
from tests.support import (
    DAY,
    ENSEMBLE_USER_COUNT,
    SMALL,
    START,
    build_job,
    load_synthetic_tables,
    run_training,
    write_dataset,
)

QUICK = SMALL | {"epochs": 1}


@pytest.fixture
def dataset():
    return write_dataset(*load_synthetic_tables(ENSEMBLE_USER_COUNT))


def load_weights(result):
    tensors = safetensors.torch.load_file(Path(result["run_dir"], "model.safetensors"))
    return {key.removeprefix("ensemble."): value for key, value in tensors.items() if key.startswith("ensemble.")}


def test_weights_are_stored_by_name_and_diffusion_applies_with_attributes(dataset):
    result = run_training("CARCA", dataset, evidence=["diffusion"], **QUICK)
    weights = load_weights(result)
    assert weights.keys() == {"network", "diffusion:mass", "diffusion:relative_mass"} and all(weights.values())
    assert result["protocol"]["attributes"] and result["protocol"]["evidence"] == ["diffusion"]
    assert Recommender(result["run_dir"]).explain(user="u001").parts["diffusion"] != 0


def test_loaded_state_determines_feature_set(dataset):
    source = build_job("CARCA", dataset, evidence=["neighbours", "diffusion"], **QUICK)
    source.fit()
    model = build_job("CARCA", dataset, evidence=["likeness"], **QUICK).model.eval()
    model.load_state_dict(source.model.state_dict())
    assert model.ensemble.get_weights().keys() == source.model.ensemble.get_weights().keys()
    assert sorted(model.ensemble.list_active_features()) == ["diffusion", "neighbours"]
    torch.testing.assert_close(*(each.full_sort_predict(source.test[:]) for each in (model, source.model.eval())))


def test_feature_subclass_is_accepted_fitted_and_reported(request):
    dataset = write_dataset(
        [(f"u{user}", f"i{(user + step) % 90:02}", START + step * DAY) for user in range(180) for step in range(12)]
    )
    overrides = QUICK | {"evidence": ["successor"], "learning_rate": 1e-9, "topk": [1]}
    with pytest.raises(InputError, match="Unknown ensemble feature 'successor'"):
        run_training("CARCA", dataset, **overrides)

    class Successor(EnsembleFeature):
        name, weight_names = "successor", ("is_next",)

        def __init__(self, inputs):
            interactions = inputs.interactions
            indices = (interactions.in_training & (interactions.positions > 0)).nonzero()[0]
            self.is_next = torch.zeros(interactions.n_items, interactions.n_items)
            self.is_next[interactions.items[indices - 1], interactions.items[indices]] = 1

        def create_scorer(self, weights):
            def score(batch, candidates):
                scores = weights[0] * self.is_next[batch.gather_last(batch.items)[:, 0]]
                return scores if candidates is None else scores.gather(1, candidates)

            return score

    request.addfinalizer(lambda: FEATURES.pop("successor"))
    result = run_training("CARCA", dataset, **overrides)
    assert load_weights(result)["successor:is_next"] > 1 and result["test_result"]["hit@1"] > 0.9
    assert json.loads(Path(result["run_dir"], "result.json").read_text())["protocol"]["evidence"] == ["successor"]
    assert Recommender(result["run_dir"]).explain(items=["i07"], item="i08").parts.idxmax() == "successor"


@pytest.mark.parametrize(("overrides", "level"), [({}, "INFO"), ({"evidence": ["likeness", "neighbours"]}, "WARNING")])
def test_skipped_feature_is_logged_with_reason(overrides, level):
    result = run_training("CARCA", write_dataset(load_synthetic_tables(10)[0]), **QUICK, **overrides)
    log = Path(result["run_dir"], "train.log").read_text()
    assert f"{level} The ensemble feature `likeness` is not used: the items have no token attributes" in log
    assert f"{level} `evidence` is disabled: 5 holdout interactions" in log
    assert result["protocol"]["evidence"] == []
