"""What counts as an outlier row, user or id."""

import numpy as np
import pandas as pd

from recbole_carca.utils.text import MISSING_VALUE_MARKERS

_MISSING_ID_MARKERS = MISSING_VALUE_MARKERS | {"undefined", "(not set)", "(null)", "<na>"}
_MISSING_USER_MARKERS = _MISSING_ID_MARKERS | {"guest", "anonymous", "unknown"}
# These can be real ids. They count as markers if a word is among integer ids, or if a user's row count exceeds
# the other users' by the given factor.
_AMBIGUOUS_MARKERS = dict.fromkeys(["NA", "Na", "na", "Nan", "NAT", "Nat", "nat"], 3) | {"0": 10, "-1": 3}
_AMBIGUOUS_ITEM_MARKERS = {"none", "undefined", "n/a", "na", "?", "-", "[]"}  # titles, unless among integer ids


def get_tail_size(count: int) -> int:
    """Return how many of `count` values can be outliers at each end: 1%, or up to 3 of a small sample."""
    return max(count // 100, min(count // 10, 3))


def compute_trimmed_range(values: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum along the first axis, without the tails."""
    tail_size = get_tail_size(len(values))
    return np.sort(values, axis=0)[[tail_size, -tail_size - 1]]


def find_missing_ids(ids: pd.Index, row_counts: np.ndarray, are_users: bool) -> np.ndarray:
    """Return which of the distinct `ids` are missing-value markers such as NULL, and not real ids such as a user NA."""
    is_marker = ids.str.lower().isin(_MISSING_USER_MARKERS if are_users else _MISSING_ID_MARKERS)
    if are_users and is_marker.sum() > max(len(ids) / 2, 1):  # an export does not spell a missing user in many ways
        return np.zeros(len(ids), bool)
    is_ambiguous = ids.isin(_AMBIGUOUS_MARKERS) | ids.str.lower().isin(() if are_users else _AMBIGUOUS_ITEM_MARKERS)
    is_missing = is_marker & ~is_ambiguous
    if len(ids) < 10:  # too few other ids to compare with
        return is_missing
    row_counts = np.where(is_missing, 0, row_counts)
    for index in np.flatnonzero(is_ambiguous):
        reference_count = max(np.sort(np.delete(row_counts, index))[-2], 2)  # the largest may be a bot's
        is_outlier = are_users and row_counts[index] > _AMBIGUOUS_MARKERS[ids[index]] * reference_count
        is_missing[index] = is_outlier or (is_marker[index] and np.mean(ids[~is_marker].str.isdigit()) > 0.99)
    return is_missing
