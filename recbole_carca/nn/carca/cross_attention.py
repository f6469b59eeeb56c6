"""CARCA's score: each candidate attends over the encoded history."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_carca.nn.carca.blocks import PublishedAttention
from recbole_carca.nn.heads import Candidates, Head

_MAX_LOGIT_SCALE = 12.0  # bounds the exponents, as queries and keys have unit length


class CrossAttention(nn.Module):
    """Cross-attention with a linear query, for item i, request t and history position s:

    weight ∝ exp(key_s · (query_i + query_t) + recency_ts)
    score  = Σ_s weight · value_s · (readout_i + readout_t)
    """

    def __init__(self, hidden_size: int, cross_size: int) -> None:
        super().__init__()
        self.history_projection = nn.Linear(hidden_size, 2 * cross_size)
        self.item_projection = nn.Linear(hidden_size, 2 * cross_size, bias=False)
        self.request_projection = nn.Linear(hidden_size, 2 * cross_size)
        self.logit_scale = nn.Parameter(torch.zeros(()))

    def prepare_candidates(self, embeddings: Tensor) -> Candidates:
        queries, readouts = self.item_projection(embeddings).chunk(2, dim=-1)
        return embeddings, F.normalize(queries, dim=-1, eps=1e-4), readouts.contiguous()

    def forward(self, states: Tensor, requests: Tensor, mask: Tensor, user_embeddings: Tensor | None) -> FactorisedHead:
        """`states` [B, S, D]; `requests` [B, T, D]; additive `mask` [B, T, S]; `user_embeddings` add a dot product."""
        keys, values = self.history_projection(states).chunk(2, dim=-1)
        keys = F.normalize(keys, dim=-1, eps=1e-4) * (_MAX_LOGIT_SCALE * self.logit_scale.sigmoid())
        queries, readouts = self.request_projection(requests).chunk(2, dim=-1)
        request_weights = (queries @ keys.mT + mask).softmax(-1)
        return FactorisedHead(
            keys / math.log(2),
            values.contiguous(),
            request_weights,
            request_weights * (readouts @ values.mT),
            user_embeddings,
        )


@dataclass
class FactorisedHead(Head):
    """The exponential factorizes into an item term and a request term, so no [T, C, S] tensor is needed."""

    keys: Tensor  # [B, S, cross_size], scaled for exp2, which is faster than exp
    values: Tensor  # [B, S, cross_size]
    request_weights: Tensor  # [B, T, S]
    request_readouts: Tensor  # [B, T, S], already weighted by `request_weights`
    user_embeddings: Tensor | None  # [B, T, D]

    def score(self, candidates: Candidates) -> Tensor:
        embeddings, queries, readouts = candidates
        readout = _WeightedReadout.apply(
            self.keys @ queries.mT, self.values @ readouts.mT, self.request_weights, self.request_readouts
        )
        # Callers change scores in place, and `readout` is saved for the backward pass.
        return readout.clone() if self.user_embeddings is None else (self.user_embeddings @ embeddings.mT).add_(readout)

    def explain(self, candidate: Candidates) -> dict[str, Tensor]:
        """For one request and candidate, return each interaction's attention weight and score contribution."""
        _, query, readout = (tensor[0] for tensor in candidate)
        item_weights = (self.keys[0] @ query).exp2()
        norm = self.request_weights[0, 0] @ item_weights
        weights = self.request_weights[0, 0] * item_weights / norm
        terms = weights * (self.values[0] @ readout) + self.request_readouts[0, 0] * item_weights / norm
        return {"attention": weights, "contribution": terms}

    @property
    def elements_per_candidate(self) -> int:
        return self.keys.shape[0] * self.keys.shape[1]


