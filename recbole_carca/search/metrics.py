"""The paper's metrics, per user. NaN marks padding in the input, and an undefined metric in the output."""

import torch
from torch import Tensor


def compute_average_precision(shown: Tensor, liked_rating: float) -> Tensor:
    """The mean precision at the ranks of the positives in [U, K] ratings, or 0 without positives."""
    hits = (shown >= liked_rating).double()
    precisions = hits.cumsum(1) / torch.arange(1, hits.shape[1] + 1)
    return (precisions * hits).sum(1) / hits.sum(1).clamp(min=1)


def compute_hit_ratio(shown: Tensor, candidates: Tensor, liked_rating: float) -> Tensor:
    """The fraction of the positive candidates that were shown."""
    return (shown >= liked_rating).sum(1).double() / (candidates >= liked_rating).sum(1)


def compute_positive_fraction(shown: Tensor, liked_rating: float) -> Tensor:
    """The fraction of the shown items that are positive."""
    return (shown >= liked_rating).sum(1).double() / (~shown.isnan()).sum(1)


def compute_rmse(predicted: Tensor, actual: Tensor) -> Tensor:
    return (predicted - actual).square().nanmean(1).sqrt()
