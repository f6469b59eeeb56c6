"""The attention layer and the block of the published CARCA and SASRec architectures."""

from torch import Tensor, nn

from recbole_carca.nn.blocks import apply_attention, compute_attention_weights
from recbole_carca.nn.dropout import Dropout

LEAKY_SLOPE = 0.2


def make_glorot_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class PublishedAttention(nn.Module):
    """Attention without an output projection. CARCA passes queries, keys and values through a leaky ReLU."""

    def __init__(self, hidden_size: int, n_heads: int, dropout: float, leaky: bool) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.query, self.key, self.value = (make_glorot_linear(hidden_size, hidden_size) for _ in range(3))
        self.activation = nn.LeakyReLU(LEAKY_SLOPE) if leaky else nn.Identity()
        self.dropout = Dropout(dropout)

    def forward(self, query_states: Tensor, key_states: Tensor, mask: Tensor) -> Tensor:
        return apply_attention(
            self.dropout(self.compute_weights(query_states, key_states, mask)), self.activation(self.value(key_states))
        )

    def compute_weights(self, query_states: Tensor, key_states: Tensor, mask: Tensor) -> Tensor:
        queries, keys = self.activation(self.query(query_states)), self.activation(self.key(key_states))
        return compute_attention_weights(queries, keys, mask, self.n_heads)


class PublishedBlock(nn.Module):
    """The block of CARCA (`leaky`) and of the original SASRec. Both residuals use the normalized input."""

    def __init__(
        self,
        hidden_size: int,
        n_heads: int,
        inner_size: int,
        dropout: float,
        attention_dropout: float,
        leaky: bool,
        multiply: bool,
    ) -> None:
        super().__init__()
        self.attention_norm, self.ffn_norm = nn.LayerNorm(hidden_size, eps=1e-8), nn.LayerNorm(hidden_size, eps=1e-8)
        self.attention = PublishedAttention(hidden_size, n_heads, attention_dropout, leaky)
        self.ffn_input = make_glorot_linear(hidden_size, inner_size)
        self.ffn_output = make_glorot_linear(inner_size, hidden_size)
        self.activation = nn.LeakyReLU(LEAKY_SLOPE if leaky else 0.0)
        self.dropout = Dropout(dropout)
        self.multiply = multiply

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        normed = self.attention_norm(states)
        attended = self.attention(normed, states, mask)
        states = self.ffn_norm(attended * normed if self.multiply else attended + normed)
        return states + self.dropout(self.ffn_output(self.dropout(self.activation(self.ffn_input(states)))))
