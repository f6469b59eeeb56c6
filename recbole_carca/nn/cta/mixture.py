"""CTA's mixture weights over the temporal kernels. R is the number of requests and W the window size."""

import torch
from torch import Tensor, nn

from recbole_carca.nn.batch import gather_positions


class KernelMixture(nn.Module):
    """Each interaction's weights over K kernels: from a bidirectional GRU, from its embedding, or global."""

    def __init__(self, mixture_type: str, hidden_size: int, rnn_size: int, n_kernels: int, with_fields: bool) -> None:
        super().__init__()
        self.mixture_type = mixture_type
        # Two unidirectional GRUs that both read the padding last need no packed sequences.
        self.rnns = nn.ModuleList(
            nn.GRU(hidden_size, rnn_size, batch_first=True) for _ in range(2 * (mixture_type == "context"))
        )
        self.mixture_bias = nn.Parameter(torch.zeros(n_kernels))
        input_size = 2 * rnn_size if mixture_type == "context" else hidden_size
        self.context_projection = (
            None
            if mixture_type == "global"
            else nn.Linear(input_size + hidden_size * with_fields, n_kernels, bias=False)
        )

    def forward(self, interactions: Tensor, valid_mask: Tensor, fields: Tensor | None) -> Tensor:
        """Map [R, W, D] interaction and field embeddings to [R, W, K]."""
        if self.context_projection is None:
            return self.mixture_bias.softmax(-1).expand(*valid_mask.shape, -1)
        components = self._run_bidirectional_gru(interactions, valid_mask) if self.rnns else [interactions]
        context = torch.cat(components if fields is None else [*components, fields], dim=-1)
        return (self.context_projection(context) + self.mixture_bias).softmax(-1)

    def _run_bidirectional_gru(self, interactions: Tensor, valid_mask: Tensor) -> list[Tensor]:
        reverse_indices = (
            valid_mask.sum(1, keepdim=True) - 1 - torch.arange(valid_mask.shape[1], device=valid_mask.device)
        ).clamp(min=0)
        with torch.autocast(interactions.device.type, enabled=False):
            interactions = interactions.to(self.mixture_bias.dtype)
            forward_states = gather_positions(
                self.rnns[0](gather_positions(interactions, reverse_indices))[0], reverse_indices
            )
            return [forward_states, self.rnns[1](interactions)[0]]
