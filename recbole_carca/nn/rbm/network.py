"""The attention layers that compute an RBM's biases from a history. See docs/attention-rbm.md.

An item embedding concatenates G groups of size D: the id, then each attribute.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recbole_carca.nn.batch import Batch
from recbole_carca.nn.blocks import ContextFusion, make_additive_mask
from recbole_carca.nn.context import ContextEncoder
from recbole_carca.nn.dropout import Dropout
from recbole_carca.nn.heads import Candidates, Network
from recbole_carca.nn.rbm.free_energy import FreeEnergyHead, prepare_visible_units
from recbole_carca.nn.recency import LOGIT_GAIN, RecencyBias


@dataclass(frozen=True)
class RBMOptions:
    """Fields are named after their config keys."""

    hidden_size: int
    inner_size: int
    hidden_units: int
    dropout_prob: float
    history_attention: bool
    feature_attention: bool


class RBMNetwork(Network):
    def __init__(
        self, options: RBMOptions, n_groups: int, context: ContextEncoder, negative_feedback_field: str | None
    ) -> None:
        """`negative_feedback_field` names the history field that is 1 for negative feedback."""
        super().__init__()
        self.options, self.n_groups, self.context = options, n_groups, context
        self.negative_feedback_field = negative_feedback_field
        hidden_size = options.hidden_size
        self.input_norm, self.pooled_norm = nn.LayerNorm(hidden_size), nn.LayerNorm(hidden_size)
        self.dropout = Dropout(options.dropout_prob)
        self.negative_feedback_projection = nn.Parameter(torch.zeros(hidden_size, hidden_size))
        self.negative_feedback_bias = nn.Parameter(torch.zeros(()))
        self.query = nn.Linear(2 * hidden_size, hidden_size)
        self.recency_bias = RecencyBias(context.time_context)
        self.context_fusion = ContextFusion(hidden_size, options.inner_size)
        self.group_projection = nn.Linear(hidden_size, n_groups)
        self.hidden_projection = nn.Parameter(torch.randn(hidden_size, options.hidden_units) / hidden_size**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(options.hidden_units))
        self.visible_bias = nn.Parameter(torch.zeros(n_groups * hidden_size))
        # W is factorized as the item encoder's tables times `coupling`, which avoids a second table per id and token.
        self.coupling = nn.Parameter(torch.randn(n_groups * hidden_size, options.hidden_units) / hidden_size**0.5)

    def prepare_candidates(self, embeddings: Tensor, items: Tensor) -> Candidates:
        return prepare_visible_units(embeddings, embeddings @ self.coupling)

    def forward(self, batch: Batch, embeddings: Tensor) -> FreeEnergyHead:
        user, _ = self.encode_user(batch, embeddings)
        visible = (self.n_groups * self.compute_feature_weights(user)[..., None] * user[:, :, None]).flatten(2)
        return FreeEnergyHead(visible + self.visible_bias, user @ self.hidden_projection + self.hidden_bias)

    def explain(self, batch: Batch, embeddings: Tensor, candidate: Candidates) -> dict[str, Tensor]:
        return {"attention": self.encode_user(batch, embeddings)[1][0, 0]}

    def encode_user(self, batch: Batch, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the user's [B, T, D] state for each request, and its [B, T, S] attention over the history."""
        interactions = embeddings.unflatten(-1, (self.n_groups, -1)).sum(-2) + self.context.encode_history(batch)
        interactions = self.dropout(self.input_norm(interactions))
        requests = self.context_fusion.norm(self.context.encode_request(batch))
        logits = torch.zeros_like(batch.causal_mask, dtype=embeddings.dtype)
        if self.negative_feedback_field:
            is_negative = batch.fields[self.negative_feedback_field].to(embeddings.dtype)
            interactions = interactions + is_negative[..., None] * (interactions @ self.negative_feedback_projection)
            logits = logits + LOGIT_GAIN * self.negative_feedback_bias * is_negative[:, None]
        if self.options.history_attention:
            queries = self.query(torch.cat([batch.gather_last(interactions), requests], dim=-1))
            logits = logits + queries @ interactions.mT / interactions.shape[-1] + self.recency_bias(batch)
        weights = make_additive_mask(batch.causal_mask, logits).softmax(-1)
        return self.context_fusion(self.pooled_norm(weights @ interactions), requests), weights

    def compute_feature_weights(self, user: Tensor) -> Tensor:
        """[B, T, G], summing to 1: the user's attention over the visible groups."""
        if not self.options.feature_attention:
            return user.new_full((*user.shape[:2], self.n_groups), 1 / self.n_groups)
        return self.group_projection(user).softmax(-1)
