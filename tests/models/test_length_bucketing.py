"""Length-bucketed built-in models against their stock implementation, in float64 and without dropout."""

import pytest
import torch
from torch.testing import assert_close

from recbole_carca.models.length_bucketing import create_bucketed_loss
from recbole_carca.models.recbole_adapters import ADAPTERS, get_adapter
from recbole_carca.models.scoring import open_scorer
from tests.support import build_job, compute_gradients, load_synthetic_tables, perturb_parameters, write_dataset

BUCKETED_MODELS = [name for name, adapter in ADAPTERS.items() if adapter.ignores_padding]


def build_model_and_batch(name, **overrides):
    job = build_job(name, write_dataset(*load_synthetic_tables(12)), MAX_ITEM_LIST_LENGTH=24, **overrides)
    batch = next(iter(job.train_data))
    assert batch["item_length"].min() == 1 and batch["item_length"].max() > 12
    return perturb_parameters(job.model), batch, job.test


@pytest.fixture(autouse=True)
def use_double_precision():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("name", "loss"), [*((name, "CE") for name in BUCKETED_MODELS), ("SASRec", "BPR"), ("BERT4Rec", "BPR")]
)
def test_bucketed_loss_gradients_and_scores_match_stock(name, loss):
    model, batch, test = build_model_and_batch(name, loss_type=loss)
    actual, expected = create_bucketed_loss(model)(batch), model.calculate_loss(batch)
    assert_close((actual, compute_gradients(actual, model)), (expected, compute_gradients(expected, model)))
    samples = test[:]
    candidates = torch.randint(1, test.item_num, (len(samples), 5))
    with open_scorer(test.config.run_config, model, test) as scorer:
        assert_close(scorer(samples, None), model.full_sort_predict(samples))
        sampled = scorer(samples, candidates)
        for column in range(5):
            samples["item_id"] = candidates[:, column]
            assert_close(sampled[:, column], model.predict(samples))


@pytest.mark.parametrize("activation", ["gelu", "swish"])
def test_replaced_layers_match_stock_loss_and_gradients(activation):
    model, batch, test = build_model_and_batch("SASRec", hidden_act=activation)
    stock = type(model)(test.config, test).eval()
    stock.load_state_dict(model.state_dict())
    actual, expected = model.calculate_loss(batch), stock.calculate_loss(batch)
    assert_close((actual, compute_gradients(actual, model)), (expected, compute_gradients(expected, stock)))


def test_padding_dependent_model_is_not_bucketed():
    model, batch, test = build_model_and_batch("STAMP")
    assert not get_adapter(test.config.run_config.spec).ignores_padding
    assert not torch.isclose(create_bucketed_loss(model)(batch), model.calculate_loss(batch))
