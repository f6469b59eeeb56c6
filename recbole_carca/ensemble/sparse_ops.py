"""Counts and sparse products that several ensemble features share."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from recbole_carca.data.interactions import InteractionLog
from recbole_carca.nn.batch import Batch

HISTORY_DECAY, PAIR_DECAY, END_DECAY = 0.7, 0.8, 0.8
MAX_PAIR_DISTANCE, RECENT_ITEM_COUNT = 10, 10
MAX_ELEMENTS = 2**23
_MAX_PAIRS = 2**24


def count_end_weighted(interactions: InteractionLog) -> np.ndarray:
    """[N]: training interactions, each decayed by its distance from its user's last one."""
    users = interactions.users[interactions.in_training]
    from_end = np.bincount(users)[users] - 1 - interactions.positions[interactions.in_training]
    return np.bincount(interactions.items[interactions.in_training], END_DECAY**from_end, interactions.n_items)


def count_pairs(interactions: InteractionLog, max_distance: int) -> sparse.csr_matrix:
    """[N, N]: how often the column's item followed the row's within `max_distance`, decayed by the distance."""
    indices, items = np.flatnonzero(interactions.in_training), interactions.items
    pairs = sparse.csr_matrix((interactions.n_items, interactions.n_items), dtype=np.float32)
    for distance in range(1, np.clip(_MAX_PAIRS // len(indices), 1, max_distance) + 1):
        indices = indices[interactions.positions[indices] >= distance]
        weights = np.full(len(indices), PAIR_DECAY ** (distance - 1), np.float32)
        pairs += sparse.csr_matrix((weights, (items[indices - distance], items[indices])), pairs.shape)
    return pairs


def score_in_chunks(
    score: Callable[[sparse.csr_matrix, Tensor | None], Tensor],
    rows: sparse.csr_matrix,
    candidates: Tensor | None,
    chunk_size: int,
) -> Tensor:
    chunks = (slice(start, start + chunk_size) for start in range(0, rows.shape[0], chunk_size))
    scores = [score(rows[chunk], None if candidates is None else candidates[chunk]) for chunk in chunks]
    return scores[0] if len(scores) == 1 else torch.cat(scores)


def transpose_to_dense(rows: sparse.csr_matrix) -> Tensor:
    return torch.from_numpy(rows.T.toarray(order="C"))


def multiply_sparse(matrix: sparse.csr_matrix, dense: Tensor) -> Tensor:
    """[R, K] times [K, B]. This is several times faster than SciPy's product, and uses all threads."""
    columns, offsets, values = map(torch.from_numpy, (matrix.indices, matrix.indptr[:-1], matrix.data))
    return F.embedding_bag(columns, dense, offsets, mode="sum", per_sample_weights=values)


def encode_recent_items(batch: Batch, n_items: int, count: int) -> sparse.csr_matrix:
    """[B, N]: the latest `count` items of each history, decayed by their position."""
    distances = batch.relative_positions[:, 0].clamp(min=0)
    return encode_histories(batch, HISTORY_DECAY**distances * (distances < count), n_items)


def encode_histories(batch: Batch, weights: Tensor, n_items: int) -> sparse.csr_matrix:
    """[B, N], from a weight for each of the [B, S] interactions."""
    mask = batch.valid_mask & (weights != 0)
    offsets = F.pad(mask.sum(1).cumsum(0), (1, 0))
    arrays = weights[mask].float().numpy(), batch.items[mask].numpy(), offsets.numpy()
    return sparse.csr_matrix(arrays, (len(mask), n_items))
