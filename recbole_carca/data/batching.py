"""Plan the windows of interactions that each optimizer step sees, and gather them into padded tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recbole_carca.data.interactions import InteractionLog

_MIN_STEPS_PER_EPOCH = 32  # small data would otherwise get too few updates an epoch
_MIN_BATCH_POSITIONS = 64
_PADDED_LENGTHS = np.unique(np.outer([2, 3], 2 ** np.arange(11)))
_SCORE_CHUNK_SIZE, _MAX_EVAL_BATCH_SIZE = 2**22, 512


@dataclass(frozen=True)
class Windows:
    """B windows of input interactions. Each input's successor is a target, or only the last one's."""

    starts: np.ndarray  # [B], indices into the interactions
    lengths: np.ndarray  # [B]
    predicts_every_position: bool
    min_padded_length: int = 1

    def __getitem__(self, rows: np.ndarray | slice) -> Windows:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    @property
    def padded_length(self) -> int:
        return max(int(self.lengths.max()), self.min_padded_length)

    @property
    def n_targets(self) -> int:
        return int(self.lengths.sum()) if self.predicts_every_position else len(self.lengths)


def plan_epoch(
    interactions: InteractionLog,
    mode: str,
    max_length: int,
    batch_size: int,
    rng: np.random.Generator,
    limit_shapes: bool = False,
) -> list[list[Windows]]:
    """Return the steps of an epoch. A step is one or more groups of similar length, whose gradients accumulate.

    `mode` is the key `train_targets`. `batch_size` counts targets for `all` and `prefix`, and users otherwise.
    `limit_shapes` pads batches to a few lengths, which pays in bfloat16, whose kernels are compiled for each shape.
    """
    transitions = np.bincount(interactions.users[interactions.in_training], minlength=interactions.n_users) - 1
    users = np.flatnonzero(transitions > 0)
    first_indices, transitions = interactions.offsets[users], transitions[users]
    if mode == "all":
        windows = _split_histories(first_indices, transitions, max_length, rng)
        batches = _batch_by_length(windows, max_length, batch_size, rng)
        return [[batch if limit_shapes else replace(batch, min_padded_length=1)] for batch in batches]
    if mode == "prefix":
        targets = rng.permutation(np.flatnonzero(interactions.in_training & (interactions.positions > 0)))
        lengths = np.minimum(interactions.positions[targets], max_length)
        windows = Windows(targets - lengths, lengths, predicts_every_position=False)
        steps = np.split(np.arange(len(targets)), range(batch_size, len(targets), batch_size))
    else:
        lengths = np.minimum(transitions, max_length)
        windows = Windows(first_indices + transitions - lengths, lengths, predicts_every_position=mode == "recent")
        steps = list(rng.integers(len(users), size=(max(len(users) // batch_size, 1), batch_size)))
    return [_group_by_length(windows[rows]) for rows in steps]


def _split_histories(
    first_indices: np.ndarray, transitions: np.ndarray, max_length: int, rng: np.random.Generator
) -> Windows:
    """Cover every transition once. A long history is split at a new offset each epoch."""
    shifts = np.where(transitions > max_length, rng.integers(max_length, size=len(first_indices)), 0)
    counts = -(-(transitions + shifts) // max_length)
    user_indices = np.repeat(np.arange(len(first_indices)), counts)
    starts = (np.arange(len(user_indices)) - (np.cumsum(counts) - counts)[user_indices]) * max_length - shifts[
        user_indices
    ]
    ends = np.minimum(starts + max_length, transitions[user_indices])
    starts = np.maximum(starts, 0)
    return Windows(first_indices[user_indices] + starts, ends - starts, predicts_every_position=True)


def _batch_by_length(
    windows: Windows, max_length: int, batch_positions: int, rng: np.random.Generator
) -> list[Windows]:
    """Fill batches of about `batch_positions` positions."""
    batch_positions = min(batch_positions, max(windows.n_targets // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_POSITIONS))
    order = np.argsort(-windows.lengths - rng.random(len(windows.lengths)))
    batches = []
    while len(order):
        longest_length = int(windows.lengths[order[0]])
        padded_length = min(int(_PADDED_LENGTHS[_PADDED_LENGTHS.searchsorted(longest_length)]), max_length)
        rows, order = np.split(order, [max(batch_positions // padded_length, 1)])
        batches.append(replace(windows[rows], min_padded_length=padded_length))
    return [batches[index] for index in rng.permutation(len(batches))]


def _group_by_length(windows: Windows) -> list[Windows]:
    buckets = np.searchsorted([8, 24, 72, 216], windows.lengths)
    return [windows[buckets == bucket] for bucket in np.unique(buckets)]


def gather_windows(columns: Mapping[str, Tensor], starts: Tensor, lengths: Tensor, length: int) -> dict[str, Tensor]:
    """Gather B windows of each column as [B, length, ...], zero-padded on the right."""
    steps = torch.arange(length, device=starts.device)
    padding_mask = steps >= lengths[:, None]
    indices = (starts[:, None] + steps).masked_fill_(padding_mask, 0)
    return {
        name: column[indices].masked_fill_(padding_mask.view(*padding_mask.shape, *[1] * (column.dim() - 1)), 0)
        for name, column in columns.items()
    }


def get_eval_batch_size(candidate_count: int) -> int:
    """Return how many samples to score at once, so that their scores fit the CPU cache."""
    return min(max(_SCORE_CHUNK_SIZE // candidate_count, 1), _MAX_EVAL_BATCH_SIZE)
