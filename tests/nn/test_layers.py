from datetime import UTC, datetime

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from recbole_carca.nn.bags import sum_bags
from recbole_carca.nn.context import TimeFeatures
from recbole_carca.nn.dropout import Dropout
from recbole_carca.nn.losses import compute_target_losses
from recbole_carca.nn.sampling import SharedNegativeSampler, UnseenNegativeSampler
from recbole_carca.nn.scatter import add_to_items
from tests.support import SMALL, build_job, load_synthetic_tables, perturb_parameters, write_dataset

REFERENCE_LOSSES = {
    "NLL": lambda positive, negative: -(positive.exp() / (positive.exp() + negative.exp().sum())).log(),
    "BCE": lambda positive, negative: -positive.sigmoid().log() - (1 - negative.sigmoid()).log().mean(),
    "BPR": lambda positive, negative: -(positive - negative).sigmoid().log().mean(),
    "TOP1": lambda positive, negative: ((negative - positive).sigmoid() + (negative**2).sigmoid()).mean(),
}


@pytest.mark.parametrize("name", REFERENCE_LOSSES)
def test_losses_and_gradients_exclude_masked_negatives(name):
    positive, negative = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (5, (5, 5)))
    valid_mask = ~torch.eye(5, dtype=torch.bool)
    actual = compute_target_losses(name, positive, negative.masked_fill(~valid_mask, -torch.inf))
    expected = torch.stack([REFERENCE_LOSSES[name](positive[row], negative[row, valid_mask[row]]) for row in range(5)])
    assert_close(actual, expected)
    assert_close(
        *(torch.autograd.grad(loss @ torch.arange(5.0).double(), (positive, negative)) for loss in (actual, expected))
    )


@pytest.mark.parametrize("sampling", ["uniform", "popularity"])
def test_sampled_softmax_estimates_full_softmax(sampling):
    dataset = write_dataset(*load_synthetic_tables())
    full, sampled = (
        build_job("CTA", dataset, loss_type=loss, n_negatives=40, negative_sampling=sampling, **SMALL)
        for loss in ("CE", "sampled_softmax")
    )
    samples = full.train[5:6]
    exact = full.model.eval().calculate_loss(samples).exp()
    estimate = torch.stack([sampled.model.eval().calculate_loss(samples).exp() for _ in range(100)]).mean()
    assert_close(estimate, exact, rtol=0.04, atol=0)


@given(st.lists(st.integers(0, 50), min_size=2, max_size=12).filter(any), st.integers(1, 12))
def test_shared_negatives_are_distinct_warm_items_with_reported_probabilities(counts, count):
    torch.manual_seed(0)
    counts = torch.tensor(counts)
    sampler, frequencies, probabilities = (
        SharedNegativeSampler(counts, count, True),
        torch.zeros(len(counts)),
        torch.zeros(len(counts)),
    )
    for _ in range(300):
        items, log_probabilities = sampler()
        assert len(items) == min(count, counts.count_nonzero()) and (items.diff() > 0).all() and counts[items].all()
        frequencies[items] += 1 / 300
        probabilities[items] = log_probabilities.exp()
    assert_close(frequencies, probabilities, atol=0.11, rtol=0)
    is_unclamped = (probabilities > 0) & (probabilities < 0.999)
    assert_close(
        probabilities[is_unclamped] * counts[is_unclamped].sum(),
        counts[is_unclamped] * probabilities[is_unclamped].sum(),
    )


def test_unseen_negatives_exclude_training_items_of_user():
    users, items = torch.tensor([1, 1, 2, 2, 2, 2]), torch.tensor([1, 2, 1, 2, 3, 4])
    negatives = UnseenNegativeSampler(users, items, n_items=9, count=3)(torch.tensor([1, 2]), 20)
    assert set(negatives[0].flatten().tolist()) == {3, 4}
    assert not negatives[1].any()


def test_add_to_items_matches_dense_sum():
    candidates, items = torch.tensor([2, 5, 9]), torch.tensor([[[5, 5, 1, 9]], [[10, 2, 0, 0]]])
    scores, values = (torch.randn(2, 3, size, requires_grad=True) for size in (3, 4))
    actual = add_to_items(scores.clone(), candidates, items, values)
    expected = scores + values @ (items[:, 0, :, None] == candidates).float()
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(result.square().sum(), (scores, values)) for result in (actual, expected)))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_matches_rate_in_every_lane_and_preserves_mean(rate):
    layer, ones = Dropout(rate), torch.ones(50_000, 4)
    dropped = layer(ones)
    assert_close((dropped == 0).float().mean(0), torch.full((4,), rate), atol=0.01, rtol=0)
    assert (dropped.T.corrcoef() - torch.eye(4)).abs().max() < 0.02
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(layer.eval()(ones), ones)


@given(st.lists(st.integers(0, 4 * 10**9), min_size=1, max_size=20))
def test_time_features_match_datetime(seconds):
    times = torch.tensor(seconds, dtype=torch.float64)
    time_features = TimeFeatures(
        times, times, bucket_boundaries=torch.tensor([10.0**9, 17.0 * 10**8], dtype=torch.float64)
    )
    features = [
        time_features.compute_hour(),
        time_features.compute_weekday(),
        time_features.compute_day_of_month(),
        time_features.compute_month(),
        time_features.compute_day_of_year(),
        time_features.compute_iso_week(),
    ]
    days = [datetime.fromtimestamp(time, UTC) for time in seconds]
    expected = [[d.hour, d.weekday(), d.day, d.month, d.timetuple().tm_yday, d.isocalendar().week] for d in days]
    assert torch.stack(features, dim=1).tolist() == expected
    assert time_features.compute_year_fraction().tolist() == pytest.approx([(day.year - 2001) / 22 for day in days])


def test_cold_start_item_embedding_ignores_id_embedding():
    model = perturb_parameters(build_job("CARCA", write_dataset(*load_synthetic_tables(10)), **SMALL).model)
    items = torch.arange(1, model.n_items)
    before = model.items(items)
    with torch.no_grad():
        model.items.id_embedding += 1
    assert (model.items(items) != before).any(1).tolist() == model.items.is_warm_item[1:].tolist()
    assert not model.items.is_warm_item[1:].all() and before.any(1).all()


@given(st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=6))
def test_sum_bags_and_gradient_match_reference(bags):
    table = torch.randn(7, 3, dtype=torch.float64, requires_grad=True)
    tokens, counts = torch.tensor([token for bag in bags for token in bag]).long(), [len(bag) for bag in bags]
    weights, direction = torch.rand(len(tokens), dtype=torch.float64), torch.randn(len(bags), 3)
    expected = torch.stack([bag_rows.sum(0) for bag_rows in (table[tokens] * weights[:, None]).split(counts)])
    actual = sum_bags(table, tokens, torch.tensor(counts), weights)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad((sums * direction).sum(), table) for sums in (actual, expected)))
