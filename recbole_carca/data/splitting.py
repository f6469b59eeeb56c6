"""Assign each interaction to training, validation or test, or exclude it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_carca.config.groups import Split
from recbole_carca.data.interactions import EXCLUDED, TEST, TRAIN, VALID, InteractionLog
from recbole_carca.utils.outliers import get_tail_size

_OUTLIER_RATIO, _MIN_GAP_RATIO = 10, 3
_MIN_OUTLIER_FRACTION = 0.002  # of all interactions: fewer cannot move a statistic
_MIN_REFERENCE_COUNT = 20


def exclude_outlier_users(interactions: InteractionLog, split: Split) -> InteractionLog:
    """Exclude bots, which would dominate the item counts, the time quantiles and the evaluation samples.

    A bot has `_OUTLIER_RATIO` times the interactions, or the training repeats, of all but the most active 1% of users.
    It also has `_MIN_GAP_RATIO` times those of the next user, so a continuous heavy tail is kept.
    """

    def find_outliers(counts: np.ndarray) -> np.ndarray:
        tail = np.sort(counts)[-get_tail_size(len(counts)) - 1 :]
        limit = max(
            _OUTLIER_RATIO * max(tail[0], _MIN_REFERENCE_COUNT), _MIN_OUTLIER_FRACTION * len(interactions.users)
        )
        follows_gap = tail[1:] > np.maximum(limit, _MIN_GAP_RATIO * tail[:-1])
        return counts >= min(tail[1:][follows_gap], default=np.inf)

    is_outlier = find_outliers(np.diff(interactions.offsets)[1:])
    repeat_counts = interactions.count_by_user(interactions.is_repeat & interactions.in_training)
    is_outlier |= find_outliers(repeat_counts)
    if not is_outlier.any():
        return interactions
    is_excluded, splits, times = is_outlier[interactions.users - 1], interactions.splits, interactions.times
    if split.TS:
        splits = np.searchsorted(compute_split_times(times[~is_excluded], split.TS), times, side="right")
    return replace(interactions, splits=np.where(is_excluded, EXCLUDED, splits).astype(np.int8))


def assign_splits(users: np.ndarray, times: np.ndarray, split: Split, seed: int) -> np.ndarray:
    """Return each interaction's split. `users` is ascending, with each user's interactions in time order."""
    counts = np.bincount(users)
    if split.TS:
        return np.searchsorted(compute_split_times(times, split.TS), times, side="right").astype(np.int8)
    if split.US:
        boundaries = np.cumsum(split.US) / np.sum(split.US)
        user_count = len(counts) - 1
        quantiles = (np.random.default_rng(seed).permutation(user_count) + 0.5) / user_count
        return np.searchsorted(boundaries, quantiles).astype(np.int8)[users - 1]
    from_end = np.cumsum(counts)[users] - np.arange(len(users)) - 1
    splits = np.select([from_end == 0, from_end == 1], [TEST, VALID], TRAIN)
    return np.where(counts[users] >= 3, splits, TRAIN).astype(np.int8)


def compute_split_times(times: np.ndarray, split: Sequence[Any]) -> np.ndarray:
    """Return the start times of validation and test, from two dates or three fractions of the interactions."""
    if len(split) == 2:
        return np.array([pd.Timestamp(date).timestamp() for date in split])
    return np.quantile(times, np.cumsum(split)[:2] / np.sum(split), method="higher")
