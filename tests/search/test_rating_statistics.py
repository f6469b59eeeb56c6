"""Rating statistics against reference implementations with loops and dense algebra."""

import numpy as np
import pandas as pd
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from recbole_carca.search.data import rating_statistics
from recbole_carca.search.data.rating_statistics import NEW_USER, RatingStatistics
from recbole_carca.search.data.ratings import RatingLog
from recbole_carca.search.methods import METHODS
from recbole_carca.search.models import co_raters
from recbole_carca.search.models.co_raters import CoRaterRegression
from recbole_carca.search.models.visible_layer import FeatureGroups, VisibleLayer, encode_thermometer
from tests.search.synthetic_data import build_user_batch, get_all_items, select_all_users, write_synthetic_dataset

N_USERS, N_ITEMS = 6, 9


def sample_rating_matrix(seed):
    """Return [users, items] ratings, NaN where missing. All users rated the first item, and none the last."""
    rng = np.random.default_rng(seed)
    table = rng.integers(1, 6, (N_USERS, N_ITEMS)).astype(float)
    table[:, 1:][rng.random((N_USERS, N_ITEMS - 1)) < 0.4] = np.nan
    table[:, -1] = np.nan
    return table


def build_rating_log(table):
    users, items = np.nonzero(~np.isnan(table[:, ::-1]))  # time order is the reverse of id order
    items = N_ITEMS - 1 - items
    return RatingLog(pd.Index(range(N_USERS)), users, items, table[users, items], None)


def compute_reference_statistics(table, user):
    offsets = table - np.nanmean(table, axis=1, keepdims=True)
    offsets = offsets[np.arange(N_USERS) != user]
    counts = (~np.isnan(offsets)).sum(0)
    return counts, np.nansum(offsets, axis=0) / (counts + rating_statistics.OFFSET_SHRINKAGE)


@given(st.integers(0, 999), st.integers(NEW_USER, N_USERS - 1))
def test_item_statistics_exclude_own_rating(seed, user):
    table = sample_rating_matrix(seed)
    actual = RatingStatistics(build_rating_log(table), N_ITEMS).get_item_statistics(np.array(user), np.arange(N_ITEMS))
    assert_allclose(actual, compute_reference_statistics(table, user), atol=1e-12)


@given(st.integers(0, 999))
def test_co_rater_corrections_match_leave_one_out_ridge_regression(seed):
    table, users = sample_rating_matrix(seed), np.array([4, 0, 2])
    rating_log = build_rating_log(table)
    statistics, history = (
        RatingStatistics(rating_log, N_ITEMS),
        rating_log.build_batch(users, 0 * users, rating_log.lengths[users]),
    )
    actual = CoRaterRegression(statistics, users, history).predict_corrections(np.tile(np.arange(N_ITEMS), (3, 1)))
    for row, user in enumerate(users):
        counts, means = compute_reference_statistics(table, user)
        features = (~np.isnan(np.delete(table, user, 0)) / np.sqrt(counts + co_raters.KERNEL_DAMPING)).T
        targets = table[user] - statistics.compute_user_means(history)[row].item() - means
        for item in range(N_ITEMS):
            rated = ~np.isnan(targets) & (np.arange(N_ITEMS) != item)
            x = features[rated]
            weights = np.linalg.solve(x.T @ x + co_raters.RIDGE * np.eye(N_USERS - 1), x.T @ targets[rated])
            assert_allclose(actual[row, item], features[item] @ weights, atol=1e-9)


def test_bias_baseline_matches_ridge_solution():
    user_batch, history = build_user_batch(write_synthetic_dataset(), range(24))
    rating_log, items = user_batch.features.statistics.rating_log, get_all_items(user_batch)
    x = np.hstack([np.eye(24)[rating_log.users], np.eye(80)[rating_log.items]])
    penalties = np.repeat([rating_statistics.USER_BIAS_SHRINKAGE, rating_statistics.ITEM_BIAS_SHRINKAGE], [24, 80])
    biases = np.linalg.solve(x.T @ x + np.diag(penalties), x.T @ (rating_log.values - rating_log.values.mean()))
    model = METHODS["UserItemBias"].surrogate(user_batch)
    model.fit(history, select_all_users(user_batch), select_all_users(user_batch))
    assert_allclose(
        model.predict(items, items >= 0), rating_log.values.mean() + biases[:24, None] + biases[24:], atol=1e-3
    )


def test_item_mean_and_random_add_offsets_to_user_mean():
    user_batch, history = build_user_batch(write_synthetic_dataset(), [3], item_mean_shrinkage=7)
    rating_log, items = user_batch.features.statistics.rating_log, get_all_items(user_batch)
    interactions = pd.DataFrame({"user": rating_log.users, "item": rating_log.items, "rating": rating_log.values})
    interactions["offset"] = interactions.rating - interactions.groupby("user").rating.transform("mean")
    other_offsets = interactions[interactions.user != 3].groupby("item").offset
    for name, offsets in (("Random", 0), ("ItemMean", other_offsets.sum() / (other_offsets.count() + 7))):
        model = METHODS[name].surrogate(user_batch)
        model.fit(history, select_all_users(user_batch), select_all_users(user_batch))
        assert_allclose(
            model.predict(items, items >= 0)[0], interactions.rating[interactions.user == 3].mean() + offsets
        )


def test_prior_vectors_are_means_of_positives_and_negatives():
    user_batch, _ = build_user_batch(write_synthetic_dataset(), range(24))
    rating_log, layer = (
        user_batch.features.statistics.rating_log,
        VisibleLayer(user_batch, FeatureGroups(statistics=True)),
    )
    vectors = layer(get_all_items(user_batch))[rating_log.users, rating_log.items]
    expected = torch.stack([vectors[rating_log.values >= 4].mean(0), vectors[rating_log.values < 4].mean(0)])
    assert_allclose(layer.prior_vectors, expected, atol=1e-6)


def test_thermometer_encoding():
    assert encode_thermometer(np.array([-1, 0.375, 2]), 4).tolist() == [[0, 0, 0, 0], [1, 0.5, 0, 0], [1, 1, 1, 1]]
