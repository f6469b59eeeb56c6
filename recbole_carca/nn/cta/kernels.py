"""CTA's β stage: learned functions of the time since an interaction."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from recbole_carca.nn.recency import LOGIT_GAIN

KERNEL_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "exponential": lambda delta: (-delta).exp(),
    "logarithmic": lambda delta: -delta.log1p(),
    "linear": lambda delta: -delta,
    "constant": torch.ones_like,
}
_MAX_TIME_DELTA = 1e12  # in units of the time scale; it keeps squares of the linear kernel within float32


class TemporalKernels(nn.Module):
    """K kernels a · f(rate · time_delta / time_scale) + b. A constant kernel is 1 and has no trained parameters.

    With `learn_rates`, exponential kernels start at rates that span four orders of magnitude.
    Otherwise all rates are 1, as published.
    """

    time_scale: Tensor

    def __init__(self, kernel_types: Sequence[str], time_scale: float, learn_rates: bool) -> None:
        super().__init__()
        self.kernel_types = list(kernel_types)
        self.register_buffer("time_scale", torch.tensor(time_scale, dtype=torch.float64))
        self.gain = LOGIT_GAIN if learn_rates else 1.0
        self.scales, self.shifts = (nn.Parameter(torch.rand(len(kernel_types)) / self.gain) for _ in range(2))
        log_rates = torch.zeros(len(kernel_types))
        exponential_indices = [k for k, kernel_type in enumerate(kernel_types) if kernel_type == "exponential"]
        if learn_rates and len(exponential_indices) > 1:
            log_rates[exponential_indices] = torch.logspace(-2.5, 1.5, len(exponential_indices)).log()
        self.log_rates = nn.Parameter(log_rates / self.gain, requires_grad=learn_rates)

    def forward(self, time_deltas: Tensor) -> Tensor:
        """Map [...] float64 time deltas, in the data's unit, to [..., K]. Their range rules out half precision."""
        time_deltas = (time_deltas / self.time_scale).clamp(max=_MAX_TIME_DELTA).to(self.scales.dtype)
        rates = (self.gain * self.log_rates).clamp(-20, 10).exp()
        values = [
            KERNEL_FUNCTIONS[kernel_type](time_deltas)
            if kernel_type == "constant"
            else self.gain * (scale * KERNEL_FUNCTIONS[kernel_type](rate * time_deltas) + shift)
            for kernel_type, scale, shift, rate in zip(self.kernel_types, self.scales, self.shifts, rates, strict=True)
        ]
        return torch.stack(values, dim=-1)
