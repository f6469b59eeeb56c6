"""Ratings as a flat log, and as padded rows for a batch of users."""

from dataclasses import dataclass, replace
from logging import getLogger

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recbole_carca.utils.outliers import compute_trimmed_range

# Lower than training's ratio, because the catalog's size limits a bot's number of ratings.
_OUTLIER_RATIO, _MIN_REFERENCE_LENGTH = 3, 20
_MIN_OUTLIER_FRACTION = 0.01  # of all ratings: fewer cannot move a mean

logger = getLogger(__name__)


@dataclass
class RatingLog:
    """E interactions, sorted by user and then by time. Each (user, item) pair is unique."""

    user_ids: pd.Index
    users: np.ndarray  # [E] indices into user_ids
    items: np.ndarray  # [E] indices into the catalog
    values: np.ndarray  # [E]
    reviews: np.ndarray | None  # [E] lists of tokens

    def __getitem__(self, selection: np.ndarray) -> RatingLog:
        reviews = None if self.reviews is None else self.reviews[selection]
        return RatingLog(self.user_ids, self.users[selection], self.items[selection], self.values[selection], reviews)

    @property
    def lengths(self) -> np.ndarray:
        """The number of interactions of each user."""
        return np.bincount(self.users, minlength=len(self.user_ids))

    def drop_outlier_users(self) -> RatingLog:
        """Drop bots: users with `_OUTLIER_RATIO` times the ratings of all but the most active 1% of users."""
        reference_length = max(compute_trimmed_range(self.lengths)[1], _MIN_REFERENCE_LENGTH)
        is_outlier = self.lengths > max(_OUTLIER_RATIO * reference_length, _MIN_OUTLIER_FRACTION * len(self.users))
        if is_outlier.any():
            logger.warning("Outlier users, probably bots, are excluded: %s", ", ".join(self.user_ids[is_outlier][:5]))
        return self[~is_outlier[self.users]]

    def clip_values(self, lowest: float, highest: float) -> RatingLog:
        return replace(self, values=self.values.clip(lowest, highest))

    def truncate_histories(self, ends: np.ndarray) -> RatingLog:
        """Keep the first `ends[user]` interactions of each user."""
        indices = np.arange(len(self.users)) - np.searchsorted(self.users, self.users)
        return self[indices < ends[self.users]]

    def build_batch(self, users: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> RatingBatch:
        """Gather the interactions [starts, ends) of each of U users."""
        indices = starts[:, None] + np.arange(max((ends - starts).max(), 1))
        valid_mask = indices < ends[:, None]
        interactions = np.where(valid_mask, np.searchsorted(self.users, users)[:, None] + indices, 0)
        values = np.where(valid_mask, self.values[interactions], np.nan)
        return RatingBatch(
            torch.from_numpy(np.where(valid_mask, self.items[interactions], 0)), torch.from_numpy(values)
        )


@dataclass
class RatingBatch:
    """Each user's rated items, oldest first. NaN marks padding, which may be in any column."""

    items: Tensor  # [U, L]
    values: Tensor  # [U, L] float64, so that a rating equal to the like threshold stays equal

    @property
    def valid_mask(self) -> Tensor:
        return ~self.values.isnan()

    def gather_columns(self, indices: Tensor) -> RatingBatch:
        """Gather the columns at [U, K] `indices`. Index -1 gives padding."""
        columns = indices.clamp(min=0)
        return RatingBatch(self.items.gather(1, columns), self.values.gather(1, columns).where(indices >= 0, torch.nan))

    def append_ratings(self, other: RatingBatch) -> RatingBatch:
        return RatingBatch(torch.cat([self.items, other.items], 1), torch.cat([self.values, other.values], 1))

    def select_newest(self, count: int) -> RatingBatch:
        """Keep each user's last `count` ratings, with padding only on the right."""
        reverse_positions = self.valid_mask.flip(1).cumsum(1).flip(1)
        return self.gather_columns(mask_to_indices(self.valid_mask & (reverse_positions <= count)))


def mask_to_indices(mask: Tensor) -> Tensor:
    """Convert a [U, K] mask to each row's True indices, ascending, padded with -1 to at least one column."""
    indices = (~mask).argsort(dim=1, stable=True)[:, : max(int(mask.sum(1).max()), 1)]
    return indices.where(mask.gather(1, indices), -1)


def gather_rows(vectors: Tensor, indices: Tensor) -> Tensor:
    """Gather the rows at [U, K] `indices` of [U, P, V] `vectors`. Index -1 gives an arbitrary row."""
    return vectors[torch.arange(len(vectors))[:, None], indices]
