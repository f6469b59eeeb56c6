"""Build the layers' inputs from prepared data."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from scipy import sparse

from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.feature_encoding import EncodedFeature
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.nn.context import ContextEncoder, compute_date_boundaries
from recbole_carca.nn.items import AttributeTable


def select_options[Options](config: Any, options_class: type[Options]) -> Options:
    """Fill a dataclass from the config keys of the same names."""
    return options_class(**{field.name: getattr(config, field.name) for field in fields(options_class)})  # type: ignore[arg-type]


def build_attribute_table(
    attributes: Mapping[str, EncodedFeature], normalize_bags: bool, by_column: bool
) -> AttributeTable | None:
    """Concatenate all columns, as one group or as a group each.

    With `normalize_bags`, each of a bag's n tokens has the weight 1/√n, so that a title does not outweigh a brand.
    """
    if not attributes:
        return None
    columns = [feature.tokens for feature in attributes.values()]
    if normalize_bags:
        columns = [sparse.diags(np.maximum(np.diff(column.indptr), 1) ** -0.5) @ column for column in columns]
    tokens = sparse.hstack(columns, format="csr", dtype=np.float32).sorted_indices()
    counts = np.column_stack([column.getnnz(axis=1) for column in columns]) if by_column else tokens.getnnz(axis=1)
    return AttributeTable(
        offsets=torch.from_numpy(np.append(0, counts.cumsum())).long(),
        tokens=torch.from_numpy(tokens.indices).long(),
        weights=torch.from_numpy(tokens.data),
        n_tokens=tokens.shape[1],
        dense_features=[torch.from_numpy(feature.dense_features) for feature in attributes.values()],
        by_column=by_column,
    )


def get_field_sizes(data: PreparedData) -> dict[str, int]:
    return {
        name: data.columns[name].shape[1] if feature.dense_features.shape[1] else feature.tokens.shape[1]
        for name, feature in data.context.items()
    }


def build_context_encoder(
    config: RunConfig,
    data: PreparedData,
    time_context: str,
    embedding_dim: int,
    excluded_features: Collection[str] = (),
) -> ContextEncoder:
    boundaries = compute_date_boundaries(data.interactions.times[data.interactions.in_training])
    is_binned = config.features.number_encoding == "binned"
    return ContextEncoder(embedding_dim, time_context, boundaries, get_field_sizes(data), is_binned, excluded_features)
