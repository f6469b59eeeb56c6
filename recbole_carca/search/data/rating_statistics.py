"""Item statistics from other users' ratings.

A user's own rating is excluded from an item's statistics. Including it would leak the target into the features of
rated items, but not into those of candidates.
"""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_carca.search.data.ratings import RatingBatch, RatingLog

NEW_USER = -1
# Each is a number of pseudo-ratings at the mean. benchmarks/search_tuning.py varies them on the inner split.
OFFSET_SHRINKAGE = 10.0
USER_MEAN_SHRINKAGE = 10.0
ITEM_BIAS_SHRINKAGE = 5.0
USER_BIAS_SHRINKAGE = 5.0
_BIAS_ITERATIONS = 10


class RatingStatistics:
    """Statistics of the training ratings. An offset is a rating minus its user's mean rating."""

    def __init__(self, training: RatingLog, n_items: int) -> None:
        self.rating_log, self.n_items = training, n_items
        users, items, values = training.users, training.items, training.values
        self.mean = float(values.mean())
        self._offsets = values - (np.bincount(users, values) / np.bincount(users).clip(min=1))[users]
        self.offset_std = float(self._offsets.std()) or 1.0
        self.counts = np.bincount(items, minlength=n_items)
        self._sums = np.bincount(items, self._offsets, minlength=n_items)
        self._pairs = users * n_items + items
        self._pair_order = self._pairs.argsort()
        self.raters = sparse.csr_matrix((np.ones(len(users)), (items, users)), (n_items, len(training.user_ids)))

    def get_item_statistics(
        self, users: np.ndarray, items: np.ndarray, shrinkage: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each item's rating count and shrunken mean offset, excluding the user. The arguments broadcast."""
        pairs = users * self.n_items + items
        sorted_indices = np.searchsorted(self._pairs, pairs, sorter=self._pair_order)
        row_indices = self._pair_order[sorted_indices.clip(max=len(self._pairs) - 1)]
        is_own_rating = self._pairs[row_indices] == pairs
        counts = self.counts[items] - is_own_rating
        offset_sums = self._sums[items] - is_own_rating * self._offsets[row_indices]
        return counts, offset_sums / (counts + (shrinkage or OFFSET_SHRINKAGE))

    def compute_user_means(self, history: RatingBatch, use_shrinkage: bool = True) -> Tensor:
        """Return [U, 1]. A cold-start user gets the global mean."""
        counts = history.valid_mask.sum(1, keepdim=True) + use_shrinkage * USER_MEAN_SHRINKAGE
        return self.mean + ((history.values - self.mean).nansum(1, keepdim=True) / counts).nan_to_num()

    @cached_property
    def item_biases(self) -> np.ndarray:
        """[N]: the b_i of rating = mean + b_u + b_i, by alternating ridge regression."""
        users, items, centered = self.rating_log.users, self.rating_log.items, self.rating_log.values - self.mean
        user_counts, biases = self.rating_log.lengths, np.zeros(self.n_items)
        for _ in range(_BIAS_ITERATIONS):
            residuals = np.bincount(users, centered - biases[items], len(user_counts))
            user_biases = residuals / (user_counts + USER_BIAS_SHRINKAGE)
            residuals = np.bincount(items, centered - user_biases[users], self.n_items)
            biases = residuals / (self.counts + ITEM_BIAS_SHRINKAGE)
        return biases

    def compute_user_biases(self, history: RatingBatch) -> Tensor:
        """Return [U, 1]: the b_u given `item_biases`. `history` may contain ratings outside the training set."""
        residuals = history.values - self.mean - torch.from_numpy(self.item_biases)[history.items]
        return residuals.nansum(1, keepdim=True) / (history.valid_mask.sum(1, keepdim=True) + USER_BIAS_SHRINKAGE)
