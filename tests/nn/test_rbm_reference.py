"""A tiny conditional RBM against enumeration of all its visible and hidden states."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from recbole_carca.nn.rbm.free_energy import FreeEnergyHead, prepare_visible_units
from tests.support import SMALL, build_job, compute_gradients, load_synthetic_tables, perturb_parameters, write_dataset


class TinyRBM:
    """One request, seven items and eight hidden units, with the energy written over each item's raw features."""

    def __init__(self, **overrides):
        interactions, items = load_synthetic_tables()
        interactions["item_id:token"] = [f"i00{step % 7}" for step in range(len(interactions))]
        job = build_job(
            "AttentionRBM", write_dataset(interactions, items), hidden_units=8, loss_type="CE", repeat_bonus=False,
            **(SMALL | overrides),
        )  # fmt: skip
        self.model, self.sample, self.data = perturb_parameters(job.model), job.test[:1], job.data
        self.target = int(self.sample["item_id"]) - 1
        self.states = torch.tensor(list(itertools.product([0.0, 1.0], repeat=8)), dtype=torch.float64)

    def iterate_groups(self):
        """Yield each visible group's [items, features] values and its [features, D] table."""
        encoder = self.model.items.attributes
        yield torch.eye(8, dtype=torch.float64)[1:], self.model.items.id_embedding
        token_offset = dense_offset = 0
        for column in self.data.attributes.values():
            tokens, dense_features = torch.tensor(column.tokens.toarray())[1:], torch.tensor(column.dense_features)[1:]
            tables = (
                encoder.token_embedding[token_offset:][: tokens.shape[1]],
                encoder.dense_embedding[dense_offset:][: dense_features.shape[1]],
            )
            token_offset, dense_offset = token_offset + tokens.shape[1], dense_offset + dense_features.shape[1]
            tokens = tokens / tokens.sum(1, keepdim=True).clamp(min=1).sqrt()
            yield torch.cat([tokens, dense_features], dim=1).double(), torch.cat(tables)

    def compute_energies(self):
        """[items, hidden states]: E = -a_u·x - b_u·h - x W h."""
        network, batch = self.model.network, self.model.build_batch(self.sample)
        user, _ = network.encode_user(batch, self.model.items(batch.items[0])[None])
        attention, user = network.compute_feature_weights(user)[0, 0], user[0, 0]
        features, tables = zip(*self.iterate_groups(), strict=True)
        group_parameters = zip(tables, attention, network.visible_bias.chunk(6), strict=True)
        a = torch.cat([table @ (bias + 6 * weight * user) for table, weight, bias in group_parameters])
        w = torch.cat([table @ tensor for table, tensor in zip(tables, network.coupling.chunk(6), strict=True)])
        b, x = network.hidden_bias + user @ network.hidden_projection, torch.cat(features, dim=1)
        return -(x @ a)[:, None] - self.states @ b - x @ w @ self.states.T

    def compute_negative_free_energies(self):
        return (-self.compute_energies()).logsumexp(1)

    def compute_flat_gradient(self, loss):
        return torch.cat([tensor.flatten() for tensor in compute_gradients(loss, self.model)])

    def compute_gibbs_distribution(self, steps):
        """The distribution over items after `steps` from the target."""
        negative_energies = -self.compute_energies().detach()
        return torch.linalg.matrix_power(negative_energies.softmax(1) @ negative_energies.softmax(0).T, steps)[
            self.target
        ]


def test_scores_equal_negative_free_energy_up_to_constant():
    rbm = TinyRBM()
    scores, exact = rbm.model.full_sort_predict(rbm.sample)[0, 1:], rbm.compute_negative_free_energies()
    assert exact.std() > 0.1
    assert_close(scores - scores[0], exact - exact[0], atol=1e-6, rtol=1e-6)


def test_contrast_training_matches_exact_likelihood_gradient():
    rbm = TinyRBM(rbm_training="contrast")
    energies = rbm.compute_energies()
    exact = (-energies).flatten().logsumexp(0) - (-energies[rbm.target]).logsumexp(0)
    loss = rbm.model.calculate_loss(rbm.sample)
    assert_close(loss, exact, atol=1e-6, rtol=1e-6)
    assert_close(rbm.compute_flat_gradient(loss), rbm.compute_flat_gradient(exact), atol=1e-6, rtol=1e-5)


@pytest.mark.parametrize(("method", "steps"), [("cd", 1), ("cd", 3), ("both", 1)])
def test_contrastive_divergence_matches_enumerated_chain_gradient(method, steps):
    rbm = TinyRBM(rbm_training=method, cd_steps=steps)
    with torch.no_grad():
        rbm.model.network.coupling *= 4  # slow mixing makes the gradient depend on cd_steps

    def compute_expected_gradient(steps):
        scores = rbm.compute_negative_free_energies()
        probabilities = (
            rbm.compute_gibbs_distribution(steps)
            if method == "cd"
            else (rbm.compute_gibbs_distribution(steps) + scores.detach().softmax(0)) / 2
        )
        return rbm.compute_flat_gradient(probabilities @ scores - scores[rbm.target])

    sampled = rbm.compute_flat_gradient(rbm.model.calculate_loss(rbm.sample[torch.zeros(6000, dtype=torch.long)]))
    error = (sampled - compute_expected_gradient(steps)).norm()
    assert error < 0.05 * sampled.norm()
    assert error < 0.5 * (sampled - compute_expected_gradient(steps + 2 if steps == 1 else 1)).norm()


def test_long_gibbs_chain_approximates_likelihood_gradient():
    rbm = TinyRBM(rbm_training="cd", cd_steps=30)
    exact = rbm.compute_flat_gradient(-rbm.compute_negative_free_energies().log_softmax(0)[rbm.target])
    sampled = rbm.compute_flat_gradient(rbm.model.calculate_loss(rbm.sample[torch.zeros(3000, dtype=torch.long)]))
    assert (sampled - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("scale", [1, 8])
def test_product_form_matches_softplus_sum(scale):
    biases, inputs = scale * torch.randn(3, 2, 12), scale * torch.randn(9, 12)
    scores = FreeEnergyHead(torch.zeros(3, 2, 1), biases).score(prepare_visible_units(torch.zeros(9, 1), inputs))
    softplus = torch.nn.functional.softplus
    expected = softplus(biases[:, :, None] + inputs).sum(-1) - softplus(biases).sum(-1, keepdim=True)
    assert_close(scores, expected, atol=1e-4, rtol=1e-4)


def test_ablations_make_attention_weights_uniform():
    for enabled in (True, False):
        rbm = TinyRBM(history_attention=enabled, feature_attention=enabled, RATING_FIELD=None)
        network, batch = rbm.model.network, rbm.model.build_batch(rbm.sample)
        user, history_weights = network.encode_user(batch, rbm.model.items(batch.items[0])[None])
        for weights in (history_weights, network.compute_feature_weights(user)):
            assert weights.sum().item() == pytest.approx(1)
            assert (weights.std() > 1e-3) == enabled
