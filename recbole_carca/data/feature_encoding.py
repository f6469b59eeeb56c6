"""Encode a column of any atomic type as tokens and dense features, with statistics from training rows only."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain
from logging import getLogger
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recbole_carca.errors import InputError
from recbole_carca.utils.outliers import compute_trimmed_range
from recbole_carca.utils.text import normalize_spelling

_PUNCTUATION = ".,;:!?()[]{}\"'"
_MAX_WORDS_PER_TAG = 6
_MAX_Z_SCORE = 10.0  # clipped, so that an outlier cannot dominate its embedding
_OUTLIER_RATIO = 4
_OUTLIER_SAMPLE_SIZE = 512
_COLUMN_CHUNK_SIZE = 128  # statistics of the whole matrix at once would take three more copies of it

EncoderState = dict[str, Any]  # JSON-serializable and stored with a run: the `method` and its fitted parameters

logger = getLogger(__name__)


@dataclass
class EncodedFeature:
    """A column for R rows. Token 0 is padding and never set."""

    tokens: sparse.csr_matrix  # [R, vocabulary + 1], ones
    dense_features: np.ndarray  # [R, D], float32; D may be 0
    state: EncoderState
    summary: str = ""

    def concatenate(self, other: EncodedFeature) -> EncodedFeature:
        tokens = sparse.vstack([self.tokens, other.tokens], "csr")
        return replace(self, tokens=tokens, dense_features=np.vstack([self.dense_features, other.dense_features]))

    def prepend_padding_row(self) -> EncodedFeature:
        empty_row = sparse.csr_matrix((1, self.tokens.shape[1]), dtype=np.float32)
        return replace(self, tokens=empty_row, dense_features=np.zeros_like(self.dense_features[:1])).concatenate(self)

    def pad_tokens(self, max_length: int) -> np.ndarray:
        """Return [R, K] token ids, zero-padded, with at most `max_length` per row."""
        counts = np.minimum(np.diff(self.tokens.indptr), max_length)
        positions = np.arange(counts.max(initial=1))
        valid_mask = positions < counts[:, None]
        padded = np.zeros(valid_mask.shape, dtype=np.int64)
        padded[valid_mask] = self.tokens.indices[(self.tokens.indptr[:-1, None] + positions)[valid_mask]]
        return padded


def encode_column(
    values: pd.Series, column_type: str, training_mask: np.ndarray, bins: int | None, min_count: int
) -> EncodedFeature:
    """Fit an encoder to `values`, in which an absent row is NaN, and apply it.

    Statistics use only the rows in `training_mask`. `bins` is None to keep numbers continuous. A token needs
    `min_count` training rows.
    """
    if column_type == "float_seq":
        return encode_vectors(_stack_vectors(values), training_mask)
    if column_type == "float" and bins:
        state = _fit_bins(values[training_mask].dropna(), bins)
    elif column_type == "float":
        state = _fit_scaler(_compute_signed_log(values), training_mask) | {"method": "logarithm"}
    else:
        tokens = (
            values[training_mask].dropna()
            if column_type == "token"
            else chain.from_iterable(_normalize_sequences(values[training_mask]))
        )
        vocabulary = sorted(token for token, count in Counter(tokens).items() if token and count >= min_count)
        state = {"method": "category" if column_type == "token" else "bag", "vocabulary": vocabulary}
    return apply_encoder(values, state)


def encode_vectors(vectors: np.ndarray, training_mask: np.ndarray) -> EncodedFeature:
    """Standardize each dimension of [R, D] vectors, in place. A row of NaN is missing."""
    return _standardize(vectors, _fit_scaler(vectors, training_mask) | {"method": "vector"})


def apply_encoder(values: pd.Series, state: EncoderState) -> EncodedFeature:
    """Encode `values` with a fitted encoder."""
    method = state["method"]
    if method == "vector":
        return _standardize(_stack_vectors(values, len(state["mean"])), state)
    if method == "logarithm":
        return _standardize(_compute_signed_log(values), state)
    return {"bins": _encode_bins, "category": _encode_category, "bag": _encode_bag}[method](values, state)


def encode_request_values(values: pd.Series, state: EncoderState) -> EncodedFeature:
    """Encode a request's values, which may be unknown or spelled differently from the training data."""
    if "vocabulary" not in state:
        return apply_encoder(values, state)
    known, has_value = set(state["vocabulary"]), values.map(lambda cell: isinstance(cell, str | list) and len(cell) > 0)
    if state["method"] == "category":
        spelling_counts = Counter(map(normalize_spelling, known))
        canonical_spellings = {key: value for value in known if spelling_counts[key := normalize_spelling(value)] == 1}
        replacements = {
            value: canonical_spellings.get(normalize_spelling(value), value) for value in set(values[has_value]) - known
        }
        cells = values.map(lambda value: replacements.get(value, value))
    else:

        def split_token(token: str) -> list[str]:
            return [token] if normalize_token(token) in known else re.split("[,;]", token)

        def match_tags(row: list[str]) -> list[str]:
            return _join_multiword_tags(list(chain.from_iterable(map(split_token, row))), known)

        cells = values.map(lambda row: match_tags(row) if isinstance(row, list) else row)
    encoded = apply_encoder(cells, state)
    if len(unknown_values := values[has_value & (np.diff(encoded.tokens.indptr) == 0)]):
        examples = ", ".join(list(dict.fromkeys(map(repr, unknown_values)))[:5])
        logger.warning(
            "%s: %d values not seen in training count as missing: %s", values.name, len(unknown_values), examples
        )
    return encoded


