"""Convert what earlier formats stored to the current one, in memory. Format 2 renamed keys of the tensor files."""

from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor

_FORMAT_1_ATTRIBUTE_NAMES = {
    "id_vectors": "id_embedding",
    "token_vectors": "token_embedding",
    "number_vectors": "dense_embedding",
    "from_id": "id_projection",
    "from_features": "feature_projection",
    "time_vectors": "time_embedding",
    "marks": "bucket_boundaries",
    "tables": "field_embeddings",
    "positions": "position_embedding",
    "slots": "position_embedding",
    "mask": "attention_mask",
    "by_distance": "position_bias",
    "project": "qkv_projection",
    "merge": "output_projection",
    "feed_norm": "ffn_norm",
    "expand": "ffn_input",
    "contract": "ffn_output",
    "recency": "recency_bias",
    "by_steps": "position_bias",
    "by_age": "time_bias",
    "request_mixer": "context_fusion",
    "mixer": "context_fusion",
    "cross": "cross_attention",
    "from_history": "history_projection",
    "from_item": "item_projection",
    "from_request": "request_projection",
    "sharpness": "logit_scale",
    "from_kernels": "kernel_projection",
    "from_context": "context_projection",
    "shares": "mixture_bias",
    "if_disliked": "negative_feedback_projection",
    "dislike_logit": "negative_feedback_bias",
    "to_groups": "group_projection",
    "to_hidden": "hidden_projection",
}
_POPULARITY_WEIGHTS = ["total", "history_end", "window_256th", "window_64th", "window_16th", "window_4th"]
# Format 1 stored one vector. Each feature had one of these sets of weights, depending on the data.
_FORMAT_1_WEIGHT_LAYOUTS = {
    "popularity": [_POPULARITY_WEIGHTS[:2], _POPULARITY_WEIGHTS],
    "neighbours": [["after", "before", "next"]],
    "likeness": [[], ["last", "recent", "history"]],
    "diffusion": [[], ["mass", "relative_mass"]],
}


def migrate_weights(weights: Mapping[str, Tensor], format_version: int, evidence: Collection[str]) -> dict[str, Tensor]:
    """Return a model's state dict with today's keys. Those of RecBole's models have not changed."""
    if format_version > 1 or "items.id_vectors" not in weights:
        return dict(weights)
    migrated = {
        ".".join(_FORMAT_1_ATTRIBUTE_NAMES.get(name, name) for name in key.split(".")): tensor
        for key, tensor in weights.items()
        if not key.startswith("blend.")
    }
    if "blend.fallback.rates" in weights:
        migrated["ensemble.repeat_fallback.rates"] = weights["blend.fallback.rates"]
    values = weights.get("blend.weights", torch.ones(1))
    names = ["network", *_find_format_1_layout(evidence, len(values) - 1)]
    return migrated | {f"ensemble.{name}": value for name, value in zip(names, values, strict=True)}


def migrate_config(values: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Give each key that the format lacked the value that reproduces its behavior."""
    return {"filter_outliers": False, **values} if format_version == 1 else dict(values)


def migrate_progress(progress: Mapping[str, object], format_version: int) -> dict[str, object]:
    """Return a trainer's counters with today's keys."""
    return {"step_count" if format_version == 1 and key == "_steps" else key: value for key, value in progress.items()}


def _find_format_1_layout(evidence: Collection[str], weight_count: int) -> list[str]:
    """`likeness` and `diffusion` excluded each other, so the number of weights identifies the layout."""
    features = [name for name in _FORMAT_1_WEIGHT_LAYOUTS if name in evidence]
    for layout in product(*(_FORMAT_1_WEIGHT_LAYOUTS[name] for name in features)):
        names = [f"{feature}:{weight}" for feature, weights in zip(features, layout, strict=True) for weight in weights]
        if len(names) == weight_count and not {"likeness:last", "diffusion:mass"} <= set(names):
            return names
    raise ValueError(f"{weight_count} ensemble weights do not fit evidence={list(evidence)}")
