"""Encode items as an RBM's visible units: [tags; other users' rating statistics; review embedding]."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_carca.search.data.features import UserBatch
from recbole_carca.search.data.ratings import RatingBatch
from recbole_carca.search.models.co_raters import CoRaterRegression

OFFSET_UNITS = 12
OFFSET_RANGE = 1.1  # the offset units cover ± this many standard deviations
COUNT_UNITS = 4
_MAX_PRIOR_RATINGS = 50_000


@dataclass(frozen=True)
class FeatureGroups:
    """The feature groups that are concatenated to the tags."""

    text: bool = False
    statistics: bool = False  # an item's mean offset and rating count, over other users
    co_raters: bool = False  # correct the mean offset by CoRaterRegression


class VisibleLayer:
    """The first `n_binary_units` units, all but the review embedding, can be sampled as bits."""

    def __init__(self, user_batch: UserBatch, feature_groups: FeatureGroups) -> None:
        self._users, self._features, self._feature_groups = user_batch.users, user_batch.features, feature_groups
        self._text = self._features.text.embeddings[:, : None if feature_groups.text else 0]
        self._regression: CoRaterRegression | None = None
        self.n_binary_units = self._features.tags.shape[1] + feature_groups.statistics * (OFFSET_UNITS + COUNT_UNITS)
        self.size = self.n_binary_units + self._text.shape[1]

    def fit_regression(self, history: RatingBatch) -> None:
        if self._feature_groups.co_raters:
            self._regression = CoRaterRegression(self._features.statistics, self._users, history)

    def __call__(self, items: Tensor) -> Tensor:
        """Return [U, K, V] in [0, 1] for [U, K] items."""
        return self._encode_items(self._users[:, None], items, self._predict_corrections(items))

    def predict_offsets(self, items: Tensor) -> Tensor:
        """Return [U, K]: the predicted rating minus the user's mean, or 0 without the `statistics` group."""
        _, offsets = self._features.statistics.get_item_statistics(self._users[:, None], items.numpy())
        return torch.from_numpy(offsets + self._predict_corrections(items)) * self._feature_groups.statistics

    @cached_property
    def prior_vectors(self) -> Tensor:
        """[2, V]: the mean item vector over all users' positive ratings, and over their negative ratings."""
        rating_log = self._features.statistics.rating_log
        rating_log = rating_log[np.arange(0, len(rating_log.users), len(rating_log.users) // _MAX_PRIOR_RATINGS + 1)]
        vectors = self._encode_items(rating_log.users, torch.from_numpy(rating_log.items), 0.0)
        positives = torch.from_numpy(rating_log.values >= self._features.scale.liked_rating)
        return torch.stack([(vectors[mask] if mask.any() else vectors).mean(0) for mask in (positives, ~positives)])

    def _predict_corrections(self, items: Tensor) -> np.ndarray | float:
        return self._regression.predict_corrections(items.numpy()) if self._regression else 0.0

    def _encode_items(self, users: np.ndarray, items: Tensor, corrections: np.ndarray | float) -> Tensor:
        blocks = [self._features.tags[items]]
        if self._feature_groups.statistics:
            statistics = self._features.statistics
            counts, offsets = statistics.get_item_statistics(users, items.numpy())
            standardized = (offsets + corrections) / statistics.offset_std
            blocks.append(encode_thermometer(0.5 + standardized / (2 * OFFSET_RANGE), OFFSET_UNITS))
            blocks.append(encode_thermometer(np.log1p(counts) / np.log1p(statistics.counts.max()), COUNT_UNITS))
        return torch.cat([*blocks, self._text[items]], dim=-1)


def encode_thermometer(values: np.ndarray, n_units: int) -> Tensor:
    """Return [..., n_units]: the thermometer code of `values` in [0, 1]. One unit may be fractional."""
    return (torch.from_numpy(values).float()[..., None] * n_units - torch.arange(n_units)).clamp_(0, 1)
