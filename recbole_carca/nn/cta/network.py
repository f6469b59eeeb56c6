"""CTA: pools recent interactions by content (α), elapsed time (β) and context (γ). See docs/cta.md.

R is B · T requests. Each has a right-padded window of W interactions, most recent first.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recbole_carca.nn.batch import Batch, gather_positions
from recbole_carca.nn.blocks import ContextFusion, SelfAttentionMask, TransformerBlock, make_additive_mask
from recbole_carca.nn.context import ContextEncoder, FieldEncoder, includes_time_context
from recbole_carca.nn.cta.kernels import TemporalKernels
from recbole_carca.nn.cta.mixture import KernelMixture
from recbole_carca.nn.dropout import Dropout
from recbole_carca.nn.heads import Candidates, DotHead, Head, Network
from recbole_carca.nn.items import INIT_STD, ItemEncoder


@dataclass(frozen=True)
class CTAOptions:
    """Fields are named after their config keys."""

    architecture: str
    hidden_size: int
    inner_size: int
    rnn_size: int
    window_size: int
    n_layers: int
    n_heads: int
    dropout_prob: float
    attn_dropout_prob: float
    use_positions: bool
    flat_attention: bool
    kernel_mixture: str


@dataclass
class StageOutputs:
    """The outputs of the α, β and γ stages."""

    alpha: Tensor  # [R, W]
    beta: Tensor  # [R, W, K]
    mixture: Tensor  # [R, W, K]
    gamma: Tensor  # [R, W]
    values: Tensor  # [R, W, D], pooled with the weights `gamma`


class CTANetwork(Network):
    def __init__(
        self,
        options: CTAOptions,
        time_context: str,
        kernels: TemporalKernels,
        fields: FieldEncoder,
        context: ContextEncoder,
        output_items: ItemEncoder | None,
    ) -> None:
        """`context` encodes requests. `output_items` unties the output embeddings from the input embeddings."""
        super().__init__()
        self.options, self.time_context, self.published = options, time_context, options.architecture == "cta"
        self.kernels, self.fields, self.context, self.output_items = (kernels, fields, context, output_items)
        hidden_size, n_kernels = options.hidden_size, len(kernels.kernel_types)
        self.input_norm = nn.Identity() if self.published else nn.LayerNorm(hidden_size)
        self.dropout = Dropout(0.0 if self.published else options.dropout_prob)
        self.position_embedding = (
            nn.Parameter(torch.randn(options.window_size, hidden_size) * INIT_STD) if options.use_positions else None
        )
        self.attention_mask = SelfAttentionMask(options.n_heads, causal=True, relative=options.use_positions)
        sizes = (hidden_size, options.n_heads, options.inner_size, options.dropout_prob, options.attn_dropout_prob)
        self.blocks = nn.ModuleList(TransformerBlock(*sizes, not self.published) for _ in range(options.n_layers))
        self.output_norm = nn.LayerNorm(hidden_size)
        self.query, self.key = (nn.Linear(hidden_size, hidden_size, bias=False) for _ in range(2))
        self.mixture = KernelMixture(
            options.kernel_mixture, hidden_size, options.rnn_size, n_kernels, bool(fields.names)
        )
        self.kernel_projection = None if self.published else nn.Linear(n_kernels, hidden_size)
        self.output = (
            nn.Linear(hidden_size, hidden_size) if self.published else ContextFusion(hidden_size, options.inner_size)
        )

    def prepare_candidates(self, embeddings: Tensor, items: Tensor) -> Candidates:
        return (self.output_items(items.flatten()).view(embeddings.shape) if self.output_items else embeddings,)

    def forward(self, batch: Batch, embeddings: Tensor) -> Head:
        stages = self.compute_stages(batch, embeddings)
        pooled = (stages.gamma[..., None] * stages.values).sum(1)
        requests = self.context.encode_request(batch).flatten(0, 1)
        if isinstance(self.output, ContextFusion):
            time_embeddings = self.kernel_projection(torch.asinh((stages.gamma[..., None] * stages.beta).sum(1)))  # type: ignore[misc]
            user_embeddings = self.output(pooled, self.output.norm(requests + time_embeddings))
        else:
            user_embeddings = self.output(pooled + requests)
        return DotHead(user_embeddings.view(*batch.last.shape, -1))

    def explain(self, batch: Batch, embeddings: Tensor, candidate: Candidates) -> dict[str, Tensor]:
        stages = self.compute_stages(batch, embeddings)
        beta = (stages.mixture * stages.beta).sum(-1)
        outputs = {"α content": stages.alpha, "β time": beta, "γ weight": stages.gamma}
        return {name: values[0].flip(0) for name, values in outputs.items()}

    def compute_stages(self, batch: Batch, embeddings: Tensor) -> StageOutputs:
        window_indices = batch.last[:, :, None] - batch.positions[: self.options.window_size]  # [B, T, W]
        valid_mask = (window_indices >= 0).flatten(0, 1)

        def gather_windows(values: Tensor) -> Tensor:
            return gather_positions(values, window_indices.clamp(min=0)).flatten(0, 1)

        terms = self.fields(batch.fields)
        field_embeddings = sum(terms[1:], terms[0]) if terms else None
        inputs = self.input_norm(
            embeddings if self.published or field_embeddings is None else embeddings + field_embeddings
        )
        interactions = gather_windows(inputs)
        positions = 0.0 if self.position_embedding is None else self.position_embedding[: valid_mask.shape[1]]
        if self.published:
            states = self._apply_blocks(interactions + positions, make_additive_mask(valid_mask[:, None, None]))
            values = interactions
        else:  # all windows share one causal pass over the history
            history_states = self._apply_blocks(self.dropout(inputs), self.attention_mask(batch))
            states = values = gather_windows(history_states) + positions

        content_logits = torch.zeros_like(valid_mask, dtype=embeddings.dtype)
        if not self.options.flat_attention:
            projected_key = self.key(interactions[:, 0]) @ self.query.weight  # (H W_Q) · k without projecting every H
            content_logits = (states * projected_key[:, None]).sum(-1).to(embeddings.dtype) / states.shape[-1] ** 0.5
        alpha = make_additive_mask(valid_mask, content_logits).softmax(-1)
        beta = self.kernels(self._compute_time_deltas(batch, window_indices))
        window_fields = None if field_embeddings is None else gather_windows(field_embeddings)
        mixture = self.mixture(interactions, valid_mask, window_fields)
        temporal_logits = (mixture * beta).sum(-1)
        logits = alpha * temporal_logits if self.published else content_logits + temporal_logits
        return StageOutputs(alpha, beta, mixture, make_additive_mask(valid_mask, logits).softmax(-1), values)

    def _apply_blocks(self, states: Tensor, mask: Tensor) -> Tensor:
        for block in self.blocks:
            states = block(states, mask)
        return self.output_norm(states)

    def _compute_time_deltas(self, batch: Batch, window_indices: Tensor) -> Tensor:
        """[R, W], float64. With `time_context: order`, the distance in positions replaces the elapsed time."""
        if not includes_time_context(self.time_context, "past"):
            return (batch.last[:, :, None] - window_indices + 1).flatten(0, 1).double()
        use_request_time = includes_time_context(self.time_context, "request")
        reference_times = batch.request_times if use_request_time else batch.gather_last(batch.times)
        window_times = gather_positions(batch.times, window_indices.clamp(min=0))
        return (reference_times[:, :, None] - window_times).clamp_(min=0).flatten(0, 1)