class _WeightedReadout(torch.autograd.Function):
    """(G (A * V) + R A) / (G A), with A = 2 ** exponents and V of shape [B, S, C], and G and R of shape [B, T, S].

    The backward pass is explicit because autograd would allocate twice as many [B, S, C] tensors.
    """

    @staticmethod
    def forward(
        ctx: Any, exponents: Tensor, values: Tensor, request_weights: Tensor, request_readouts: Tensor
    ) -> Tensor:
        item_weights = exponents.exp2()
        request_weights = request_weights.to(item_weights.dtype)
        request_readouts = request_readouts.to(item_weights.dtype)
        weighted = item_weights * values
        norm = request_weights @ item_weights
        readout = (request_readouts @ item_weights).baddbmm_(request_weights, weighted).div_(norm)
        ctx.save_for_backward(item_weights, weighted, request_weights, request_readouts, norm, readout)
        return readout

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        item_weights, weighted, request_weights, request_readouts, norm, readout = ctx.saved_tensors
        grad_numerator = gradients[0] / norm
        neg_grad_norm = grad_numerator * readout
        grad_weighted = request_weights.mT @ grad_numerator
        grad_exponents = (request_readouts.mT @ grad_numerator).baddbmm_(request_weights.mT, neg_grad_norm, alpha=-1)
        grad_exponents.mul_(item_weights).addcmul_(grad_weighted, weighted).mul_(math.log(2))
        grad_request = (grad_numerator @ weighted.mT).baddbmm_(neg_grad_norm, item_weights.mT, alpha=-1)
        return grad_exponents, grad_weighted.mul_(item_weights), grad_request, grad_numerator @ item_weights.mT


class PublishedCrossAttention(nn.Module):
    """The paper's scorer. Its query is not linear, so each pair of request and candidate attends separately."""

    def __init__(self, hidden_size: int, n_heads: int, dropout: float, residual: str | None) -> None:
        super().__init__()
        self.attention = PublishedAttention(hidden_size, n_heads, dropout, leaky=True)
        self.output = nn.Linear(hidden_size, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias)
        self.residual = residual

    def prepare_candidates(self, embeddings: Tensor) -> Candidates:
        return (embeddings,)

    def forward(self, states: Tensor, requests: Tensor, mask: Tensor, user_embeddings: Tensor | None) -> PairwiseHead:
        return PairwiseHead(self, states, requests, mask, user_embeddings)


@dataclass
class PairwiseHead(Head):
    layer: PublishedCrossAttention
    states: Tensor  # [B, S, D]
    requests: Tensor  # [B, T, D]
    mask: Tensor  # [B, T, S]
    user_embeddings: Tensor | None  # [B, T, D]

    def score(self, candidates: Candidates) -> Tensor:
        return self._compute_scores(candidates[0].unsqueeze(-3))

    def score_pairs(self, candidates: Candidates) -> Tensor:
        return self._compute_scores(candidates[0][:, :, None]).squeeze(-1)

    def explain(self, candidate: Candidates) -> dict[str, Tensor]:
        """For one request and candidate, return each interaction's attention weight, averaged over heads."""
        weights = self.layer.attention.compute_weights(candidate[0] + self.requests, self.states, self.mask[:, None])
        return {"attention": weights[0, :, 0].mean(0)}

    def _compute_scores(self, embeddings: Tensor) -> Tensor:
        pairs = embeddings + self.requests[:, :, None]  # [B, T, C, D]: every candidate takes the request's context
        mask = self.mask if self.mask.shape[1] == 1 else self.mask.repeat_interleave(pairs.shape[2], dim=1)
        attended = self.layer.attention(pairs.flatten(1, 2), self.states, mask[:, None]).view(pairs.shape)
        if self.layer.residual:
            attended = attended * pairs if self.layer.residual == "multiplicative" else attended + pairs
        scores = self.layer.output(attended).squeeze(-1)
        return scores if self.user_embeddings is None else scores + (pairs * self.user_embeddings[:, :, None]).sum(-1)

    @property
    def elements_per_candidate(self) -> int:
        return self.requests.numel()
