"""Item co-occurrence and transition counts."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_carca.ensemble.interface import BatchScorer, EnsembleFeature, FeatureInputs
from recbole_carca.ensemble.sparse_ops import (
    MAX_PAIR_DISTANCE,
    RECENT_ITEM_COUNT,
    count_pairs,
    encode_recent_items,
)
from recbole_carca.nn.batch import Batch


class ItemCooccurrence(EnsembleFeature):
    """How often a candidate came soon after the history's latest items, soon before them, and right after the last."""

    name = "neighbours"
    weight_names = ("after", "before", "next")

    def __init__(self, inputs: FeatureInputs) -> None:
        interactions = inputs.interactions
        scale = sparse.diags((interactions.training_counts + 3.0) ** -0.5, dtype=np.float32)
        after, following = (scale @ count_pairs(interactions, distance) @ scale for distance in (MAX_PAIR_DISTANCE, 1))
        self._counts = sparse.block_diag([sparse.hstack([after, after.T]), following], format="csr")  # [2 · N, 3 · N]

    def create_scorer(self, weights: Tensor) -> BatchScorer:
        n_items = self._counts.shape[0] // 2

        def score(batch: Batch, candidates: Tensor | None) -> Tensor:
            histories = [encode_recent_items(batch, n_items, count) for count in (RECENT_ITEM_COUNT, 1)]
            counts = sparse.hstack(histories, format="csr") @ self._counts
            values = np.log1p(10 * counts.data) * weights.numpy()[counts.indices // n_items]
            scores = sparse.csr_matrix((values, counts.indices % n_items, counts.indptr), histories[0].shape)
            if candidates is None:
                return torch.from_numpy(scores.toarray())
            scores.sum_duplicates()
            rows = np.arange(len(candidates)).repeat(candidates.shape[1])
            return torch.from_numpy(np.asarray(scores[rows, candidates.numpy().ravel()])).view(candidates.shape)

        return score
