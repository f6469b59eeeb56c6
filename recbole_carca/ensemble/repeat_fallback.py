"""Mix the scores with repeat probabilities, to the extent that the items in current use are cold."""

import numpy as np
import torch
from torch import Tensor, nn

from recbole_carca.ensemble.interface import FeatureInputs
from recbole_carca.nn.batch import N_GAP_BUCKETS, N_POSITION_BUCKETS, Batch, bucketize_gaps, bucketize_positions
from recbole_carca.nn.context import includes_time_context
from recbole_carca.nn.recency import RepeatBias

_AGE_QUANTILES = 100
_MAX_MIXING_WEIGHT = 0.99  # so that the network still orders the items outside the history


class RepeatFallback(nn.Module):
    """For items that repeat and have no attributes, where a network gives all cold items the same score."""

    name = "repeats"
    rates: Tensor
    item_ages: Tensor
    is_warm_item: Tensor

    @classmethod
    def get_skip_reason(cls, inputs: FeatureInputs) -> str | None:
        if not inputs.interactions.has_repeats:
            return "the training interactions have too few repeats"
        return "the attributes describe cold items" if inputs.informative_attributes else None

    def __init__(self, inputs: FeatureInputs) -> None:
        super().__init__()
        interactions, self.time_context = inputs.interactions, inputs.time_context
        self.register_buffer("rates", torch.zeros(N_POSITION_BUCKETS * N_GAP_BUCKETS))
        self.register_buffer("is_warm_item", torch.from_numpy(interactions.is_warm_item), persistent=False)
        times, items = interactions.times[interactions.in_training], interactions.items[interactions.in_training]
        first_seen = np.full(interactions.n_items, np.inf)
        np.minimum.at(first_seen, items, times)
        # Every item is new when a log begins, so only its later half is used, and only ages that fit into the first.
        median_time, self._end_time = np.median(times), times.max()
        ages = (times - first_seen[items])[times >= median_time]
        boundaries = np.quantile(ages, (np.arange(_AGE_QUANTILES) + 0.5) / _AGE_QUANTILES)
        boundaries[boundaries >= (median_time - times.min()) / 2] = np.inf
        self.register_buffer("item_ages", torch.from_numpy(boundaries), persistent=False)

    def fit(self, batch: Batch, targets: Tensor) -> None:
        """Estimate from training samples how often an interaction is repeated next, by its position and its age."""
        matches = ((batch.items == targets[:, None]) & batch.valid_mask).double()
        credit = (matches / matches.sum(1, keepdim=True).clamp(min=1))[batch.valid_mask].cpu()
        buckets, size = self._bucketize(batch)[batch.valid_mask].cpu(), len(self.rates)
        self.rates.copy_((buckets.bincount(credit, size) + 0.05) / (buckets.bincount(minlength=size) + 20))

    def forward(self, scores: Tensor, batch: Batch, candidates: Tensor | None) -> Tensor:
        """Mix [B, C] or [B, N] scores with the log-odds of a repeat."""
        rates = self.rates[self._bucketize(batch)] * batch.valid_mask  # [B, S]
        warm_fraction = 1 - (rates * ~self.is_warm_item[batch.items]).sum(1) / rates.sum(1).clamp(min=1e-12)
        if includes_time_context(self.time_context, "request") and self.rates.any():
            model_age = batch.request_times[:, 0] - self._end_time
            warm_fraction = warm_fraction * (1 - torch.bucketize(model_age, self.item_ages) / _AGE_QUANTILES)
        mixing_weight = (1 - warm_fraction[:, None]).clamp(max=_MAX_MIXING_WEIGHT)
        if candidates is None:
            probabilities = torch.zeros_like(scores).scatter_add_(1, batch.items, rates)
        else:
            probabilities = RepeatBias(batch, rates[:, None]).score_rows(candidates)[:, 0]
        return scores.lerp((probabilities * self.is_warm_item.sum()).log1p(), mixing_weight)

    def _bucketize(self, batch: Batch) -> Tensor:
        """[B, S] indices into `rates`."""
        buckets = bucketize_positions(batch.relative_positions[:, 0]) * N_GAP_BUCKETS
        if includes_time_context(self.time_context, "past"):
            use_request_time = includes_time_context(self.time_context, "request")
            buckets += bucketize_gaps(batch.compute_time_deltas(use_request_time)[:, 0])
        return buckets
