"""Weighted embedding bags with a fast backward pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def sum_bags(table: Tensor, tokens: Tensor, counts: Tensor, weights: Tensor) -> Tensor:
    """Sum rows of a [V, D] table into [n, D]. `tokens` concatenates n bags, whose sizes are `counts`."""
    return _SumBags.apply(table, tokens, counts, weights.to(table.dtype))


class _SumBags(torch.autograd.Function):
    """Computes the gradient as one embedding bag per token, which is much faster than torch's backward on the CPU."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, tokens: Tensor, counts: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(tokens, counts, weights)
        ctx.n_tokens = len(table)
        return _apply_embedding_bag(table, tokens, counts, weights)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        tokens, counts, weights = ctx.saved_tensors
        order = _argsort_tokens(tokens, ctx.n_tokens)
        # torch.bincount would synchronize with the GPU.
        token_counts = tokens.new_zeros(ctx.n_tokens).index_add_(0, tokens, torch.ones_like(tokens))
        bag_indices = torch.repeat_interleave(counts, output_size=len(tokens))
        bag_indices, weights = bag_indices.index_select(0, order), weights.index_select(0, order)
        return _apply_embedding_bag(gradients[0].contiguous(), bag_indices, token_counts, weights), None, None, None


def _argsort_tokens(tokens: Tensor, n_tokens: int) -> Tensor:
    if tokens.is_cpu and n_tokens <= 2**16:  # NumPy uses radix sort for uint16, several times faster than torch
        return torch.from_numpy(tokens.numpy().astype("uint16").argsort(kind="stable"))
    return tokens.argsort(stable=True)


def _apply_embedding_bag(table: Tensor, tokens: Tensor, counts: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(tokens, table.detach(), counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights)
