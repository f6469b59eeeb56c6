"""The search loop for a batch of users: generate candidates, rank them, and update or refit on feedback."""

import torch
from torch import Tensor

from recbole_carca.search.data.features import UserBatch
from recbole_carca.search.data.ratings import RatingBatch
from recbole_carca.search.methods import Method
from recbole_carca.search.metrics import compute_rmse


class SearchEngine:
    def __init__(self, method: Method, user_batch: UserBatch, history: RatingBatch) -> None:
        self._features, self._history = user_batch.features, history
        self.surrogate = method.surrogate(user_batch)
        self._candidate_generator = method.candidate_generator(self.surrogate)
        all_users = torch.ones(len(user_batch), dtype=torch.bool)
        self.surrogate.fit(history, update_mask=all_users, reset_mask=all_users)

    def recommend(self, candidates: Tensor, available_mask: Tensor, count: int) -> Tensor:
        """Return [U, count] indices into the [U, P] `candidates`, best first, padded with -1."""
        proposed_indices = self._candidate_generator.generate_candidates(candidates, available_mask)
        scores = self.surrogate.score(candidates.gather(1, proposed_indices.clamp(min=0)))
        return select_top_k(proposed_indices, scores, count)

    def predict(self, items: Tensor, valid_mask: Tensor) -> Tensor:
        """Return [U, K] ratings within the scale, or NaN if the method predicts none."""
        scale = self._features.scale
        return self.surrogate.predict(items, valid_mask).clamp(scale.lowest, scale.highest)

    def apply_feedback(self, feedback: RatingBatch, candidates: Tensor, candidate_mask: Tensor) -> None:
        """Continue training on `feedback`, or refit the users whose RMSE on it exceeds `refit_error`.

        `rating_map: range` normalizes scores over the items predicted together, so `candidates` is needed.
        """
        items = torch.cat([feedback.items, candidates], 1)
        predictions = self.predict(items, torch.cat([feedback.valid_mask, candidate_mask], 1))
        errors = compute_rmse(predictions[:, : feedback.items.shape[1]], feedback.values)
        exceeds_error_threshold = errors > self._features.config.refit_error * self._features.scale.width
        self._history = self._history.append_ratings(feedback)
        self.surrogate.fit(self._history, update_mask=feedback.valid_mask.any(1), reset_mask=exceeds_error_threshold)


def select_top_k(proposed_indices: Tensor, scores: Tensor, count: int) -> Tensor:
    """Return the top [U, count] of [U, K] `proposed_indices` by score. The sort is stable, and -1 is padding."""
    order = scores.masked_fill(proposed_indices < 0, -torch.inf).argsort(dim=1, descending=True, stable=True)
    ranked = proposed_indices.gather(1, order[:, :count])
    return torch.nn.functional.pad(ranked, (0, count - ranked.shape[1]), value=-1)
