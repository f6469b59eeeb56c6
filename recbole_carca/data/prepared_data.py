"""The result of data preparation, which any number of runs can share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from recbole_carca.data.feature_encoding import EncodedFeature, encode_request_values
from recbole_carca.data.interactions import InteractionLog


@dataclass(frozen=True, eq=False)
class PreparedData:
    """E interactions of N items, split and encoded. Its mappings are frozen, and nothing may write to its arrays.

    Attributes:
        user_tokens, item_tokens: the raw id of each internal id. Id 0 is padding.
        columns: the tensors from which batches are gathered, a row for each interaction.
        column_types, item_types: the atomic type of each of `columns`, and of each item column.
        attributes: encoded item columns, a row for each item id.
        context: encoded interaction columns. Of a saved run's, only the encoder states are kept.
        time_unit, shuffle_ties: the resolved values of these keys.
        file_digests: the SHA-256 of each data file, by name.
        negative_feedback_field: the column that is 1 for a rating below `liked_rating`, if ratings are read.
        item_values: the item columns other than vectors as they were read, a row for each item id from 1.
        outlier_count: the rows that were dropped or excluded for a missing user, or an outlier date, user or rating.
        directory: where the files are; None for the data of a saved run.
    """

    interactions: InteractionLog
    user_tokens: np.ndarray
    item_tokens: np.ndarray
    columns: Mapping[str, Tensor]
    column_types: Mapping[str, str]
    item_types: Mapping[str, str]
    attributes: Mapping[str, EncodedFeature]
    context: Mapping[str, EncodedFeature]
    time_unit: str
    shuffle_ties: bool
    file_digests: Mapping[str, str]
    negative_feedback_field: str | None = None
    liked_rating: float | None = None
    item_values: pd.DataFrame = field(default_factory=pd.DataFrame)
    outlier_count: int = 0
    directory: Path | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, dict):
                object.__setattr__(self, name, frozendict(value))

    @cached_property
    def user_ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.user_tokens.tolist())}

    @cached_property
    def item_ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.item_tokens.tolist())}

    @cached_property
    def digest(self) -> str:
        return self.interactions.compute_digest(self.user_tokens, self.item_tokens)

    def drop_negative_feedback(self) -> PreparedData:
        """Return the data as prepared for a model that reads no ratings."""
        columns = {name: column for name, column in self.columns.items() if name != self.negative_feedback_field}
        column_types = {name: self.column_types[name] for name in columns}
        return replace(
            self, columns=columns, column_types=column_types, negative_feedback_field=None, liked_rating=None
        )

    def add_items(self, items: pd.DataFrame) -> PreparedData:
        """Return a copy with further items, indexed by raw id. An attribute without a column is missing."""
        tokens = np.append(self.item_tokens, items.index.to_numpy(object))
        values = items.reindex(columns=list(self.attributes))
        attributes = {
            name: feature.concatenate(encode_request_values(values[name], feature.state))
            for name, feature in self.attributes.items()
        }
        interactions = replace(self.interactions, n_items=len(tokens))
        return replace(self, interactions=interactions, item_tokens=tokens, attributes=attributes)