def _join_multiword_tags(tokens: list[str], vocabulary: set[str]) -> list[str]:
    """`convert` writes the tag "Skin Care" as Skin_Care. A request may have it as one token or as two."""
    tags, start = [], 0
    while start < len(tokens):
        for words in (tokens[start : start + length] for length in range(_MAX_WORDS_PER_TAG, 0, -1)):
            tag = "_".join(" ".join(words).split())
            if normalize_token(tag) in vocabulary and not vocabulary.issuperset(map(normalize_token, words)):
                break
        else:
            tag = words[0]
        tags.append(tag)
        start += len(words)
    return tags


def _stack_vectors(values: pd.Series, dimension: int | None = None) -> np.ndarray:
    rows = [(row, vector) for row, vector in enumerate(values) if isinstance(vector, np.ndarray) and len(vector)]
    vectors = np.full((len(values), dimension or (len(rows[0][1]) if rows else 1)), np.nan, dtype=np.float32)
    if rows and len(rows[0][1]) != vectors.shape[1]:
        raise InputError(f"{values.name} has {len(rows[0][1])} numbers here, and had {dimension} in training.")
    for row, vector in rows:
        vectors[row] = vector
    return vectors


def _compute_signed_log(values: pd.Series) -> np.ndarray:
    numbers = values.to_numpy(np.float64)
    return (np.sign(numbers) * np.log1p(np.abs(numbers)))[:, None]


