"""The code paths for a large catalog, forced on a small one."""

import pytest
import torch
from torch.testing import assert_close

from recbole_carca.nn import sampling
from recbole_carca.training import sequence_trainer
from tests.support import SMALL, build_job, load_synthetic_tables, write_dataset


def test_sampler_without_reshuffling_matches_reported_probabilities(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_RESHUFFLE_SIZE", 0)
    torch.manual_seed(0)
    counts = torch.tensor([0] + [1] * 300 + [100, 200])
    sampler, frequencies = sampling.SharedNegativeSampler(counts, 2, by_popularity=True), torch.zeros(len(counts))
    assert not sampler.reshuffles
    for _ in range(2000):
        items, log_probabilities = sampler()
        assert items[0] < items[1]
        assert_close(log_probabilities.exp(), counts[items] / 300)
        frequencies[items] += 1 / 2000
    assert_close(frequencies, counts / 300, atol=0.04, rtol=0)


@pytest.mark.parametrize("overrides", [{"model": "CARCA"}, {"model": "CTA", "tied_embeddings": False}])
def test_deferred_id_updates_lose_no_gradient(overrides, monkeypatch):
    """With a tiny learning rate, the sum of SGD steps is independent of their grouping."""

    def compute_displacements():
        sgd_overrides = {"learner": "sgd", "learning_rate": 1e-9, "weight_decay": 0, "ema_decay": 0, "epochs": 1}
        job = build_job(dataset=write_dataset(*load_synthetic_tables()), **SMALL, **sgd_overrides, **overrides)
        tables = [weights for name, weights in job.model.double().named_parameters() if name.endswith("id_embedding")]
        initial, updates = torch.cat(tables).detach(), []
        job.trainer.optimizer.register_step_pre_hook(lambda *_: updates.append(tables[0].grad is not None))
        job.trainer.fit(job.train, saved=False)
        job.model.calculate_loss(job.train[:4]).backward()
        assert not tables[0].grad.is_sparse  # any optimizer still works on the model
        return (torch.cat(tables).detach() - initial) * 1e9, updates

    per_step, updates = compute_displacements()
    assert all(updates) and per_step.abs().max() > 0.1
    monkeypatch.setattr(sequence_trainer, "MAX_DENSE_ID_WEIGHTS", 500)
    accumulated, updates = compute_displacements()
    assert updates[-1] and sum(updates) < len(updates) / 3
    assert_close(accumulated, per_step, atol=1e-4, rtol=1e-4)
