"""The GPU code paths that can run without a GPU."""

from contextlib import nullcontext

import numpy as np
import pytest
from torch.testing import assert_close

from recbole_carca.data.batching import plan_epoch
from recbole_carca.models import base
from tests.support import SMALL, build_job, compute_gradients, perturb_parameters

pytestmark = pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM"])


def build_step(model, **overrides):
    job = build_job(model, "synthetic", ["dataset/synthetic"], **SMALL, **overrides)
    (windows,), *_ = plan_epoch(job.data.interactions, "all", 50, 256, np.random.default_rng(0))
    return job.model, lambda: job.model.compute_window_loss(job.train, windows)


def test_training_step_does_not_synchronize_with_device(model, monkeypatch):
    """Tensors on torch's meta device have no values, so any host synchronization fails."""
    monkeypatch.setattr("torch.autocast", lambda *_, **__: nullcontext())  # autocast rejects the meta device
    module, compute_loss = build_step(model, n_negatives=32)
    module.to("meta").train()
    compute_loss().backward()
    assert module.items.id_embedding.grad.is_meta
    monkeypatch.setattr(base, "MAX_DENSE_ID_WEIGHTS", 0)
    with pytest.raises((NotImplementedError, RuntimeError), match=r"unique"):
        compute_loss()


def test_full_catalog_embedding_gives_same_gradient(model, monkeypatch):
    module, compute_loss = build_step(model, loss_type="CE")
    perturb_parameters(module)
    expected = compute_gradients(compute_loss(), module)
    monkeypatch.setattr("torch.nn.Parameter.is_cpu", False)
    item_inputs = []
    module.items.register_forward_pre_hook(lambda _, inputs: item_inputs.extend(inputs))
    assert_close(compute_gradients(compute_loss(), module), expected)
    assert item_inputs == [None]
