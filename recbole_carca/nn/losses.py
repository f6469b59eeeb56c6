"""Losses for R targets, from `positive` [R] scores and `negative` [R, C] scores in which -inf is masked."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_target_losses(loss_type: str, positive: Tensor, negative: Tensor) -> Tensor:
    """Return each target's loss, [R]. The three softmax losses differ only in how negatives are sampled."""
    if loss_type in ("sampled_softmax", "CE", "NLL"):
        return _SoftmaxLoss.apply(positive, negative)
    valid_mask = negative > -torch.inf
    if positive.dtype == torch.bfloat16:
        positive = positive.float()
    negative = negative.to(positive.dtype).masked_fill(~valid_mask, 0)
    if loss_type == "BCE":
        negative_terms, positive_term = F.softplus(negative), F.softplus(-positive)
    elif loss_type == "BPR":
        negative_terms, positive_term = F.softplus(negative - positive[:, None]), torch.zeros_like(positive)
    else:
        negative_terms = (negative - positive[:, None]).sigmoid() + negative.square().sigmoid()
        positive_term = torch.zeros_like(positive)
    return positive_term + (negative_terms * valid_mask).sum(1) / valid_mask.sum(1).clamp(min=1)


class _SoftmaxLoss(torch.autograd.Function):
    """-log softmax of the positive. Saving the exponentials for backward halves the passes over [R, C]."""

    @staticmethod
    def forward(ctx: Any, positive: Tensor, negative: Tensor) -> Tensor:
        max_logit = torch.maximum(negative.amax(1), positive.to(negative.dtype))
        weights = (negative - max_logit[:, None]).exp_()
        margin = positive.to(torch.promote_types(positive.dtype, torch.float32)) - max_logit
        total = weights.sum(1) + margin.exp()
        ctx.save_for_backward(weights, total, margin)
        return total.log() - margin

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        weights, total, margin = ctx.saved_tensors
        scale = gradients[0] / total
        return scale * margin.exp() - gradients[0], weights * scale[:, None].to(weights.dtype)
