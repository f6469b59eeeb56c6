"""The three replay protocols."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from recbole_carca.search.candidate_generation import ExhaustiveGenerator
from recbole_carca.search.data.ratings import RatingBatch
from recbole_carca.search.engine import SearchEngine
from recbole_carca.search.methods import Method
from recbole_carca.search.metrics import compute_positive_fraction, compute_rmse
from recbole_carca.search.replay.base import Metrics, ReplayProtocol


class StaticProtocol(ReplayProtocol):
    """The model ranks each user's test interactions once, without candidate generation."""

    min_history = 2

    def run_replay(self, method: Method) -> dict[str, np.ndarray]:
        return super().run_replay(replace(method, candidate_generator=ExhaustiveGenerator))

    def _split_histories(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Round before truncating: 0.7 * 90 is slightly less than 63 in floating point.
        ends = np.round(lengths * self.config.train_share, 6).astype(np.int64).clip(1, lengths - 1)
        return ends, ends

    def _run_generations(self, engine: SearchEngine, users: np.ndarray, candidates: RatingBatch) -> Iterator[Metrics]:
        yield self._rank_candidates(engine, candidates)


class InteractiveProtocol(ReplayProtocol):
    """Trains on the first 20%. The next 30% are fed back in one slice per generation, regardless of what was shown."""

    min_history = 5

    def _split_histories(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return lengths // 5, lengths // 2

    def _run_generations(self, engine: SearchEngine, users: np.ndarray, candidates: RatingBatch) -> Iterator[Metrics]:
        offsets = self.history_ends[users]
        for start, end in _split_evenly(self.test_starts[users] - offsets, self.config.generations):
            feedback = self.rating_log.build_batch(users, offsets + start, offsets + end)
            engine.apply_feedback(feedback, candidates.items, candidates.valid_mask)
            yield self._rank_candidates(engine, candidates)


class ClosedProtocol(ReplayProtocol):
    """Only shown items are rated, up to 20% of the candidates. Metrics are cumulative over rounds."""

    min_history, main_metric = 9, "liked_share"

    def reduce_generations(self, by_generation: np.ndarray) -> np.ndarray:
        return by_generation[-1]

    def _split_histories(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return lengths // 2, lengths // 2

    def _run_generations(self, engine: SearchEngine, users: np.ndarray, candidates: RatingBatch) -> Iterator[Metrics]:
        topk, rounds, unseen_mask = self.config.topk, self.config.generations, candidates.valid_mask
        budgets = np.minimum(candidates.valid_mask.sum(1).numpy() // 5, rounds * topk)
        shown = torch.zeros(len(users), 0, dtype=torch.float64)  # ratings, in display order
        for start, end in _split_evenly(budgets, rounds):
            indices = engine.recommend(candidates.items, unseen_mask, topk)
            indices = indices.where(torch.arange(topk) < torch.from_numpy(end - start)[:, None], -1)
            unseen_mask = unseen_mask & ~(indices[..., None] == torch.arange(unseen_mask.shape[1])).any(1)
            feedback = candidates.gather_columns(indices)
            engine.apply_feedback(feedback, candidates.items, candidates.valid_mask)
            shown = torch.cat([shown, feedback.values], dim=1)
            shown = shown.gather(1, shown.isnan().argsort(dim=1, stable=True))
            predictions = engine.predict(candidates.items, candidates.valid_mask)
            errors = compute_rmse(predictions, candidates.values.where(unseen_mask, torch.nan))
            positive_fraction = compute_positive_fraction(shown, self.features.scale.liked_rating)
            yield {"liked_share": positive_fraction} | self._compute_metrics(shown, candidates, errors)


PROTOCOLS = {"static": StaticProtocol, "interactive": InteractiveProtocol, "closed": ClosedProtocol}


def _split_evenly(totals: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split each of [U] totals into `count` ranges, as starts and ends. Rounding up fills the first range."""
    return pairwise(-(-totals * step // count) for step in range(count + 1))
