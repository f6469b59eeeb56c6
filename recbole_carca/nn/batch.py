"""The input of a network: histories and requests, without the targets."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

N_POSITION_BUCKETS = 24
N_GAP_BUCKETS = 32


@dataclass
class Batch:
    """B zero-padded histories with T requests each. A request follows the interaction at index `last`."""

    items: Tensor  # [B, S]
    times: Tensor  # [B, S], float64
    fields: dict[str, Tensor]  # [B, S, ...]
    lengths: Tensor  # [B]
    last: Tensor  # [B, T]
    request_times: Tensor  # [B, T], float64
    request_fields: dict[str, Tensor]  # [B, T, ...]
    is_live: bool = False  # the requests follow all stored interactions, and `request_times` are placeholders

    @cached_property
    def positions(self) -> Tensor:
        """[S]"""
        return torch.arange(self.items.shape[1], device=self.items.device)

    @cached_property
    def valid_mask(self) -> Tensor:
        """[B, S]: False at padding."""
        return self.positions < self.lengths[:, None]

    @cached_property
    def relative_positions(self) -> Tensor:
        """[B, T, S]: 0 for a request's last interaction, positive before it and negative after it."""
        return self.last[:, :, None] - self.positions

    @cached_property
    def causal_mask(self) -> Tensor:
        """[B, T, S]: True for interactions that precede the request."""
        return self.relative_positions >= 0

    def cpu(self) -> Batch:
        """Copy to the CPU, without `fields` and `request_fields`."""
        items, times, lengths, last = (tensor.cpu() for tensor in (self.items, self.times, self.lengths, self.last))
        return Batch(items, times, {}, lengths, last, self.request_times.cpu(), {}, self.is_live)

    def gather_last(self, values: Tensor) -> Tensor:
        """Gather the value at each request's last interaction: [B, S, ...] to [B, T, ...]."""
        return gather_positions(values, self.last)

    def compute_time_deltas(self, use_request_time: bool) -> Tensor:
        """[B, T, S], float64: time from each interaction to the request, or to the request's last interaction."""
        reference_times = self.request_times if use_request_time else self.gather_last(self.times)
        return (reference_times[:, :, None] - self.times[:, None, :]).clamp_(min=0)


def gather_positions(values: Tensor, positions: Tensor) -> Tensor:
    """Index [B, S, ...] by [B, *shape]. Unlike advanced indexing, the CPU gradient is deterministic."""
    rows = torch.arange(len(values), device=values.device).view(-1, *[1] * (positions.dim() - 1))
    gathered = values.flatten(0, 1).index_select(0, (rows * values.shape[1] + positions).flatten())
    return gathered.view(*positions.shape, *values.shape[2:])


def bucketize_positions(distances: Tensor) -> Tensor:
    """Use one bucket per distance below 8, then two buckets per power of 2."""
    distances = distances.clamp(min=0)
    coarse = 2 + (2 * torch.log2(distances.clamp(min=8).double())).long()
    return torch.where(distances < 8, distances, coarse.clamp(max=N_POSITION_BUCKETS - 1))


def bucketize_gaps(seconds: Tensor) -> Tensor:
    """Use one bucket per power of 2, from 0 seconds to 68 years."""
    return torch.frexp(seconds.clamp(min=0)).exponent.long().clamp_(0, N_GAP_BUCKETS - 1)
