"""The features that all users' models share. They are computed from training interactions only."""

from dataclasses import dataclass
from logging import getLogger

import numpy as np
import torch
from torch import Tensor

from recbole_carca.data.ratings import find_outlier_ratings
from recbole_carca.search.config import SearchConfig
from recbole_carca.search.data.catalog import SearchCatalog
from recbole_carca.search.data.rating_statistics import RatingStatistics
from recbole_carca.search.data.ratings import RatingLog
from recbole_carca.search.data.review_embeddings import ReviewEmbeddings
from recbole_carca.search.data.scale import resolve_scale

logger = getLogger(__name__)


class SearchFeatures:
    def __init__(self, training: RatingLog, catalog: SearchCatalog, config: SearchConfig) -> None:
        values = training.values
        if config.filter_outliers and not config.rating_scale:
            is_outlier = find_outlier_ratings(values, training.users)
            if is_outlier.any():
                logger.warning("%d ratings outside the other users' scale are clipped to it", is_outlier.sum())
            values = values[~is_outlier]
        self.config, self.scale = config, resolve_scale(values, config)
        self.statistics = RatingStatistics(training.clip_values(self.scale.lowest, self.scale.highest), len(catalog))
        self.tags = torch.from_numpy(catalog.tags)  # [N, T], 0 or 1
        self.text = ReviewEmbeddings(training, len(catalog), config.review_size, config.seed)


@dataclass
class UserBatch:
    """U users that are processed together, and their random number generator."""

    features: SearchFeatures
    users: np.ndarray  # [U] indices into RatingLog.user_ids, or NEW_USER
    generator: torch.Generator

    def __len__(self) -> int:
        return len(self.users)

    def sample_uniform(self, *shape: int) -> Tensor:
        """Draw [U, *shape] numbers from [0, 1)."""
        return torch.rand((len(self), *shape), generator=self.generator)

    def sample_with_replacement(self, values: Tensor, count: int) -> Tensor:
        """Return [U, count] elements of `values`."""
        return values[torch.randint(len(values), (len(self), count), generator=self.generator)]
