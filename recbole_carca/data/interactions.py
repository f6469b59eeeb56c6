"""All interactions in flat arrays, ordered by user and time."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_carca.utils.outliers import compute_trimmed_range

TRAIN, VALID, TEST, EXCLUDED = range(4)  # all interactions of an outlier user are EXCLUDED
SPLIT_NAMES = ("training", "validation", "test")
_MIN_REPEAT_FRACTION = 0.01


@dataclass(frozen=True)
class InteractionLog:
    """E interactions. Ids start at 1, and the counts include id 0. A user's training interactions come first."""

    users: np.ndarray  # [E], ascending
    items: np.ndarray  # [E]
    times: np.ndarray  # [E], float64 seconds, or the file's own values if they are only an order
    splits: np.ndarray  # [E]
    n_users: int
    n_items: int

    @cached_property
    def offsets(self) -> np.ndarray:
        """[n_users + 1]: user u has the interactions from offsets[u] up to offsets[u + 1]."""
        return np.searchsorted(self.users, np.arange(self.n_users + 1))

    @cached_property
    def positions(self) -> np.ndarray:
        """[E]: the number of earlier interactions of the same user."""
        return np.arange(len(self.users)) - self.offsets[self.users]

    @cached_property
    def in_training(self) -> np.ndarray:
        return self.splits == TRAIN

    @cached_property
    def training_counts(self) -> np.ndarray:
        """[n_items]: the training interactions of each item."""
        return np.bincount(self.items[self.in_training], minlength=self.n_items)

    @cached_property
    def is_warm_item(self) -> np.ndarray:
        """[n_items]: whether the item has a training interaction."""
        return self.training_counts > 0

    @cached_property
    def is_repeat(self) -> np.ndarray:
        """[E]: whether the user has interacted with the item before."""
        order, repeats = argsort_ids(self.items), np.zeros(len(self.users), dtype=bool)
        repeats[order[1:][np.diff(self.encode_pairs(self.users, self.items)[order]) == 0]] = True
        return repeats

    @cached_property
    def repeat_fraction(self) -> float:
        """Of the training interactions. Each user's count is winsorized, so that a bot cannot dominate it."""
        counts = self.count_by_user(self.is_repeat & self.in_training)
        excess_count = (counts - compute_trimmed_range(counts)[1]).clip(min=0).sum()
        return float((counts.sum() - excess_count) / max(self.in_training.sum() - excess_count, 1))

    def count_by_user(self, mask: np.ndarray) -> np.ndarray:
        """[n_users - 1]: the number of interactions in the [E] `mask`, for each user id from 1."""
        return np.bincount(self.users[mask], minlength=self.n_users)[1:]

    @property
    def has_repeats(self) -> bool:
        """Whether repeats are frequent enough for seen items to be worth recommending."""
        return self.repeat_fraction >= _MIN_REPEAT_FRACTION

    def compute_training_gaps(self) -> np.ndarray:
        """Return the time deltas between each user's consecutive training interactions."""
        indices = np.flatnonzero(self.in_training & (self.positions > 0))
        return self.times[indices] - self.times[indices - 1]

    @cached_property
    def median_gap(self) -> float:
        """The median positive training gap, or 1 if there is none."""
        gaps = self.compute_training_gaps()
        return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0

    def encode_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return users * self.n_items + items

    def gather_items(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List the items in R ranges of interactions, as the index of the range and the item."""
        row_indices, indices = expand_ranges(starts, ends)
        return row_indices, self.items[indices]

    def gather_seen_items(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List the whole history before each of `targets`, as the index into `targets` and the item."""
        return self.gather_items(targets - self.positions[targets], targets)

    def compute_digest(self, user_tokens: np.ndarray, item_tokens: np.ndarray) -> str:
        """Hash the ids, times, order and split: equal digests mean equal training interactions and targets."""
        digest = hashlib.sha256("\n".join([*user_tokens, *item_tokens]).encode())
        for array in (self.users, self.items, self.times, self.splits):
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()


def argsort_ids(ids: np.ndarray) -> np.ndarray:
    """A stable argsort. Sorting the ids with their indices in the low digits is several times faster than NumPy's."""
    return np.sort(ids * np.int64(len(ids)) + np.arange(len(ids))) % len(ids)


def expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List every member of R ranges, as the index of its range and its value."""
    lengths = ends - starts
    row_indices = np.repeat(np.arange(len(starts)), lengths)
    return row_indices, np.arange(len(row_indices)) + (starts - np.cumsum(lengths) + lengths)[row_indices]
