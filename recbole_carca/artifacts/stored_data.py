"""`PreparedData` as arrays and plain values, so that a saved run does not need its data files."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from recbole_carca.config.groups import DataConfig
from recbole_carca.data.feature_encoding import EncodedFeature, apply_encoder
from recbole_carca.data.interactions import InteractionLog
from recbole_carca.data.prepared_data import PreparedData

_ATTRIBUTE_ARRAYS = ("tokens", "offsets", "numbers")


def serialize_data(data: PreparedData) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays, and the id maps, vocabularies and scalers that describe them."""
    arrays = {"phases": data.interactions.splits} | {
        f"events/{name}": data.columns[name].numpy() for name in data.columns
    }
    for name, feature in data.attributes.items():
        values = feature.tokens.indices, feature.tokens.indptr, feature.dense_features
        arrays |= {f"items/{name}/{key}": array for key, array in zip(_ATTRIBUTE_ARRAYS, values, strict=True)}
    metadata = {
        "users": data.user_tokens.tolist(),
        "items": data.item_tokens.tolist(),
        "event_types": dict(data.column_types),
        "item_types": dict(data.item_types),
        "attributes": {name: feature.state for name, feature in data.attributes.items()},
        "context": {name: feature.state for name, feature in data.context.items()},
        "disliked_field": data.negative_feedback_field,
        "liked_rating": data.liked_rating,
        "data_files": dict(data.file_digests),
    }
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata


def deserialize_data(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any], config: DataConfig) -> PreparedData:
    """The result has no `item_values`, which most uses do not need."""
    user_tokens, item_tokens = (np.array(metadata[key], dtype=object) for key in ("users", "items"))
    users, items, times = (
        arrays[f"events/{name}"] for name in (config.USER_ID_FIELD, config.ITEM_ID_FIELD, config.TIME_FIELD)
    )
    attributes = {}
    for name, state in metadata["attributes"].items():
        tokens, offsets, dense_features = (arrays[f"items/{name}/{key}"] for key in _ATTRIBUTE_ARRAYS)
        shape = len(item_tokens), _encode_no_rows(state).tokens.shape[1]
        matrix = sparse.csr_matrix((np.ones(len(tokens), np.float32), tokens, offsets), shape)
        matrix.check_format()  # otherwise SciPy trusts the indices
        attributes[name] = EncodedFeature(matrix, dense_features, state)
    return PreparedData(
        interactions=InteractionLog(users, items, times, arrays["phases"], len(user_tokens), len(item_tokens)),
        user_tokens=user_tokens,
        item_tokens=item_tokens,
        columns={name: torch.from_numpy(arrays[f"events/{name}"]) for name in metadata["event_types"]},
        column_types=metadata["event_types"],
        item_types=metadata["item_types"],
        attributes=attributes,
        context={name: _encode_no_rows(state) for name, state in metadata["context"].items()},
        time_unit=config.time_unit,
        shuffle_ties=bool(config.shuffle_ties),
        file_digests=metadata["data_files"],
        negative_feedback_field=metadata["disliked_field"],
        liked_rating=metadata["liked_rating"],
    )


def _encode_no_rows(state: dict[str, Any]) -> EncodedFeature:
    return apply_encoder(pd.Series([], dtype=object), state)