def _find_inliers(vectors: np.ndarray, training_mask: np.ndarray) -> np.ndarray:
    """Return the indices of the training rows of [R, D] `vectors` that are neither missing nor extreme outliers.

    A row's distance is its largest offset from a column's center, in units of the column's trimmed range. An outlier
    is `_OUTLIER_RATIO` times as distant as all but 1% of the rows (up to 3 rows in a small table).
    """
    rows = np.flatnonzero(training_mask & ~np.isnan(vectors[:, 0]))
    if len(rows) < 10:
        return rows

    # Sampling costs precision, and is worth it for high-dimensional vectors only.
    stride = len(rows) // _OUTLIER_SAMPLE_SIZE + 1 if vectors.shape[1] > _COLUMN_CHUNK_SIZE else 1
    low, high = compute_trimmed_range(vectors[rows[::stride]])
    with np.errstate(over="ignore"):
        center, scale = low / 2 + high / 2, np.where(high > low, high - low, 1)
        chunks = np.array_split(rows, len(rows) * vectors.shape[1] // 2**18 + 1)
        distances = np.concatenate([np.abs((vectors[chunk] - center) / scale).max(axis=1) for chunk in chunks])
    return rows[distances / _OUTLIER_RATIO <= max(compute_trimmed_range(distances)[1], 0.5)]


def _fit_scaler(vectors: np.ndarray, training_mask: np.ndarray) -> EncoderState:
    rows = _find_inliers(vectors, training_mask)
    mean, std = np.zeros((2, vectors.shape[1]))
    for start in range(0, vectors.shape[1] if len(rows) else 0, _COLUMN_CHUNK_SIZE):
        columns = slice(start, start + _COLUMN_CHUNK_SIZE)
        chunk = vectors[rows, columns]
        mean[columns], std[columns] = chunk.mean(axis=0, dtype=np.float64), chunk.std(axis=0, dtype=np.float64)
    return {"mean": mean.tolist(), "spread": std.tolist()}


def _standardize(vectors: np.ndarray, state: EncoderState) -> EncodedFeature:
    is_missing, std = np.isnan(vectors[:, 0]), np.array(state["spread"])
    vectors -= np.array(state["mean"])
    with np.errstate(over="ignore"):  # clipped below
        vectors /= np.where(std > 0, std, np.inf)
    vectors[is_missing] = 0
    np.clip(vectors, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=vectors)
    vectors /= np.sqrt(vectors.shape[1])  # the norm does not grow with the dimension
    description = (
        f"{vectors.shape[1]} standardized numbers" if state["method"] == "vector" else "standardized log(1 + x)"
    )
    dense_features = vectors.astype(np.float32, copy=False)
    return EncodedFeature(
        _encode_one_hot(is_missing.astype(np.int64), 1),
        dense_features,
        state,
        f"{description}, {is_missing.sum()} missing",
    )


def _fit_bins(values: pd.Series, bins: int) -> EncoderState:
    numbers = values.to_numpy(np.float64)
    edges = np.unique(numbers)
    if len(edges) > bins:  # an outlier must not switch a column from a bin per value to quantile bins
        edges = np.unique(numbers[_find_inliers(_compute_signed_log(values), np.ones(len(numbers), bool))])
    if len(edges) > bins:
        edges = np.unique(np.quantile(numbers, np.arange(1, bins + 1) / bins, method="inverted_cdf"))
    return {"method": "bins", "edges": edges[:-1].tolist()}  # each bin holds its upper edge, and the last is open


def _encode_bins(values: pd.Series, state: EncoderState) -> EncodedFeature:
    numbers, edges = values.to_numpy(np.float64), state["edges"]
    is_missing = np.isnan(numbers)
    ids = np.where(is_missing, 1, 2 + np.searchsorted(edges, numbers))
    summary = f"{len(edges) + 1} quantile bins, {is_missing.sum()} missing"
    return EncodedFeature(_encode_one_hot(ids, len(edges) + 2), _make_empty_dense_features(len(ids)), state, summary)


def _encode_category(values: pd.Series, state: EncoderState) -> EncodedFeature:
    vocabulary = state["vocabulary"]
    ids = pd.Index(vocabulary, dtype=object).get_indexer(values) + 1
    summary = f"one of {len(vocabulary)} categories, {(ids == 0).sum()} missing or rare"
    return EncodedFeature(_encode_one_hot(ids, len(vocabulary)), _make_empty_dense_features(len(ids)), state, summary)


def normalize_token(token: str) -> str:
    """Return the form under which a bag counts a tag or word."""
    return token.strip(_PUNCTUATION).casefold()


def _normalize_sequences(values: pd.Series) -> list[list[str]]:
    return [list(dict.fromkeys(map(normalize_token, row))) if isinstance(row, list) else [] for row in values]


def _encode_bag(values: pd.Series, state: EncoderState) -> EncodedFeature:
    token_ids = {token: position for position, token in enumerate(state["vocabulary"], start=1)}
    ids = [[token_ids[token] for token in row if token in token_ids] for row in _normalize_sequences(values)]
    offsets = np.cumsum([0, *map(len, ids)])
    entries = (np.ones(offsets[-1], np.float32), np.fromiter(chain.from_iterable(ids), np.int64), offsets)
    tokens = sparse.csr_matrix(entries, shape=(len(ids), len(token_ids) + 1))
    summary = f"a bag of {len(token_ids)} tags or words, {(np.diff(offsets) == 0).sum()} missing or rare"
    return EncodedFeature(tokens, _make_empty_dense_features(len(ids)), state, summary)


def _encode_one_hot(ids: np.ndarray, vocabulary_size: int) -> sparse.csr_matrix:
    rows = np.flatnonzero(ids)
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, ids[rows])), shape=(len(ids), vocabulary_size + 1))


def _make_empty_dense_features(row_count: int) -> np.ndarray:
    return np.zeros((row_count, 0), dtype=np.float32)
