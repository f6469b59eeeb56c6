"""CARCA: self-attention over the history, then cross-attention from each candidate. See docs/carca.md."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_carca.errors import InputError
from recbole_carca.nn.batch import Batch
from recbole_carca.nn.blocks import ContextFusion, SelfAttentionMask, TransformerBlock, make_additive_mask
from recbole_carca.nn.carca.blocks import PublishedBlock
from recbole_carca.nn.carca.cross_attention import CrossAttention, PublishedCrossAttention
from recbole_carca.nn.context import ContextEncoder
from recbole_carca.nn.dropout import Dropout
from recbole_carca.nn.heads import Candidates, DotHead, Head, Network
from recbole_carca.nn.items import INIT_STD
from recbole_carca.nn.recency import RecencyBias


@dataclass(frozen=True)
class CARCAOptions:
    """Fields are named after their config keys."""

    architecture: str
    hidden_size: int
    inner_size: int
    feature_size: int | None
    cross_size: int
    n_layers: int
    n_heads: int
    dropout_prob: float
    attn_dropout_prob: float
    causal: bool
    position_encoding: str
    residual: str
    scoring: str
    cross_residual: bool
    calendar_only: bool
    MAX_ITEM_LIST_LENGTH: int


class CARCANetwork(Network):
    def __init__(self, options: CARCAOptions, context: ContextEncoder, feature_projection: nn.Module) -> None:
        """`feature_projection` is the item encoder's attribute projection, reused to map context to `hidden_size`."""
        super().__init__()
        self.options, self.context = options, context
        self._project_context = feature_projection.forward  # not a submodule: the item encoder owns the weights
        hidden_size, published = options.hidden_size, options.architecture != "default"
        self.position_embedding = None
        if options.position_encoding == "absolute":
            self.position_embedding = nn.Parameter(torch.randn(options.MAX_ITEM_LIST_LENGTH, hidden_size) * INIT_STD)
        self.input_scale = hidden_size**0.5 if options.architecture == "sasrec" and not options.feature_size else 1.0
        self.input_norm = nn.Identity() if published else nn.LayerNorm(hidden_size)
        self.dropout = Dropout(options.dropout_prob)
        self.attention_mask = SelfAttentionMask(
            options.n_heads, options.causal, options.position_encoding == "relative"
        )
        self.blocks = nn.ModuleList(self._build_block() for _ in range(options.n_layers))
        self.output_norm = nn.LayerNorm(hidden_size, eps=1e-8 if published else 1e-5)
        self.context_fusion = None if published else ContextFusion(hidden_size, options.inner_size)
        self.cross_attention: CrossAttention | PublishedCrossAttention | None = None
        self.recency_bias = None
        if options.scoring != "dot" and published:
            residual = options.residual if options.cross_residual else None
            self.cross_attention = PublishedCrossAttention(
                hidden_size, options.n_heads, options.attn_dropout_prob, residual
            )
        elif options.scoring != "dot":
            self.cross_attention = CrossAttention(hidden_size, options.cross_size)
            time_context = "order" if options.calendar_only else context.time_context
            self.recency_bias = RecencyBias(time_context, use_positions=options.position_encoding == "relative")

    def _build_block(self) -> nn.Module:
        options = self.options
        sizes = (
            options.hidden_size,
            options.n_heads,
            options.inner_size,
            options.dropout_prob,
            options.attn_dropout_prob,
        )
        if options.architecture == "default":
            return TransformerBlock(*sizes)
        return PublishedBlock(
            *sizes, leaky=options.architecture == "carca", multiply=options.residual == "multiplicative"
        )

    def prepare_candidates(self, embeddings: Tensor, items: Tensor) -> Candidates:
        return self.cross_attention.prepare_candidates(embeddings) if self.cross_attention else (embeddings,)

    def forward(self, batch: Batch, embeddings: Tensor) -> Head:
        states = self._encode_history(batch, embeddings)
        requests = self._project_context(self.context.encode_request(batch))
        user_embeddings = batch.gather_last(states)
        if self.context_fusion:
            requests = self.context_fusion.norm(requests)
            user_embeddings = self.context_fusion(user_embeddings, requests)
        if not self.cross_attention:
            return DotHead(
                user_embeddings, None if self.context_fusion else (user_embeddings * requests).sum(-1, keepdim=True)
            )
        allowed = batch.causal_mask if self.options.causal else batch.valid_mask[:, None]
        mask = make_additive_mask(allowed, self.recency_bias(batch) if self.recency_bias else 0.0)
        return self.cross_attention(
            states, requests, mask, user_embeddings if self.options.scoring == "cross_and_dot" else None
        )

    def explain(self, batch: Batch, embeddings: Tensor, candidate: Candidates) -> dict[str, Tensor]:
        head = self(batch, embeddings)
        if isinstance(head, DotHead):
            raise InputError("This run has scoring: dot, so it has no cross-attention to show.")
        return head.explain(candidate)

    def _encode_history(self, batch: Batch, embeddings: Tensor) -> Tensor:
        """[B, S, D]. States at padding are undefined, and every consumer masks them."""
        states = self.input_scale * embeddings + self._project_context(self.context.encode_history(batch))
        if self.position_embedding is not None:  # indexed from the end, equivalent to the papers' left padding
            states = states + F.embedding(
                (batch.lengths[:, None] - 1 - batch.positions).clamp(min=0), self.position_embedding
            )
        states = self.dropout(self.input_norm(states))
        mask = self.attention_mask(batch)
        for block in self.blocks:
            states = block(states, mask)
        return self.output_norm(states)
