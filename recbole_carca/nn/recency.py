"""Learned biases from an interaction's relative position and elapsed time."""

import torch
from torch import Tensor, nn

from recbole_carca.nn.batch import N_GAP_BUCKETS, N_POSITION_BUCKETS, Batch, bucketize_gaps, bucketize_positions
from recbole_carca.nn.context import includes_time_context
from recbole_carca.nn.scatter import add_to_items

# An Adam step is about the learning rate, too small for logits that must reach several units, so they are scaled.
LOGIT_GAIN = 10.0
_INCREMENT_GAIN = 3.0


def gather_values(table: Tensor, index: Tensor) -> Tensor:
    """Index a small 1-D table with a fast, deterministic gradient."""
    return table.gather(0, index.flatten()).view(index.shape)


class RecencyBias(nn.Module):
    """A logit per request and interaction, from the relative position and, if `time_context` allows, the time delta.

    The parameters are increments between adjacent buckets, so an untrained bucket equals the preceding one.
    """

    def __init__(self, time_context: str, use_positions: bool = True) -> None:
        super().__init__()
        self.time_context = time_context
        self.position_bias = nn.Parameter(torch.zeros(N_POSITION_BUCKETS), requires_grad=use_positions)
        self.time_bias = nn.Parameter(torch.zeros(N_GAP_BUCKETS))

    def forward(self, batch: Batch) -> Tensor:
        """[B, T, S]"""
        logits = gather_values(
            self.position_bias.cumsum(0),
            gather_values(bucketize_positions(batch.positions), batch.relative_positions.clamp(min=0)),
        )
        if includes_time_context(self.time_context, "past"):
            logits = logits + gather_values(
                self.time_bias.cumsum(0),
                bucketize_gaps(batch.compute_time_deltas(includes_time_context(self.time_context, "request"))),
            )
        return _INCREMENT_GAIN * logits


class RepeatBias:
    """Adds a logit to a candidate's score for each of its occurrences in the history.

    This promotes or suppresses repeats, including those of cold-start items.
    """

    def __init__(self, batch: Batch, logits: Tensor) -> None:
        self._items = batch.items  # [B, S]
        self._logits = logits * batch.causal_mask  # [B, T, S]

    def add_shared(self, scores: Tensor, candidates: Tensor) -> Tensor:
        """Add in place to the [B, T, C] scores of [C] distinct, ascending candidates."""
        return add_to_items(scores, candidates, self._items[:, None], self._logits)

    def score_rows(self, candidates: Tensor) -> Tensor:
        """[B, C] candidates to [B, T, C]."""
        return self._logits @ (self._items[:, :, None] == candidates[:, None]).to(self._logits.dtype)

    def score_pairs(self, candidates: Tensor) -> Tensor:
        """[B, T] candidates, one per request, to [B, T]."""
        return (self._logits * (self._items[:, None] == candidates[:, :, None])).sum(-1)
