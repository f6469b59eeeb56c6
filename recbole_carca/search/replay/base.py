"""What the replay protocols share: the split of each user's ratings, batches of users, and ranking metrics."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from recbole_carca.errors import InputError
from recbole_carca.search import metrics
from recbole_carca.search.config import SearchConfig
from recbole_carca.search.data.catalog import SearchCatalog
from recbole_carca.search.data.features import SearchFeatures, UserBatch
from recbole_carca.search.data.ratings import RatingBatch, RatingLog
from recbole_carca.search.engine import SearchEngine
from recbole_carca.search.methods import Method

_MAX_BATCH_INTERACTIONS = 32_768  # padding included
_MAX_BATCH_USERS = 256

Metrics = dict[str, Tensor]  # each [U]


class ReplayProtocol:
    """Splits each eligible user's interactions by time: the training history comes first, and the candidates last."""

    min_history: int

    def __init__(self, config: SearchConfig, catalog: SearchCatalog, rating_log: RatingLog) -> None:
        self.config = config
        if config.filter_outliers:
            rating_log = rating_log.drop_outlier_users()
        min_length = max(config.min_history, self.min_history * (2 if config.inner_split else 1))
        eligible = rating_log.lengths >= min_length
        if not eligible.any():
            hint = "Lower --min_history." if min_length == config.min_history else "This replay needs longer histories."
            raise InputError(f"No user has {min_length} ratings; the maximum is {rating_log.lengths.max()}. {hint}")
        if config.inner_split:
            # The second half contains all three protocols' test interactions, so tuning here cannot leak them.
            rating_log = rating_log.truncate_histories(np.where(eligible, rating_log.lengths // 2, rating_log.lengths))
        self.rating_log, self.users, self.lengths = rating_log, np.flatnonzero(eligible), rating_log.lengths
        self.history_ends, self.test_starts = self._split_histories(self.lengths)  # each [all users]
        training = rating_log.truncate_histories(np.where(eligible, self.history_ends, self.lengths))
        self.features = SearchFeatures(training, catalog, config)
        if config.filter_outliers:
            self.rating_log = rating_log.clip_values(self.features.scale.lowest, self.features.scale.highest)

    @property
    def main_metric(self) -> str:
        return f"ap@{self.config.topk}"

    def run_replay(self, method: Method) -> dict[str, np.ndarray]:
        """Return each metric as [generations, users], averaged over the runs."""
        totals: dict[str, np.ndarray] = {}
        for run in range(self.config.runs):
            generator = torch.Generator().manual_seed(self.config.seed + run)
            for columns in self._iterate_batches():
                users = self.users[columns]
                history = self.rating_log.build_batch(users, np.zeros_like(users), self.history_ends[users])
                candidates = self.rating_log.build_batch(users, self.test_starts[users], self.lengths[users])
                engine = SearchEngine(method, UserBatch(self.features, users, generator), history)
                generations = list(self._run_generations(engine, users, candidates))
                for name in generations[0]:
                    total = totals.setdefault(name, np.zeros((len(generations), len(self.users))))
                    total[:, columns] += np.stack([generation[name].numpy() for generation in generations])
        return {name: total / self.config.runs for name, total in totals.items()}

    def reduce_generations(self, by_generation: np.ndarray) -> np.ndarray:
        """Reduce a metric's [generations, users] values to [users]."""
        return by_generation.mean(0)

    def _split_histories(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index at which each user's training history ends, and that at which the candidates start."""
        raise NotImplementedError

    def _run_generations(self, engine: SearchEngine, users: np.ndarray, candidates: RatingBatch) -> Iterator[Metrics]:
        raise NotImplementedError

    def _iterate_batches(self) -> Iterator[np.ndarray]:
        """Yield indices into `users`, grouped by history length to minimize padding."""
        lengths = self.lengths[self.users]
        remaining = np.argsort(-lengths, kind="stable")
        while len(remaining):
            size = np.clip(_MAX_BATCH_INTERACTIONS // lengths[remaining[0]], 1, _MAX_BATCH_USERS)
            yield remaining[:size]
            remaining = remaining[size:]

    def _compute_metrics(self, shown: Tensor, candidates: RatingBatch, errors: Tensor) -> Metrics:
        topk, threshold = self.config.topk, self.features.scale.liked_rating
        return {
            f"ap@{topk}": metrics.compute_average_precision(shown[:, :topk], threshold),
            f"hr@{topk}": metrics.compute_hit_ratio(shown[:, :topk], candidates.values, threshold),
            "rmse": errors,
        }

    def _rank_candidates(self, engine: SearchEngine, candidates: RatingBatch) -> Metrics:
        shown = candidates.gather_columns(engine.recommend(candidates.items, candidates.valid_mask, self.config.topk))
        errors = metrics.compute_rmse(engine.predict(candidates.items, candidates.valid_mask), candidates.values)
        return self._compute_metrics(shown.values, candidates, errors)
