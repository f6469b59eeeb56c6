"""Negative samplers for training. They sample only items that have training interactions."""

import torch
from torch import Tensor, nn

_MAX_SAMPLING_ATTEMPTS = 16
_MAX_RESHUFFLE_SIZE = 2**16


class SharedNegativeSampler(nn.Module):
    """Samples exactly `count` distinct negatives, shared by a batch. With `count=None`, it returns every item."""

    candidates: Tensor
    inclusion_probabilities: Tensor
    boundaries: Tensor

    def __init__(self, item_counts: Tensor, count: int | None, by_popularity: bool) -> None:
        super().__init__()
        candidates = item_counts.nonzero().squeeze(1)
        self.count = min(count or len(candidates), len(candidates))
        # A large candidate set is shuffled only once: a shuffle per batch would cost more than the training step.
        self.reshuffles = len(candidates) <= max(_MAX_RESHUFFLE_SIZE, 64 * self.count)
        if not self.reshuffles:
            candidates = candidates[torch.randperm(len(candidates))]
        weights = (
            item_counts[candidates].double() if by_popularity else torch.ones(len(candidates), dtype=torch.float64)
        )
        self.register_buffer("candidates", candidates, persistent=False)
        self.register_buffer(
            "inclusion_probabilities", _compute_inclusion_probabilities(weights, self.count), persistent=False
        )
        self.register_buffer("boundaries", self.inclusion_probabilities.cumsum(0)[:-1], persistent=False)

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return [C] ascending ids and their log inclusion probabilities, for the logQ correction."""
        device = self.candidates.device
        indices = torch.arange(self.count, device=device)
        if self.count < len(self.candidates):
            # Systematic sampling: unit steps from a random offset along the shuffled cumulative probabilities.
            order = torch.randperm(len(self.candidates), device=device) if self.reshuffles else None
            boundaries = self.boundaries if order is None else self.inclusion_probabilities[order].cumsum(0)[:-1]
            indices = torch.searchsorted(boundaries, indices + torch.rand((), dtype=torch.float64, device=device))
            indices = indices if order is None else order[indices]
            indices = indices[self.candidates[indices].argsort()]
        return self.candidates[indices], self.inclusion_probabilities[indices].log().float()


def _compute_inclusion_probabilities(weights: Tensor, count: int) -> Tensor:
    """Scale weights to sum to `count`, with none above 1."""
    descending = weights.sort(descending=True).values
    suffix_sums = descending.flip(0).cumsum(0).flip(0)[:count]
    # If the k largest weights have probability 1, the rest sum to count - k. The correct k maximizes the scale.
    return (weights * ((count - torch.arange(count)) / suffix_sums).max()).clamp(max=1)


class UnseenNegativeSampler(nn.Module):
    """Samples negatives per target, uniformly from the items outside the user's training interactions."""

    candidates: Tensor
    seen_keys: Tensor

    def __init__(self, users: Tensor, items: Tensor, n_items: int, count: int) -> None:
        super().__init__()
        self.n_items, self.count = n_items, count
        self.register_buffer("candidates", items.unique(), persistent=False)
        self.register_buffer("seen_keys", (users * n_items + items).unique(), persistent=False)

    def forward(self, users: Tensor, n_requests: int) -> Tensor:
        """Map [B] users to [B, T, count] ids. An id is 0 if every attempt sampled a seen item."""
        negatives = users.new_zeros(len(users), n_requests, self.count)
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            samples = self.candidates[torch.randint(len(self.candidates), negatives.shape, device=users.device)]
            keys = users[:, None, None] * self.n_items + samples
            seen = self.seen_keys[torch.searchsorted(self.seen_keys, keys).clamp_(max=len(self.seen_keys) - 1)] == keys
            negatives = torch.where((negatives == 0) & ~seen, samples, negatives)
            if negatives.all():
                break
        return negatives
