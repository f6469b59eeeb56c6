"""CARCA and SASRec against reference implementations that score one history and one candidate at a time."""

import math
from datetime import UTC, datetime

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from recbole_carca.data.batching import Windows
from recbole_carca.nn.blocks import make_additive_mask
from recbole_carca.nn.carca.cross_attention import CrossAttention
from tests.support import (
    SMALL,
    SMALL_PAPER,
    build_job,
    compute_gradients,
    load_synthetic_tables,
    perturb_parameters,
    write_dataset,
)


def compute_reference_attention(layer, query_states, key_states, activation, causal=False):
    queries, keys, values = (
        activation(projection(inputs)).chunk(layer.n_heads, dim=1)
        for projection, inputs in ((layer.query, query_states), (layer.key, key_states), (layer.value, key_states))
    )
    head_outputs = []
    for query, key, value in zip(queries, keys, values, strict=True):
        logits = query @ key.T / math.sqrt(query.shape[1])
        if causal:
            logits = logits.masked_fill(torch.ones_like(logits).triu(1).bool(), -torch.inf)
        head_outputs.append(logits.softmax(1) @ value)
    return torch.cat(head_outputs, dim=1)


def apply_leaky_relu(values):
    return torch.where(values > 0, values, 0.2 * values)


class ReferenceCARCA:
    def __init__(self, job, cross_residual):
        self.model, self.cross_residual = job.model, cross_residual
        columns = job.data.attributes.values()
        self.attributes = torch.cat(
            [torch.tensor(column.tokens.toarray()) for column in columns]
            + [torch.tensor(column.dense_features) for column in columns],
            1,
        ).double()
        interactions = job.data.interactions
        years = [datetime.fromtimestamp(time, UTC).year for time in interactions.times[interactions.in_training]]
        self.first_year, self.last_year = min(years), max(years)

    def encode_context(self, time):
        day = datetime.fromtimestamp(float(time), UTC)
        year = (day.year - self.first_year) / max(self.last_year - self.first_year, 1)
        day_of_year, week = day.timetuple().tm_yday, day.isocalendar().week
        return torch.tensor([day.weekday() / 7, year, day.month / 12, day.day / 31, day_of_year / 365, week / 53])

    def embed_interaction(self, item, time):
        items = self.model.items
        weights = [
            items.attributes.token_embedding,
            items.attributes.dense_embedding,
            self.model.network.context.time_embedding,
        ]
        features = torch.cat([self.attributes[item], self.encode_context(time)]) @ torch.cat(weights)
        joint = torch.cat([items.id_projection.weight, items.feature_projection.weight], dim=1)
        return F.linear(
            torch.cat([items.id_embedding[item] * items.is_warm_item[item], features]), joint, items.id_projection.bias
        )

    def score(self, history, times, item, time):
        network = self.model.network
        states = torch.stack([self.embed_interaction(*interaction) for interaction in zip(history, times, strict=True)])
        for block in network.blocks:
            normed = block.attention_norm(states)
            mixed = block.ffn_norm(
                compute_reference_attention(block.attention, normed, states, apply_leaky_relu) * normed
            )
            states = mixed + block.ffn_output(apply_leaky_relu(block.ffn_input(mixed)))
        candidate = self.embed_interaction(item, time)[None]
        attended = compute_reference_attention(
            network.cross_attention.attention, candidate, network.output_norm(states), apply_leaky_relu
        )
        return network.cross_attention.output(attended * candidate if self.cross_residual else attended).squeeze()


def get_history(samples, row):
    length = samples["item_length"][row]
    return samples["item_id_list"][row, :length], samples["timestamp_list"][row, :length]


