"""The interface between the search engine and a surrogate model of the user's ratings."""

import torch
from torch import Tensor

from recbole_carca.search.data.features import UserBatch
from recbole_carca.search.data.ratings import RatingBatch


class Surrogate:
    """The base class scores all items equally, so they keep the candidate generator's order."""

    def __init__(self, user_batch: UserBatch) -> None:
        self.user_batch, self.features = user_batch, user_batch.features

    def fit(self, history: RatingBatch, update_mask: Tensor, reset_mask: Tensor) -> None:
        """Fit to full histories. The [U] masks select the users with new ratings, and those to reinitialize."""
        self.history = history

    def score(self, items: Tensor) -> Tensor:
        """Return [U, K] for [U, K] items. Higher is better, and no item's score depends on the others."""
        return torch.zeros(items.shape)

    def predict(self, items: Tensor, valid_mask: Tensor) -> Tensor:
        """Return [U, K] unclipped ratings, or NaN if the method predicts none. `valid_mask` is False for padding."""
        return torch.full(items.shape, torch.nan)


class GenerativeSurrogate(Surrogate):
    """A surrogate that represents items by binary features, from which a population can be generated."""

    has_binary_features = True  # False if the items have no tags, and review embeddings replace them

    def get_binary_features(self, items: Tensor) -> Tensor:
        """Return [U, K, G] in [0, 1]."""
        raise NotImplementedError

    def get_feature_probabilities(self) -> Tensor:
        """Return [U, G]: the probability that each feature is 1 in a positively rated item."""
        raise NotImplementedError


def select_positives(history: RatingBatch, liked_rating: float) -> Tensor:
    """Return the [U, L] mask of the paper's dominant group: the positives, or else the top-rated items."""
    max_ratings = history.values.nan_to_num(-torch.inf).amax(1, keepdim=True)
    return history.values >= max_ratings.clamp(max=liked_rating)
