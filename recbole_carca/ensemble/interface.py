"""What an ensemble feature declares and computes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse
from torch import Tensor

from recbole_carca.data.feature_encoding import EncodedFeature
from recbole_carca.data.interactions import InteractionLog
from recbole_carca.nn.batch import Batch

# (B histories with one request each, [B, C] candidates or None for the catalog) -> [B, C] or [B, N] scores
BatchScorer = Callable[[Batch, Tensor | None], Tensor]


@dataclass(frozen=True)
class FeatureInputs:
    """A feature may count only the training interactions, and use only as much of time as `time_context` allows."""

    interactions: InteractionLog
    attributes: Mapping[str, EncodedFeature]
    time_context: str
    feature_names: Collection[str] = ()  # the value of `evidence`

    @cached_property
    def informative_attributes(self) -> list[EncodedFeature]:
        """A column whose tokens are all unique, or all the same, cannot relate items."""
        is_warm = self.interactions.is_warm_item

        def is_informative(attribute: EncodedFeature) -> bool:
            counts = attribute.tokens[is_warm].getnnz(axis=0)
            return bool(attribute.dense_features.shape[1] or np.any((counts > 0) & (counts < is_warm.sum())))

        return list(filter(is_informative, self.attributes.values()))

    @property
    def token_attributes(self) -> list[sparse.csr_matrix]:
        return [attribute.tokens for attribute in self.informative_attributes if not attribute.dense_features.shape[1]]


FEATURES: dict[str, type[EnsembleFeature]] = {}


class EnsembleFeature(ABC):
    """A score that is linear in a few named weights, computed on the CPU. Defining a subclass registers it.

    Attributes:
        name: its value in the key `evidence`.
        weight_names: the weights are stored under these names, so they must not change.
    """

    name: ClassVar[str]
    weight_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):  # a base class has none, nor has a class while it is being unpickled
            FEATURES[cls.name] = cls

    @classmethod
    def get_skip_reason(cls, inputs: FeatureInputs) -> str | None:
        """Return why the feature does not apply to this data, for the log."""
        return None

    @classmethod
    def get_weight_names(cls, inputs: FeatureInputs) -> tuple[str, ...]:
        """Return those of `weight_names` that can be fitted on this data."""
        return cls.weight_names

    @abstractmethod
    def __init__(self, inputs: FeatureInputs) -> None: ...

    @abstractmethod
    def create_scorer(self, weights: Tensor) -> BatchScorer:
        """`weights` has a value for each of `weight_names`."""
