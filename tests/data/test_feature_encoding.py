"""One outlier row does not change the encoding of the others."""

import numpy as np
import pandas as pd
import pytest

from recbole_carca.data.feature_encoding import apply_encoder, encode_column, encode_vectors


def encode_numbers(numbers, bins=None):
    return encode_column(pd.Series(numbers), "float", np.ones(len(numbers), bool), bins, 1)


def encode_matrix(matrix):
    return encode_vectors(matrix.astype(np.float32), np.ones(len(matrix), bool))


@pytest.mark.parametrize("row_count", [20, 100, 5000])
@pytest.mark.parametrize("outlier", [1e12, -1e12, 1e300])
def test_outlier_price_keeps_continuous_encoding(row_count, outlier):
    prices = np.random.default_rng(0).lognormal(3, 1, row_count)
    expected, actual = encode_numbers(prices), encode_numbers([*prices, outlier])
    np.testing.assert_allclose(expected.state["spread"], np.log1p(prices).std())
    np.testing.assert_array_equal(actual.dense_features[:-1], expected.dense_features)
    assert actual.dense_features[-1] == 10 * np.sign(outlier)


def test_outlier_keeps_one_bin_per_value():
    prices = [1.0] * 90 + [2.0] * 4 + [3.0] * 3 + [4.0] * 3
    assert encode_numbers([*prices, 1e12], 4).state == encode_numbers(prices, 4).state
    assert encode_numbers(prices, 4).state["edges"] == [1, 2, 3]


def test_outlier_moves_quantile_edges_by_at_most_one_rank():
    assert encode_numbers(np.arange(1.0, 101), 4).state["edges"] == [25, 50, 75]
    assert encode_numbers([*range(1, 101), 1e12], 4).state["edges"] == [26, 51, 76]


@pytest.mark.parametrize("shape", [(30, 4), (3000, 200)])
@pytest.mark.parametrize("layout", ["normal", "sparse", "mixed scales"])
@pytest.mark.parametrize("outlier", [1e4, 3e38])
def test_outlier_vector_keeps_encoding(shape, layout, outlier):
    matrix = np.random.default_rng(0).normal(size=shape)
    if layout == "sparse":
        matrix = np.maximum(matrix - 2, 0)
    elif layout == "mixed scales":
        matrix[:, 0] *= 1e8
    expected, actual = encode_matrix(matrix), encode_matrix(np.vstack([np.full(shape[1], outlier), matrix]))
    np.testing.assert_allclose(expected.state["spread"], matrix.std(axis=0), rtol=1e-5)
    np.testing.assert_array_equal(actual.dense_features[1:], expected.dense_features)
    assert np.isfinite(actual.dense_features).all()


def test_rare_flag_is_not_outlier():
    assert encode_numbers([0.0] * 999 + [1.0]).dense_features[-1] == 10


def test_stored_state_is_applied_unchanged():
    state = {"method": "logarithm", "mean": [1.0], "spread": [2.0]}
    actual = apply_encoder(pd.Series([np.expm1(5), 1e12, np.nan]), state)
    np.testing.assert_allclose(actual.dense_features[:, 0], [2, 10, 0])
    assert actual.tokens[:, 1].toarray().ravel().tolist() == [0, 0, 1]
