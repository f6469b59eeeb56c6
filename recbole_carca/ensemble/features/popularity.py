"""Item popularity: overall, at the ends of histories, and shortly before the request."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from recbole_carca.ensemble.interface import BatchScorer, EnsembleFeature, FeatureInputs
from recbole_carca.ensemble.sparse_ops import (
    MAX_ELEMENTS,
    count_end_weighted,
)
from recbole_carca.nn.batch import Batch
from recbole_carca.nn.context import includes_time_context

WINDOW_FRACTIONS = (1 / 256, 1 / 64, 1 / 16, 1 / 4)
_MIN_PERIODS, _MAX_PERIODS = 16, 1024


class Popularity(EnsembleFeature):
    """log(1 + 2 · count). The counts at the ends of users' histories show a trend even in a log without dates.

    The windows consist of periods with equally many training interactions. A request sees only completed periods.
    """

    name = "popularity"
    weight_names = ("total", "history_end", "window_256th", "window_64th", "window_16th", "window_4th")

    @classmethod
    def get_weight_names(cls, inputs: FeatureInputs) -> tuple[str, ...]:
        return cls.weight_names if includes_time_context(inputs.time_context, "request") else cls.weight_names[:2]

    def __init__(self, inputs: FeatureInputs) -> None:
        interactions = inputs.interactions
        is_warm = interactions.is_warm_item
        columns = is_warm.cumsum() * is_warm  # of K. All cold items share the empty column 0.
        totals = np.stack([interactions.training_counts, count_end_weighted(interactions)], axis=1)
        totals = np.pad(totals[is_warm], ((1, 0), (0, 0)))
        self._columns, self._totals = torch.from_numpy(columns), torch.from_numpy(np.log1p(2 * totals)).float()
        self._window_lengths: list[int] = []
        if not includes_time_context(inputs.time_context, "request"):
            return
        times, items = interactions.times[interactions.in_training], interactions.items[interactions.in_training]
        n_periods = int(np.clip(MAX_ELEMENTS // is_warm.sum(), _MIN_PERIODS, _MAX_PERIODS))
        ends = np.nextafter(np.quantile(times, np.arange(1, n_periods + 1) / n_periods, method="lower"), np.inf)
        counts = torch.zeros(n_periods + 1, len(totals))
        indices = (np.searchsorted(ends, times, side="right") + 1) * len(totals) + columns[items]
        counts.view(-1).index_add_(0, torch.from_numpy(indices), torch.ones(len(indices)))
        self._period_ends, self._cumulative = torch.from_numpy(ends), counts.cumsum_(0)  # [P], [P + 1, K]
        self._window_lengths = [max(round(fraction * n_periods), 1) for fraction in WINDOW_FRACTIONS]

    def create_scorer(self, weights: Tensor) -> BatchScorer:
        def score_columns(periods: Tensor, columns: Tensor | slice) -> Tensor:
            total = self._totals[columns] @ weights[:2]
            for weight, length in zip(weights[2:], self._window_lengths, strict=False):
                if weight:
                    starts = (periods - length).clamp(min=0)
                    counts = self._cumulative[periods, columns] - self._cumulative[starts, columns]
                    total = counts.mul_(2).add_(1).log_().mul_(weight).add_(total)
            return total

        def score_catalog(periods: Tensor) -> Tensor:
            return score_columns(periods, slice(None))[..., self._columns].expand(len(periods), -1)

        @cache
        def get_score_table() -> Tensor:
            return score_catalog(torch.arange(len(self._period_ends) + 1 if self._window_lengths else 1))

        def score(batch: Batch, candidates: Tensor | None) -> Tensor:
            times = batch.request_times[:, 0] + (torch.inf if batch.is_live else 0)
            periods = (
                torch.bucketize(times, self._period_ends, right=True) if self._window_lengths else batch.lengths * 0
            )
            if candidates is not None:
                return score_columns(periods[:, None], self._columns[candidates])
            # The table would delay a single request, and would be large with many cold items.
            if len(periods) == 1 or len(self._columns) > 2 * len(self._totals):
                return score_catalog(periods)
            return get_score_table().index_select(0, periods)

        return score
