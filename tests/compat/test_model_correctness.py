"""The corrected losses and scores of built-in models, against reference computations."""

import math
from types import SimpleNamespace

import pytest
import torch
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from torch.nn import functional
from torch.testing import assert_close

from recbole_carca.config.loader import load_config
from recbole_carca.config.recbole_config import Config
from recbole_carca.models.length_bucketing import create_bucketed_loss
from tests.support import build_job, load_synthetic_tables, perturb_parameters, write_dataset


def build_model_and_batch(name, **overrides):
    """Return a perturbed model in evaluation mode, and 3 test samples."""
    job = build_job(name, write_dataset(*load_synthetic_tables(8)), **overrides)
    return perturb_parameters(job.model).float(), construct_transform(job.test.config)(job.test, job.test[:3])


def test_shan_scores_left_padded_history():
    model, batch = build_model_and_batch("SHAN")
    histories = torch.stack([row.roll(int((row == 0).sum())) for row in batch["item_id_list"]])
    assert not histories.equal(batch["item_id_list"])
    expected = model.forward(histories, batch["user_id"]) @ model.item_embedding.weight.T
    assert_close(model.full_sort_predict(batch), expected)


def assert_dropout_only_in_training(model, attribute, compute_output):
    evaluation_output, training_output = compute_output(model.eval()), compute_output(model.train())
    setattr(model, attribute, 0.0)
    expected = compute_output(model)
    assert_close(evaluation_output, expected)
    assert not torch.allclose(training_output, expected)


def test_ngcf_applies_dropout_only_in_training():
    model, batch = build_model_and_batch("NGCF", message_dropout=0.5)
    assert_dropout_only_in_training(model, "message_dropout", lambda model: model.predict(batch))


def test_gru4reckg_applies_dropout_only_in_training():
    config = Config(load_config("GRU4RecKG", "synthetic", config_dict={"use_gpu": False}))
    dataset = SimpleNamespace(num=lambda field: 4, get_preload_weight=lambda field: torch.randn(4, 64).numpy())
    model = config.model_class(config, dataset)
    assert_dropout_only_in_training(model, "dropout", lambda model: model(torch.tensor([[1, 2]]), torch.tensor([2])))


def test_fism_applies_one_sigmoid():
    model, batch = build_model_and_batch("FISM", reg_weights=[0.0, 0.0])
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.item_bias.fill_(-math.log(3))  # a probability of 1/4
    batch["label"] = torch.tensor([1.0, 0.0, 0.0])
    assert_close(model.predict(batch), torch.full([3], 0.25))
    assert model.calculate_loss(batch).item() == pytest.approx(-(math.log(0.25) + 2 * math.log(0.75)) / 3)


@pytest.mark.parametrize("loss_type", ["CE", "BPR"])
def test_bert4rec_loss_includes_first_position_targets(loss_type):
    model, _ = build_model_and_batch("BERT4Rec", loss_type=loss_type)
    mask = model.mask_token
    columns = {
        model.ITEM_SEQ_LEN: [3, 1],
        model.MASK_ITEM_SEQ: [[mask, 2, mask], [mask, 0, 0]],
        model.MASK_INDEX: [[0, 0, 2], [0, 0, 0]],
        model.POS_ITEMS: [[0, 1, 3], [0, 0, 4]],
        model.NEG_ITEMS: [[0, 5, 6], [0, 0, 7]],
    }
    batch = Interaction({name: torch.tensor(values) for name, values in columns.items()})
    hidden_states = model.forward(batch[model.MASK_ITEM_SEQ])[[0, 0, 1], [0, 2, 0]]
    logits = hidden_states @ model.item_embedding.weight[:mask].T + model.output_bias
    expected = {
        "CE": functional.cross_entropy(logits, torch.tensor([1, 3, 4])),
        "BPR": -functional.logsigmoid(logits[range(3), [1, 3, 4]] - logits[range(3), [5, 6, 7]]).mean(),
    }[loss_type]
    assert_close(model.calculate_loss(batch), expected)
    assert_close(create_bucketed_loss(model)(batch), expected)


@pytest.mark.parametrize("history, expected_input", [([1], [1]), ([1, 2, 0], [1, 2]), ([1, 2, 3], [2, 3])])
def test_bert4rec_drops_oldest_item_only_from_full_history(history, expected_input):
    model, _ = build_model_and_batch("BERT4Rec", MAX_ITEM_LIST_LENGTH=3, mask_ratio=0.5)
    items = torch.tensor([history])
    batch = Interaction({model.ITEM_SEQ: items, model.ITEM_SEQ_LEN: (items > 0).sum(1)})
    hidden_state = model.forward(torch.tensor([[*expected_input, model.mask_token]]))[:, -1]
    expected = hidden_state @ model.item_embedding.weight[: model.n_items].T + model.output_bias
    assert_close(model.full_sort_predict(batch), expected)


def test_random_ranks_users_independently():
    model, batch = build_model_and_batch("Random")
    scores = model.full_sort_predict(batch).view(3, model.n_items)
    assert scores.corrcoef().triu(1).abs().max() < 0.4  # the standard error for 82 items is 0.11


def test_s3rec_default_loss_weights():
    model, _ = build_model_and_batch("S3Rec", pretrain_epochs=0)
    assert (model.aap_weight, model.mip_weight, model.map_weight, model.sp_weight) == (0.2, 1.0, 1.0, 0.5)
