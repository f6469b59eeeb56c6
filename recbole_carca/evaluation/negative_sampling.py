"""Negatives for sampled evaluation: distinct, unseen by the user, and determined by `eval_seed`."""

import numpy as np

from recbole_carca.data.interactions import InteractionLog
from recbole_carca.errors import InputError

_SAMPLE_CHUNK_SIZE = 2048


def validate_catalog_size(interactions: InteractionLog, targets: np.ndarray, mode: str) -> None:
    """Reject a `mode` for which some user has too few unseen items."""
    if mode == "full":
        return
    is_candidate = _get_sampling_weights(interactions, mode) > 0
    seen_counts = np.bincount(
        interactions.users[~interactions.is_repeat & is_candidate[interactions.items]], minlength=interactions.n_users
    )
    available_count = int(is_candidate.sum() - seen_counts[interactions.users[targets]].max())
    if available_count < int(mode[3:]):
        alternative = f" or --eval_args.mode={mode[:3]}{available_count}" if available_count else ""
        raise InputError(
            f"The catalog is too small for {mode}: one user has only {available_count} unseen items to draw from. "
            f"Use protocol/full_sort{alternative}."
        )


def sample_negatives(
    interactions: InteractionLog, targets: np.ndarray, mode: str, rng: np.random.Generator
) -> np.ndarray:
    """Return [len(targets), n] items for the mode `uni<n>` or `pop<n>`, as if drawn one by one without replacement."""
    validate_catalog_size(interactions, targets, mode)
    weights = _get_sampling_weights(interactions, mode)
    sampling_table = np.repeat(np.arange(interactions.n_items), weights)
    chunks = np.split(interactions.users[targets], range(_SAMPLE_CHUNK_SIZE, len(targets), _SAMPLE_CHUNK_SIZE))
    return np.concatenate(
        [_sample_chunk(interactions, users, int(mode[3:]), sampling_table, weights, rng) for users in chunks]
    )


def _get_sampling_weights(interactions: InteractionLog, mode: str) -> np.ndarray:
    return interactions.training_counts if mode.startswith("pop") else np.minimum(np.arange(interactions.n_items), 1)


def _sample_chunk(
    interactions: InteractionLog,
    users: np.ndarray,
    count: int,
    sampling_table: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    # Rejection sampling of seen items and duplicates gives the same distribution, and is vectorized.
    draws = sampling_table[rng.integers(len(sampling_table), size=(len(users), count + count // 2))]
    order = np.argsort(draws, axis=1, kind="stable")
    sorted_draws = np.take_along_axis(draws, order, axis=1)
    rows, seen = interactions.gather_items(interactions.offsets[users], interactions.offsets[users + 1])
    sorted_valid_mask = ~np.isin(
        interactions.encode_pairs(np.arange(len(users))[:, None], sorted_draws), interactions.encode_pairs(rows, seen)
    )
    sorted_valid_mask[:, 1:] &= sorted_draws[:, 1:] != sorted_draws[:, :-1]
    valid_mask = np.empty_like(sorted_valid_mask)
    np.put_along_axis(valid_mask, order, sorted_valid_mask, axis=1)
    negatives = np.take_along_axis(draws, np.argsort(~valid_mask, axis=1, kind="stable")[:, :count], axis=1)
    valid_counts = valid_mask.sum(axis=1)
    for row in np.flatnonzero(valid_counts < count):
        probabilities = weights.astype(np.float64)
        user = int(users[row])
        start, end = interactions.offsets[user : user + 2].tolist()
        probabilities[interactions.items[start:end]] = 0
        probabilities[negatives[row, : valid_counts[row]]] = 0
        negatives[row, valid_counts[row] :] = rng.choice(
            interactions.n_items, count - valid_counts[row], replace=False, p=probabilities / probabilities.sum()
        )
    return negatives.astype(np.int32)
