"""One small restricted Boltzmann machine per user, trained in a batch by contrastive divergence."""

from dataclasses import dataclass

import torch
from torch import Tensor

BATCH_SIZE = 16
MOMENTUM = 0.5
WEIGHT_DECAY = 1e-4
INIT_STD = 0.01
MIN_PROBABILITY = 0.01


@dataclass
class TrainingExamples:
    """Each user's training examples. Rows from `counts[user]` on are padding, with arbitrary finite values."""

    vectors: Tensor  # [U, K, V], in [0, 1]
    counts: Tensor  # [U]

    @property
    def valid_mask(self) -> Tensor:
        """[U, K], True for an example."""
        return torch.arange(self.vectors.shape[1]) < self.counts[:, None]

    def compute_mean(self, values: Tensor) -> Tensor:
        """Average [U, K, V] values over each user's examples, to [U, V]. A user without examples gets zeros."""
        weights = self.valid_mask / self.counts.clamp(min=1)[:, None]
        return (weights[:, None].to(values.dtype) @ values)[:, 0]


class BatchedRBM:
    """U RBMs with logistic units and the energy -a·x - b·h - x W h."""

    def __init__(self, n_users: int, n_visible: int, n_hidden: int, learning_rate: float, rng: torch.Generator) -> None:
        self._learning_rate, self._generator = learning_rate, rng
        self.weights = torch.zeros(n_users, n_visible, n_hidden)
        self.visible_bias = torch.zeros(n_users, 1, n_visible)
        self.hidden_bias = torch.zeros(n_users, 1, n_hidden)

    def reconstruct(self, x: Tensor) -> Tensor:
        """Pass [U, K, V] vectors to the hidden layer and back."""
        hidden = torch.baddbmm(self.hidden_bias, x, self.weights).sigmoid_()
        return torch.baddbmm(self.visible_bias, hidden, self.weights.mT).sigmoid_()

    def compute_energy(self, x: Tensor) -> Tensor:
        """Return [U, K]: the energy of [U, K, V] vectors, with each hidden unit at its probability."""
        pre_activation = torch.baddbmm(self.hidden_bias, x, self.weights)
        return -(x @ self.visible_bias.mT)[..., 0] - (pre_activation * pre_activation.sigmoid()).sum(-1)

    def compute_free_energy(self, x: Tensor) -> Tensor:
        """Return [U, K]: the energy with the hidden units marginalized, which is -log p(x) up to a constant."""
        pre_activation = torch.baddbmm(self.hidden_bias, x, self.weights)
        return -(x @ self.visible_bias.mT)[..., 0] - torch.nn.functional.softplus(pre_activation).sum(-1)

    def reset_parameters(self, user_mask: Tensor, examples: TrainingExamples) -> None:
        """Reinitialize the RBMs in the [U] `user_mask`, with visible biases at the logit of their examples' mean."""
        self.weights[user_mask] = INIT_STD * torch.randn(self.weights[user_mask].shape, generator=self._generator)
        self.visible_bias[user_mask] = examples.compute_mean(examples.vectors)[user_mask, None].logit(MIN_PROBABILITY)
        self.hidden_bias[user_mask] = 0

    def train(self, user_mask: Tensor, examples: TrainingExamples, epochs: int) -> None:
        """Train the RBMs in the [U] `user_mask` by CD-1. Each RBM's updates equal those of unbatched training."""
        rows = (user_mask & (examples.counts > 0)).nonzero()[:, 0]
        if not len(rows):
            return
        # Sorted by descending example count, the RBMs with a minibatch left are a prefix: a view, not a copy.
        rows = rows[examples.counts[rows].argsort(descending=True, stable=True)]
        counts = examples.counts[rows]
        valid_mask = examples.valid_mask[rows, : counts[0]]
        all_parameters = [self.weights, self.visible_bias, self.hidden_bias]
        parameters = [tensor[rows] for tensor in all_parameters]
        velocities = [torch.zeros_like(tensor) for tensor in parameters]
        flat_examples = examples.vectors.flatten(0, 1)
        row_offsets = rows[:, None] * examples.vectors.shape[1]

        steps = []
        for start in range(0, valid_mask.shape[1], BATCH_SIZE):
            active = slice(int((counts > start).sum()))
            batch = (active, slice(start, start + BATCH_SIZE))
            weights = valid_mask[batch] / valid_mask[batch].sum(1, keepdim=True)
            steps.append((batch, weights[..., None], [p[active] for p in parameters], [v[active] for v in velocities]))
        for _ in range(epochs):
            sort_keys = torch.rand(valid_mask.shape, generator=self._generator).masked_fill_(~valid_mask, 2)
            order = row_offsets + sort_keys.argsort()
            for batch, weights, active_parameters, active_velocities in steps:
                x = torch.nn.functional.embedding(order[batch], flat_examples)
                self._apply_cd_step(x, weights, active_parameters, active_velocities)
        for tensor, trained in zip(all_parameters, parameters, strict=True):
            tensor[rows] = trained

    def _apply_cd_step(self, x: Tensor, x_weights: Tensor, parameters: list[Tensor], velocities: list[Tensor]) -> None:
        """Update in place on [U, K, V] examples. `x_weights` [U, K, 1] sum to 1 per user and are 0 for padding."""
        weights, visible_bias, hidden_bias = parameters
        hidden = torch.baddbmm(hidden_bias, x, weights).sigmoid_()
        sampled = torch.rand(hidden.shape, generator=self._generator).lt_(hidden)
        x_reconstructed = torch.baddbmm(visible_bias, sampled, weights.mT).sigmoid_()
        hidden_reconstructed = torch.baddbmm(hidden_bias, x_reconstructed, weights).sigmoid_().mul_(x_weights)
        hidden.mul_(x_weights)

        velocities[0].baddbmm_(x.mT, hidden, beta=MOMENTUM).baddbmm_(x_reconstructed.mT, hidden_reconstructed, alpha=-1)
        velocities[0].sub_(weights, alpha=WEIGHT_DECAY)
        velocities[1].baddbmm_(x_weights.mT, x - x_reconstructed, beta=MOMENTUM)
        velocities[2].mul_(MOMENTUM).add_((hidden - hidden_reconstructed).sum(1, keepdim=True))
        for parameter, velocity in zip(parameters, velocities, strict=True):
            parameter.add_(velocity, alpha=self._learning_rate)
