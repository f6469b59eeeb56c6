"""Detect whether tied interactions are in a fixed order of the items, which a model would learn as a leak."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

_MAX_ROWS_PER_USER, _MAX_ROWS = 64, 200_000
_MIN_Z_SCORE = 4
_MIN_AGREEMENT = 0.85
_MAX_AGREEMENT_GAP = 0.1  # between tied and untied pairs, for an order to count as behaviour
_MIN_CONSISTENCY_RATIO = 0.65  # to a random key's. Real sorted logs give 0.64 to 0.89


def has_sorted_ties(
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    groups: np.ndarray,
    item_tokens: np.ndarray,
    item_values: pd.DataFrame,
) -> bool:
    """Test E interactions, ordered by user and time with ties in file order. Equal `groups` mark consecutive ties.

    `item_values` has the scalar and token_seq item columns, with a row for each item id from 1.
    """
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(np.diff(groups, prepend=-1) | np.diff(items, prepend=-1))  # a run of one item has no order
    groups = groups[rows]
    is_tied = np.bincount(groups)[groups] > 1
    rows, groups = rows[is_tied], groups[is_tied]
    is_sampled = np.arange(len(rows)) - np.searchsorted(users[rows], users[rows]) < _MAX_ROWS_PER_USER
    if not is_sampled.any():
        return False
    is_sampled &= (rng.random(users[-1] + 1) < _MAX_ROWS / is_sampled.sum())[users[rows]]
    untied = np.flatnonzero((np.diff(users) == 0) & (np.diff(times) != 0) & np.isin(users[1:], users[rows[is_sampled]]))
    untied_users, untied_pairs = users[untied], np.stack([items[untied], items[untied + 1]])
    users, items, groups = users[rows[is_sampled]], items[rows[is_sampled]], groups[is_sampled]

    indices = np.flatnonzero(groups[1:] == groups[:-1])
    pairs = np.stack([items[indices], items[indices + 1]])  # [2, P] adjacent items
    is_explained = False
    for key in _list_keys(item_tokens, item_values):
        differences = key[pairs[1] - 1] - key[pairs[0] - 1]
        trend = _compute_trend(users[indices], differences)
        if abs(trend) < 2 * _MIN_AGREEMENT - 1:
            continue
        # An export cannot reorder untied rows, so an order that they share is the users' own.
        untied_trend = _compute_trend(untied_users, key[untied_pairs[1] - 1] - key[untied_pairs[0] - 1])
        if np.sign(trend) * (trend - untied_trend) > 2 * _MAX_AGREEMENT_GAP:
            return True
        is_explained |= np.mean(trend * differences > 0) >= _MIN_AGREEMENT  # a coarse key can hide a second one
    return not is_explained and (
        _has_consistent_positions(users, items, groups, rng) or _has_transitive_pairs(users, items, groups, pairs)
    )


def _list_keys(item_tokens: np.ndarray, item_values: pd.DataFrame) -> Iterator[np.ndarray]:
    """Yield each item's rank under the sort orders of the id and of each column, with NaN if it is missing."""
    for values in (pd.Series(item_tokens[1:]), *(item_values[name] for name in item_values)):
        if values.dtype.kind == "f":
            yield values.to_numpy()
            continue
        text = values.map(lambda cell: " ".join(cell) if isinstance(cell, list) else cell).astype("str")
        text = text.mask(text == "")
        for key in (text, text.str.casefold(), text.str.rjust(20, "\1")):  # the last sorts 9 before 10
            yield key.rank().to_numpy()


def _compute_trend(users: np.ndarray, differences: np.ndarray) -> float:
    """Return the mean sign of the non-zero `differences`, or 0 if it is not significant. Each user has one vote."""
    signs = np.nan_to_num(np.sign(differences))
    pair_counts = np.bincount(users, signs != 0)
    votes, pair_counts = np.bincount(users, signs)[pair_counts > 0], pair_counts[pair_counts > 0]
    total, null_std = (votes / pair_counts).sum(), np.sqrt((1 / pair_counts.clip(max=4)).sum())
    return float(total / len(votes)) if abs(total) > _MIN_Z_SCORE * null_std else 0.0


def _has_transitive_pairs(users: np.ndarray, items: np.ndarray, groups: np.ndarray, pairs: np.ndarray) -> bool:
    """Return whether a, b, c in one group implies a, c wherever these two are adjacent. A Markov chain does not.

    This finds a hidden key even if each group spans only a narrow range of it.
    """
    indices, item_count = np.flatnonzero(groups[2:] == groups[:-2]), items.max() + 1
    pair_counts = pd.Series(pairs[0] * item_count + pairs[1]).value_counts()
    forward, backward = (
        pair_counts.reindex(items[first] * item_count + items[second], fill_value=0).to_numpy()
        for first, second in ((indices, indices + 2), (indices + 2, indices))
    )
    return _compute_trend(users[indices], forward - backward) >= 2 * _MIN_AGREEMENT - 1


def _has_consistent_positions(
    users: np.ndarray, items: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> bool:
    """Return whether different users have an item at similar positions of their tie groups, as much as under a sort.

    This needs only items to recur, not pairs, so it works on a log that is sparse.
    """
    sizes = np.bincount(groups)[groups]
    positions = (np.arange(len(groups)) - np.searchsorted(groups, groups) + 0.5) / sizes - 0.5

    def sum_products(order: np.ndarray, power: int) -> float:
        """Sum over the pairs of users of each item. Items are weighted by their number of users, not of pairs."""
        first_rows = np.unique((users * (items.max() + 1) + items)[order], return_index=True)[1]
        ids, values = items[order][first_rows], positions[first_rows] ** power
        products = np.bincount(ids, values) ** 2 - np.bincount(ids, values**2)
        return float((products / np.bincount(ids).clip(min=1) ** power).sum())

    file_order = np.arange(len(items))
    consistency = sum_products(file_order, 1)
    # Twice the variance of independent positions, as those of one group are correlated.
    std = np.sqrt(4 * max(sum_products(file_order, 2), 1e-9))
    if consistency <= _MIN_Z_SCORE * std:
        return False
    sorted_orders = (np.lexsort([rng.random(items.max() + 1)[items], groups]) for _ in range(4))
    sorted_consistency = np.mean([sum_products(order, 1) for order in sorted_orders])
    return bool(consistency + std >= _MIN_CONSISTENCY_RATIO * sorted_consistency)