@pytest.mark.parametrize(("paper", "cross_residual"), [("beauty", True), ("men", False)])
def test_published_carca_matches_reference(paper, cross_residual):
    job = build_job("CARCA", write_dataset(*load_synthetic_tables()), [f"paper/carca_{paper}"], **SMALL_PAPER)
    model, samples, reference = perturb_parameters(job.model), job.test[:4], ReferenceCARCA(job, cross_residual)
    scores = model.full_sort_predict(samples)
    for row, item in [(0, 3), (1, 40), (2, 41), (3, 100)]:
        expected = reference.score(*get_history(samples, row), item, samples["timestamp"][row])
        assert_close(scores[row, item], expected, atol=1e-6, rtol=1e-5)


def test_published_loss_shifts_targets_and_shares_context_with_negatives(monkeypatch):
    job = build_job("CARCA", write_dataset(*load_synthetic_tables()), ["paper/carca_beauty"], **SMALL_PAPER)
    model, interactions, reference = (
        perturb_parameters(job.model),
        job.data.interactions,
        ReferenceCARCA(job, cross_residual=True),
    )
    negatives = [11, 12, 13]
    monkeypatch.setattr(model.negative_sampler, "forward", lambda users, count: torch.tensor(negatives).view(1, 3, 1))
    history = interactions.items[:3], interactions.times[:3]
    expected = 3 * 1e-4 / 2 * model.items.id_embedding.square().sum()
    for target, negative in enumerate(negatives, start=1):
        positive_probability, negative_probability = (
            reference.score(*history, item, interactions.times[target]).sigmoid()
            for item in (interactions.items[target], negative)
        )
        expected = expected - positive_probability.log() - (1 - negative_probability).log()
    windows = Windows(interactions.offsets[1:2], interactions.offsets[1:2] + 3, predicts_every_position=True)
    assert_close(model.compute_window_loss(job.train, windows), expected, atol=1e-6, rtol=1e-6)


def test_original_sasrec_matches_reference():
    job = build_job("CARCA", write_dataset(*load_synthetic_tables()), ["paper/sasrec"], **SMALL)
    model, samples = perturb_parameters(job.model), job.test[:3]
    network, table = model.network, model.items.id_embedding * model.items.is_warm_item[:, None]
    for row in range(3):
        history, _ = get_history(samples, row)
        states = 4 * table[history] + network.position_embedding[: len(history)].flip(0)
        for block in network.blocks:
            normed = block.attention_norm(states)
            mixed = block.ffn_norm(
                normed + compute_reference_attention(block.attention, normed, states, torch.clone, causal=True)
            )
            states = mixed + block.ffn_output(block.ffn_input(mixed).relu())
        assert_close(model.full_sort_predict(samples)[row], table @ network.output_norm(states)[-1])


def test_factorized_cross_attention_matches_pairwise_attention():
    layer = perturb_parameters(CrossAttention(hidden_size=6, cross_size=4))
    states, requests, user_embeddings = torch.randn(3, 2, 5, 6, dtype=torch.float64)
    items = torch.randn(7, 6, dtype=torch.float64)
    mask = make_additive_mask(torch.ones(5, 5).tril().bool(), torch.randn(2, 5, 5, dtype=torch.float64))
    actual = layer(states, requests, mask, user_embeddings).score(layer.prepare_candidates(items))

    expected = torch.zeros(2, 5, 7, dtype=torch.float64)
    for row, request, item in torch.cartesian_prod(*map(torch.arange, expected.shape)):
        keys, values = layer.history_projection(states[row]).chunk(2, dim=1)
        item_query, item_readout = layer.item_projection(items[item]).chunk(2)
        request_query, request_readout = layer.request_projection(requests[row, request]).chunk(2)
        keys = 12 * layer.logit_scale.sigmoid() * keys / keys.norm(dim=1, keepdim=True)
        weights = (keys @ (item_query / item_query.norm() + request_query) + mask[row, request]).softmax(0)
        expected[row, request, item] = (
            weights @ values @ (item_readout + request_readout) + user_embeddings[row, request] @ items[item]
        )
    assert_close(actual, expected)
    direction = torch.randn_like(expected)
    assert_close(
        compute_gradients((actual * direction).sum(), layer), compute_gradients((expected * direction).sum(), layer)
    )
