"""A conditional RBM over the item catalog, for one batch of requests. J is the number of hidden units.

    E(x, h) = -visible(x) - h · (hidden_biases + x W)

`visible(x)` is the request's visible biases times the item's embedding. An item's score is its negative free energy.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_carca.nn.heads import Candidates, Head

UNIT_GROUP_SIZE = 4


def compute_joint_probabilities(inputs: Tensor) -> Tensor:
    """Map [..., J] logits to [..., J / 4, 16]: the joint distribution of each group of four independent units."""
    codes = torch.arange(2**UNIT_GROUP_SIZE, device=inputs.device)
    bits = (codes >> torch.arange(UNIT_GROUP_SIZE, device=inputs.device)[:, None]) & 1
    return (inputs.unflatten(-1, (-1, UNIT_GROUP_SIZE)) @ bits.to(inputs.dtype)).softmax(-1)


def prepare_visible_units(embeddings: Tensor, hidden_inputs: Tensor) -> Candidates:
    """Precompute candidates from their [..., V] embeddings and their [..., J] hidden-unit inputs x W."""
    with_constant = torch.cat(
        [embeddings, F.softplus(hidden_inputs).sum(-1, keepdim=True).to(embeddings.dtype)], dim=-1
    )
    return with_constant, hidden_inputs, compute_joint_probabilities(hidden_inputs).flatten(-2)


@dataclass
class FreeEnergyHead(Head):
    """Marginalizes the hidden units without a [T, C, J] tensor, by

        Σ_j softplus(b_j + c_j) = Σ_j softplus(b_j) + Σ_j softplus(c_j) + log Σ_h P(h | b) P(h | c)

    For four units at a time, the sum over their 16 states h is a matrix product. The first term is the same for all
    of a request's candidates, so it is omitted from the scores, like the partition function.
    """

    visible_biases: Tensor  # [B, T, V]
    hidden_biases: Tensor  # [B, T, J]

    @cached_property
    def _joint_probabilities(self) -> tuple[Tensor, ...]:
        return tuple(group.contiguous() for group in compute_joint_probabilities(self.hidden_biases).unbind(-2))

    def score(self, candidates: Candidates) -> Tensor:
        embeddings, _, item_probabilities = candidates
        scores = F.pad(self.visible_biases, (0, 1), value=1.0) @ embeddings.mT
        for request_group, item_group in zip(
            self._joint_probabilities, item_probabilities.split(2**UNIT_GROUP_SIZE, dim=-1), strict=False
        ):
            scores = scores.add_((request_group @ item_group.mT).add_(torch.finfo(torch.float32).tiny).log())
        return scores

    @torch.no_grad()
    def compute_reconstruction_probabilities(
        self, scores: Tensor, targets: Candidates, negatives: Candidates, steps: int
    ) -> Tensor:
        """Run `steps` of Gibbs sampling from each of R targets, and return the last p(x | h).

        `scores` and the result are [R, 1 + C], over the target and the [C] shared negatives.
        """
        biases, target_inputs, negative_inputs = (
            self.hidden_biases.flatten(0, 1),
            targets[1].flatten(0, 1),
            negatives[1],
        )
        hidden_head = FreeEnergyHead(torch.zeros_like(self.visible_biases), self.hidden_biases)
        hidden_terms = torch.cat([hidden_head.score_pairs(targets)[..., None], hidden_head.score(negatives)], dim=-1)
        visible = scores - hidden_terms.flatten(0, 1)
        inputs = target_inputs
        for step in range(steps):
            hidden = torch.bernoulli((biases + inputs).sigmoid().to(scores.dtype)).to(target_inputs.dtype)
            probabilities = (
                visible + torch.cat([(hidden * target_inputs).sum(1, keepdim=True), hidden @ negative_inputs.T], dim=1)
            ).softmax(1)
            if step + 1 < steps:
                sampled = torch.multinomial(probabilities, 1)
                inputs = torch.where(sampled == 0, target_inputs, negative_inputs[sampled[:, 0] - 1])
        return probabilities

    @property
    def elements_per_candidate(self) -> int:
        return self.hidden_biases.shape[0] * self.hidden_biases.shape[1]
