"""Dropout that derives four mask elements from each 64-bit random number."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_N_LEVELS = 2**15


class Dropout(nn.Module):
    """Replaces `nn.Dropout`, whose Bernoulli sampling on the CPU costs more than the layers it regularizes."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return values
        if values.device.type != "cpu":
            return F.dropout(values, self.rate)
        words = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_()
        samples = words.view(torch.int16)[: values.numel()].view(values.shape) & (_N_LEVELS - 1)
        dropped_levels = min(round(self.rate * _N_LEVELS), _N_LEVELS - 1)
        keep_mask = samples.sub_(dropped_levels - 1).clamp_(0, 1).to(values.dtype)
        return values * keep_mask.mul_(_N_LEVELS / (_N_LEVELS - dropped_levels))
