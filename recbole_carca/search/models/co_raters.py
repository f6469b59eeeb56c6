"""A user's residuals from the item means, estimated from each item's other raters."""

import numpy as np
import torch

from recbole_carca.search.data.rating_statistics import RatingStatistics
from recbole_carca.search.data.ratings import RatingBatch

# benchmarks/search_tuning.py varies both on the inner split.
RIDGE = 2.0
KERNEL_DAMPING = 5.0  # added to an item's rater count, so that one shared rater does not give a similarity of 1


class CoRaterRegression:
    """Correct an item's mean offset for one user by kernel ridge regression.

    The kernel is the damped cosine similarity of two items' rater sets, excluding the user. The targets are the
    user's residuals from the item means.
    """

    def __init__(self, statistics: RatingStatistics, users: np.ndarray, history: RatingBatch) -> None:
        self._statistics, self._users = statistics, users
        targets = (history.values - statistics.compute_user_means(history)).numpy()
        rows = zip(users, history.items.numpy(), targets, history.valid_mask.numpy(), strict=True)
        self._fits = [self._fit_user(user, items[rated], offsets[rated]) for user, items, offsets, rated in rows]

    def predict_corrections(self, items: np.ndarray) -> np.ndarray:
        """Return [U, K] for [U, K] items. A rated item gets its leave-one-out prediction."""
        counts, _ = self._statistics.get_item_statistics(self._users[:, None], items)
        corrections = 1 / np.sqrt(counts + KERNEL_DAMPING)
        for row, query, (rated_items, loo_predictions, weights) in zip(corrections, items, self._fits, strict=True):
            row *= self._statistics.raters[query] @ weights
            rated = np.isin(query, rated_items)
            row[rated] = loo_predictions[np.searchsorted(rated_items, query[rated])]
        return corrections

    def _fit_user(self, user: int, items: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the [L] rated items in ascending order, their leave-one-out predictions, and [all users] weights."""
        order = items.argsort()
        items, offsets = items[order], offsets[order]
        counts, means = self._statistics.get_item_statistics(np.array(user), items)
        features = self._statistics.raters[items]  # [L, all users]
        features.data = (features.indices != user) / np.sqrt(counts + KERNEL_DAMPING).repeat(np.diff(features.indptr))
        kernel = torch.from_numpy((features @ features.T).toarray() + RIDGE * np.eye(len(items)))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel)).numpy()
        coefficients = inverse @ (offsets - means)
        return items, offsets - means - coefficients / inverse.diagonal(), features.T @ coefficients
