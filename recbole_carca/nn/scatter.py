"""In-place updates to a few columns of a large score tensor."""

from typing import Any

import torch
from torch import Tensor


def add_to_items(scores: Tensor, candidates: Tensor, items: Tensor, values: Tensor) -> Tensor:
    """Add, in place, `values` [B, T, K] to the `scores` [B, T, C] of `items` [B, T or 1, K].

    `candidates` [C] are distinct and ascending. An item that is not among them is ignored.
    """
    columns = torch.searchsorted(candidates, items.contiguous()).clamp_(max=len(candidates) - 1)
    values = torch.where(candidates[columns] == items, values, 0).to(scores.dtype)
    row_starts = torch.arange(0, scores.numel(), len(candidates), device=scores.device).view(*scores.shape[:2], 1)
    return _IndexAdd.apply(scores, row_starts + columns, values)


class _IndexAdd(torch.autograd.Function):
    """torch's scatter_add_ copies the whole tensor in bfloat16, and so does autograd for an in-place view."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, flat_indices: Tensor, values: Tensor) -> Tensor:
        ctx.mark_dirty(scores)
        ctx.save_for_backward(flat_indices)
        scores.view(-1).index_add_(0, flat_indices.flatten(), values.flatten())
        return scores

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor]:
        return gradients[0], None, gradients[0].take(ctx.saved_tensors[0])
