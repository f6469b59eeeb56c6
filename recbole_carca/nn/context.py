"""Context embeddings, from an interaction's timestamp and context fields."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_carca.nn.bags import sum_bags
from recbole_carca.nn.batch import N_GAP_BUCKETS, Batch, bucketize_gaps
from recbole_carca.nn.items import INIT_STD

TIME_CONTEXTS = ("order", "past", "request", "date")
_SECONDS_PER_DAY = 86_400
_N_DATE_BUCKETS = 64


def includes_time_context(time_context: str, required: str) -> bool:
    """Return whether `time_context` provides at least the information of `required`."""
    return TIME_CONTEXTS.index(time_context) >= TIME_CONTEXTS.index(required)


@dataclass
class TimeFeatures:
    """Calendar and gap features of UTC timestamps of any shape."""

    times: Tensor  # float64 seconds
    gaps: Tensor  # seconds since the previous interaction; negative if unknown
    bucket_boundaries: Tensor  # quantiles of the training timestamps, including the minimum and maximum

    @cached_property
    def days(self) -> Tensor:
        return (self.times / _SECONDS_PER_DAY).floor().long()

    def floor_days(self, unit: str, days: Tensor) -> Tensor:
        """Round each day down to the first day of its month ("M") or year ("Y")."""
        starts = days.cpu().numpy().astype("datetime64[D]").astype(f"datetime64[{unit}]").astype("datetime64[D]")
        return torch.from_numpy(starts.astype(np.int64)).to(days.device)

    def compute_weekday(self) -> Tensor:
        return (self.days + 3) % 7

    def compute_hour(self) -> Tensor:
        return (self.times / 3600).floor().long() % 24

    def compute_day_of_month(self) -> Tensor:
        return self.days - self.floor_days("M", self.days) + 1

    def compute_day_of_year(self) -> Tensor:
        return self.days - self.floor_days("Y", self.days) + 1

    def compute_month(self) -> Tensor:
        return ((self.floor_days("M", self.days) - self.floor_days("Y", self.days)) / 30.44).round().long() + 1

    def compute_iso_week(self) -> Tensor:
        thursday = self.days - self.compute_weekday() + 3
        return (thursday - self.floor_days("Y", thursday)) // 7 + 1

    def compute_year_fraction(self) -> Tensor:
        first, last = (
            self.floor_days("Y", (self.bucket_boundaries[[0, -1]] / _SECONDS_PER_DAY).floor().long()) / 365.2425
        )
        return (self.floor_days("Y", self.days) / 365.2425 - first).round() / (last - first).round().clamp(min=1)

    def compute_period(self) -> Tensor:
        return torch.bucketize(self.times.contiguous(), self.bucket_boundaries[1:-1])

    def compute_gap_bucket(self) -> Tensor:
        return torch.where(self.gaps < 0, N_GAP_BUCKETS, bucketize_gaps(self.gaps))


@dataclass(frozen=True)
class TimeFeatureSpec:
    time_context: str
    extract: Callable[[TimeFeatures], Tensor]  # a token; divided by `scale`, a value in about [0, 1]
    scale: int
    extract_continuous: Callable[[TimeFeatures], Tensor] | None = None


TIME_FEATURES = {
    "gap": TimeFeatureSpec(
        "past",
        TimeFeatures.compute_gap_bucket,
        N_GAP_BUCKETS,
        extract_continuous=lambda features: features.gaps.clamp(min=0).log1p() / 20,
    ),
    "hour": TimeFeatureSpec("request", TimeFeatures.compute_hour, 24),
    "weekday": TimeFeatureSpec("request", TimeFeatures.compute_weekday, 7),
    "period": TimeFeatureSpec(
        "date", TimeFeatures.compute_period, _N_DATE_BUCKETS, extract_continuous=TimeFeatures.compute_year_fraction
    ),
    "month": TimeFeatureSpec("date", TimeFeatures.compute_month, 12),
    "day_of_month": TimeFeatureSpec("date", TimeFeatures.compute_day_of_month, 31),
    "day_of_year": TimeFeatureSpec("date", TimeFeatures.compute_day_of_year, 365),
    "iso_week": TimeFeatureSpec("date", TimeFeatures.compute_iso_week, 53),
}
_CONTINUOUS_ONLY_FEATURES = {"day_of_month", "day_of_year", "iso_week"}


def compute_date_boundaries(training_times: np.ndarray) -> Tensor:
    return torch.from_numpy(np.quantile(training_times, np.linspace(0, 1, _N_DATE_BUCKETS + 1)))


class FieldEncoder(nn.Module):
    """Embeds context fields. An integer field holds ids below its size (0 is padding), a float field `size` values."""

    def __init__(self, sizes: Mapping[str, int], embedding_dim: int) -> None:
        super().__init__()
        self.names = list(sizes)
        self.field_embeddings = nn.ParameterList(torch.randn(size, embedding_dim) * INIT_STD for size in sizes.values())

    def forward(self, fields: Mapping[str, Tensor]) -> list[Tensor]:
        """Return a [B, S, embedding_dim] embedding for each configured field that is in `fields`."""
        pairs = zip(self.names, self.field_embeddings, strict=True)
        return [self._embed_field(fields[name], table) for name, table in pairs if name in fields]

    @staticmethod
    def _embed_field(values: Tensor, table: Tensor) -> Tensor:
        if values.is_floating_point():
            return values.to(table.dtype) @ table
        bags = values.reshape(values.shape[0] * values.shape[1], -1)
        summed = F.embedding_bag(bags, table, mode="sum", padding_idx=0)
        return (summed / (bags > 0).sum(1, keepdim=True).clamp(min=1).sqrt()).view(*values.shape[:2], -1)


class ContextEncoder(nn.Module):
    """Shares weights between history and requests. Request times are used from `time_context: request` upward."""

    bucket_boundaries: Tensor

    def __init__(
        self,
        embedding_dim: int,
        time_context: str,
        bucket_boundaries: Tensor,
        fields: Mapping[str, int],
        binned: bool = True,
        excluded_features: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.embedding_dim, self.time_context, self.binned = embedding_dim, time_context, binned
        self.register_buffer("bucket_boundaries", bucket_boundaries)
        self.feature_names = [
            name
            for name, feature in TIME_FEATURES.items()
            if includes_time_context(time_context, feature.time_context)
            and name not in excluded_features
            and not (binned and name in _CONTINUOUS_ONLY_FEATURES)
        ]
        sizes = [TIME_FEATURES[name].scale + 1 if binned else 1 for name in self.feature_names]
        self.token_offsets = np.cumsum([0, *sizes])[:-1].tolist()
        self.time_embedding = nn.Parameter(torch.randn(sum(sizes), embedding_dim) * INIT_STD)
        self.fields = FieldEncoder(fields, embedding_dim)

    def encode_history(self, batch: Batch) -> Tensor:
        """[B, S, embedding_dim]"""
        gaps = F.pad(batch.times.diff(dim=1), (1, 0), value=-1)
        return self._encode_context(
            TimeFeatures(batch.times, gaps, self.bucket_boundaries), batch.fields, use_time=True
        )

    def encode_request(self, batch: Batch) -> Tensor:
        """[B, T, embedding_dim]"""
        gaps = (batch.request_times - batch.gather_last(batch.times)).clamp(min=0)
        features = TimeFeatures(batch.request_times, gaps, self.bucket_boundaries)
        return self._encode_context(
            features, batch.request_fields, use_time=includes_time_context(self.time_context, "request")
        )

    def compute_continuous_features(self, features: TimeFeatures) -> Tensor:
        """[..., features], for the continuous encoding."""
        specs = (TIME_FEATURES[name] for name in self.feature_names)
        columns = [
            spec.extract_continuous(features) if spec.extract_continuous else spec.extract(features) / spec.scale
            for spec in specs
        ]
        return torch.stack([column.to(self.time_embedding.dtype) for column in columns], dim=-1)

    def _encode_context(self, features: TimeFeatures, fields: Mapping[str, Tensor], use_time: bool) -> Tensor:
        terms = self.fields(fields)
        if use_time and self.feature_names and self.binned:
            pairs = zip(self.feature_names, self.token_offsets, strict=True)
            tokens = torch.stack([TIME_FEATURES[name].extract(features) + offset for name, offset in pairs], dim=-1)
            counts = tokens.new_full((features.times.numel(),), len(self.feature_names))
            summed = sum_bags(self.time_embedding, tokens.flatten(), counts, tokens.new_ones(tokens.numel()))
            terms.append(summed.view(*tokens.shape[:2], -1))
        elif use_time and self.feature_names:
            terms.append(self.compute_continuous_features(features) @ self.time_embedding)
        elif not terms:
            return self.time_embedding.new_zeros(*features.times.shape, self.embedding_dim)
        return sum(terms[1:], terms[0])
