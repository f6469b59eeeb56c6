"""Surrogates without an RBM."""

import torch
from scipy import sparse
from torch import Tensor

from recbole_carca.search.data.features import UserBatch
from recbole_carca.search.data.ratings import RatingBatch, RatingLog
from recbole_carca.search.models.base import GenerativeSurrogate, Surrogate, select_positives
from recbole_carca.search.models.co_raters import CoRaterRegression
from recbole_carca.search.models.rbm import MIN_PROBABILITY


class UserMean(Surrogate):
    """Predicts the user's mean rating plus `score`. Here `score` is 0, so the ranking is random."""

    def predict(self, items: Tensor, valid_mask: Tensor) -> Tensor:
        return self.features.statistics.compute_user_means(self.history, use_shrinkage=False) + self.score(items)


class ItemMean(UserMean):
    def score(self, items: Tensor) -> Tensor:
        users, shrinkage = self.user_batch.users[:, None], self.features.config.item_mean_shrinkage
        return torch.from_numpy(self.features.statistics.get_item_statistics(users, items.numpy(), shrinkage)[1])


class CoRaters(Surrogate):
    """The co-rater estimate that is an input of AttentionRBM, used as a score."""

    def fit(self, history: RatingBatch, update_mask: Tensor, reset_mask: Tensor) -> None:
        self.history = history.select_newest(self.features.config.max_ratings)
        self._regression = CoRaterRegression(self.features.statistics, self.user_batch.users, self.history)

    def score(self, items: Tensor) -> Tensor:
        _, means = self.features.statistics.get_item_statistics(self.user_batch.users[:, None], items.numpy())
        return torch.from_numpy(means + self._regression.predict_corrections(items.numpy()))

    def predict(self, items: Tensor, valid_mask: Tensor) -> Tensor:
        return self.features.statistics.compute_user_means(self.history) + self.score(items)


class UserItemBias(Surrogate):
    def score(self, items: Tensor) -> Tensor:
        return torch.from_numpy(self.features.statistics.item_biases)[items]

    def predict(self, items: Tensor, valid_mask: Tensor) -> Tensor:
        statistics = self.features.statistics
        return statistics.mean + statistics.compute_user_biases(self.history) + self.score(items)


class Popularity(Surrogate):
    def score(self, items: Tensor) -> Tensor:
        return torch.from_numpy(self.features.statistics.counts)[items].float()


class Oracle(Surrogate):
    """Scores items by the user's true ratings in `rating_log`: the upper bound for any method."""

    def __init__(self, user_batch: UserBatch, rating_log: RatingLog) -> None:
        super().__init__(user_batch)
        self._ratings = sparse.csr_array((rating_log.values, (rating_log.users, rating_log.items)))

    def score(self, items: Tensor) -> Tensor:
        rows = zip(self.user_batch.users, items.numpy(), strict=True)
        return torch.stack([torch.from_numpy(self._ratings[user].toarray()[row]) for user, row in rows])


class TagFrequencies(GenerativeSurrogate):
    """The model of a univariate estimation of distribution algorithm: each tag's frequency among the positives."""

    def get_binary_features(self, items: Tensor) -> Tensor:
        return self.features.tags[items]

    def get_feature_probabilities(self) -> Tensor:
        positives = select_positives(self.history, self.features.scale.liked_rating)[..., None]
        frequencies = (self.get_binary_features(self.history.items) * positives).sum(1) / positives.sum(1).clamp(min=1)
        return frequencies.clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
