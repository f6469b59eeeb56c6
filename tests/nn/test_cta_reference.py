"""CTA against a per-window reference implementation built on torch's Transformer layer and bidirectional GRU."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from recbole_carca.nn.cta.kernels import KERNEL_FUNCTIONS, TemporalKernels
from tests.support import (
    DAY,
    SMALL,
    START,
    TIME,
    build_job,
    build_splits,
    compute_gradients,
    load_synthetic_tables,
    perturb_parameters,
    write_dataset,
)

KERNELS = ["exponential", "logarithmic", "linear", "constant", "exponential"]


def build_torch_block(block, norm_first):
    hidden_size, inner_size = block.ffn_input.weight.shape[::-1]
    layer = nn.TransformerEncoderLayer(
        hidden_size, block.n_heads, inner_size, 0, "gelu" if norm_first else "relu", norm_first=norm_first
    )
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = (
        block.qkv_projection.weight,
        block.qkv_projection.bias,
    )
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.output_projection, block.ffn_input, block.ffn_output
    layer.norm1, layer.norm2 = block.attention_norm, block.ffn_norm
    return layer


def compute_reference_mixture(mixture, interactions, fields):
    if mixture.mixture_type == "global":
        return mixture.mixture_bias.softmax(0)
    context = interactions
    if mixture.mixture_type == "context":
        gru = nn.GRU(interactions.shape[1], 10, bidirectional=True).double()
        reverse_weights = {f"{name}_reverse": weights for name, weights in mixture.rnns[1].state_dict().items()}
        gru.load_state_dict(mixture.rnns[0].state_dict() | reverse_weights)
        context = gru(interactions)[0]
    return (mixture.context_projection(torch.cat([context, fields], dim=1)) + mixture.mixture_bias).softmax(1)


def compute_reference_kernels(kernels, time_deltas):
    """The published kernels."""
    a, b = kernels.scales, kernels.shifts
    columns = [
        a[0] * (-time_deltas).exp() + b[0],
        -a[1] * (1 + time_deltas).log() + b[1],
        -a[2] * time_deltas + b[2],
        time_deltas * 0 + 1,
    ]
    return torch.stack([*columns, a[4] * (-time_deltas).exp() + b[4]], dim=1)


def build_cta(files, **overrides):
    dataset = write_dataset(*load_synthetic_tables())
    job = build_job("CTA", dataset, files, kernels=KERNELS, context_fields=["action"], **(SMALL | overrides))
    samples = job.train[:96:8]
    assert samples["item_length"].min() < 8 < samples["item_length"].max()
    return perturb_parameters(job.model), samples


@pytest.mark.parametrize(
    "overrides", [{}, {"kernel_mixture": "local"}, {"kernel_mixture": "global"}, {"flat_attention": True}], ids=str
)
def test_published_cta_matches_reference(overrides):
    model, samples = build_cta(["paper/cta"], **overrides)
    network, table = model.network, model.items.id_embedding * model.items.is_warm_item[:, None]
    scores = model.full_sort_predict(samples)
    for row, length in enumerate(samples["item_length"]):
        items, times, actions = (
            samples[f"{name}_list"][row, :length][-8:] for name in ("item_id", "timestamp", "action")
        )
        states = interactions = table[items]
        for block in network.blocks:
            states = build_torch_block(block, norm_first=False)(states)
        logits = network.query(network.output_norm(states)) @ network.key(interactions[-1]) / math.sqrt(16)
        alpha = (logits * (not overrides.get("flat_attention"))).softmax(0)
        beta = compute_reference_kernels(
            network.kernels, (samples["timestamp"][row] - times) / network.kernels.time_scale
        )
        mixture = compute_reference_mixture(network.mixture, interactions, network.fields.field_embeddings[0][actions])
        gamma = (alpha * (mixture * beta).sum(1)).softmax(0)
        assert_close(scores[row], table @ network.output(gamma @ interactions))


def test_default_cta_matches_reference():
    model, samples = build_cta([], use_positions=False, repeat_bonus=False, time_context="past")
    network, table = model.network, model.items(torch.arange(model.n_items))
    scores = model.full_sort_predict(samples)
    for row, length in enumerate(samples["item_length"]):
        items, times, actions = (samples[f"{name}_list"][row, :length] for name in ("item_id", "timestamp", "action"))
        fields = network.fields.field_embeddings[0][actions]
        states = interactions = network.input_norm(table[items] + fields)
        for block in network.blocks:
            causal = nn.Transformer.generate_square_subsequent_mask(len(items), dtype=torch.float64)
            states = build_torch_block(block, norm_first=True)(states, causal)
        states = network.output_norm(states)[-8:]
        beta = network.kernels(times[-1] - times[-8:])
        temporal_logits = (compute_reference_mixture(network.mixture, interactions[-8:], fields[-8:]) * beta).sum(1)
        gamma = (network.query(states) @ network.key(interactions[-1]) / math.sqrt(16) + temporal_logits).softmax(0)
        time_embeddings = network.output.norm(network.kernel_projection((gamma @ beta).asinh()))
        assert_close(scores[row], table @ network.output(gamma @ states, time_embeddings))


@pytest.mark.parametrize("files", [[], ["paper/cta"]])
def test_scores_are_invariant_to_time_unit(files):
    scores = []
    for factor in (1, 1000, 1 / DAY):
        interactions, items = load_synthetic_tables()
        interactions[TIME] *= factor
        job = build_job(
            "CTA", write_dataset(interactions, items), files, time_context="past", repeat_bonus=False, **SMALL
        )
        scores.append(job.model.eval().full_sort_predict(job.test[:]))
    assert_close(scores[1], scores[0])
    assert_close(scores[2], scores[0])


def test_time_scale_is_median_positive_training_gap():
    times = [0, 0, 0, 0, 10, 40, 110, 10**6, 10**7]
    interactions = [
        (f"u{user}", f"i{step}", START + user * DAY + time) for user in range(2) for step, time in enumerate(times)
    ]
    assert build_splits(write_dataset(interactions))[0].data.interactions.median_gap == 30
    assert (
        build_splits(write_dataset([(user, item, START) for user, item, _ in interactions]))[
            0
        ].data.interactions.median_gap
        == 1
    )


@pytest.mark.parametrize("files", [[], ["paper/cta"]])
@pytest.mark.parametrize("kernel", KERNEL_FUNCTIONS)
def test_extreme_gaps_stay_finite_in_bfloat16(files, kernel):
    times = [0, 0, 0.001, 0.002, 0.003, 3653 * DAY, 3653 * DAY, 7306 * DAY]
    interactions = [
        (f"u{user}", f"i{step + user}", START + time) for user in range(3) for step, time in enumerate(times)
    ]
    job = build_job("CTA", write_dataset(interactions), files, kernels=[kernel] * 2, **SMALL)
    with torch.autocast("cpu", torch.bfloat16):
        loss, scores = job.model.calculate_loss(job.train[:]), job.model.full_sort_predict(job.test[:])
    assert all(tensor.isfinite().all() for tensor in (loss, scores, *compute_gradients(loss, job.model)))


@given(st.lists(st.floats(0, 1e10), min_size=2, max_size=9), st.floats(1e-3, 1e7), st.booleans())
def test_initial_kernels_are_non_increasing_in_time_delta(time_deltas, time_scale, learn_rates):
    values = TemporalKernels(KERNELS, time_scale, learn_rates)(torch.tensor(sorted(time_deltas), dtype=torch.float64))
    assert values.isfinite().all() and (values.diff(dim=0) <= 0).all()
