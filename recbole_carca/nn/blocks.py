"""Self-attention blocks. Each takes [B, S, D] states and an additive mask that broadcasts to [B, H, S, S]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_carca.nn.batch import N_POSITION_BUCKETS, Batch, bucketize_positions
from recbole_carca.nn.dropout import Dropout
from recbole_carca.nn.recency import LOGIT_GAIN


def compute_attention_weights(queries: Tensor, keys: Tensor, mask: Tensor, n_heads: int) -> Tensor:
    """Return the [B, H, Q, S] softmax weights of [B, Q, D] queries over [B, S, D] keys."""
    queries, keys = _split_heads(queries, n_heads), _split_heads(keys, n_heads)
    return torch.add(mask, queries @ keys.mT, alpha=queries.shape[-1] ** -0.5).softmax(-1)


def apply_attention(weights: Tensor, values: Tensor) -> Tensor:
    """[B, H, Q, S] weights and [B, S, D] values to [B, Q, D]."""
    return (weights @ _split_heads(values, weights.shape[1])).transpose(1, 2).flatten(2)


def _split_heads(embeddings: Tensor, n_heads: int) -> Tensor:
    return embeddings.unflatten(-1, (n_heads, -1)).transpose(1, 2)


def make_additive_mask(allowed: Tensor, logits: Tensor | float = 0.0) -> Tensor:
    return torch.where(allowed, logits, -torch.inf)


class SelfAttentionMask(nn.Module):
    """Masks padding and, if `causal`, later positions. `relative` adds a learned bias per head and distance."""

    def __init__(self, n_heads: int, causal: bool, relative: bool) -> None:
        super().__init__()
        self.causal = causal
        self.position_bias = nn.Parameter(torch.zeros(n_heads, 2 * N_POSITION_BUCKETS)) if relative else None

    def forward(self, batch: Batch) -> Tensor:
        distances = batch.positions[:, None] - batch.positions
        # Histories are right-padded, so the causal mask also excludes padding.
        allowed = distances >= 0 if self.causal else batch.valid_mask[:, None, None]
        if self.position_bias is None:
            return make_additive_mask(allowed)
        buckets = bucketize_positions(distances.abs()) + N_POSITION_BUCKETS * (distances < 0)
        return make_additive_mask(
            allowed, LOGIT_GAIN * self.position_bias.index_select(1, buckets.flatten()).view(-1, *buckets.shape)
        )


class TransformerBlock(nn.Module):
    """A Transformer encoder block: pre-norm if `norm_first`, otherwise post-norm."""

    def __init__(
        self,
        hidden_size: int,
        n_heads: int,
        inner_size: int,
        dropout: float,
        attention_dropout: float,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        self.n_heads, self.norm_first = n_heads, norm_first
        self.attention_norm, self.ffn_norm = nn.LayerNorm(hidden_size), nn.LayerNorm(hidden_size)
        self.qkv_projection = nn.Linear(hidden_size, 3 * hidden_size)
        self.output_projection = nn.Linear(hidden_size, hidden_size)
        self.ffn_input, self.ffn_output = nn.Linear(hidden_size, inner_size), nn.Linear(inner_size, hidden_size)
        self.dropout, self.attention_dropout = Dropout(dropout), Dropout(attention_dropout)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.norm_first:
            states = states + self._apply_self_attention(self.attention_norm(states), mask)
            return states + self.dropout(self.ffn_output(F.gelu(self.ffn_input(self.ffn_norm(states)))))
        states = self.attention_norm(states + self._apply_self_attention(states, mask))
        return self.ffn_norm(states + self.dropout(self.ffn_output(self.dropout(F.relu(self.ffn_input(states))))))

    def _apply_self_attention(self, states: Tensor, mask: Tensor) -> Tensor:
        queries, keys, values = self.qkv_projection(states).chunk(3, dim=-1)
        weights = self.attention_dropout(compute_attention_weights(queries, keys, mask, self.n_heads))
        return self.dropout(self.output_projection(apply_attention(weights, values)))


class ContextFusion(nn.Module):
    """Fuses request context into the user state. Added to candidates, it would shift all dot products equally."""

    def __init__(self, hidden_size: int, inner_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(hidden_size)
        self.layers = nn.Sequential(
            nn.Linear(2 * hidden_size, inner_size), nn.GELU(), nn.Linear(inner_size, hidden_size)
        )

    def forward(self, states: Tensor, requests: Tensor) -> Tensor:
        """Both inputs are [B, T, D]. The caller applies `norm` to `requests`."""
        return states + self.layers(torch.cat([states, requests], dim=-1))
