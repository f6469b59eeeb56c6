"""The keys of RecBole and its models, which have no schema."""

import math
import re
from typing import Any

from pydantic import TypeAdapter, ValidationError

from recbole_carca.config.property_files import ConfigValues
from recbole_carca.errors import InputError, make_unknown_name_error

_ENCODING_HINT = "attributes are scaled and binned on training data without it (see number_encoding)"
_CACHE_HINT = "RecBole's caches are pickles that ignore changes to the data, and preparing data here is fast"
_UNSUPPORTED_KEYS = {
    **dict.fromkeys(["normalize_all", "normalize_field", "discretization", "numerical_features"], _ENCODING_HINT),
    **dict.fromkeys(["save_dataset", "dataset_save_path", "save_dataloaders", "dataloaders_save_path"], _CACHE_HINT),
    **dict.fromkeys(
        ["additional_feat_suffix", "preload_weight"], "put vectors in a float_seq column of the .item file"
    ),
    **dict.fromkeys(["alias_of_user_id", "alias_of_item_id"], "histories are built from the interactions themselves"),
    "benchmark_filename": "put all interactions in one .inter file, and choose the split with eval_args",
    "threshold": "every interaction is a positive; select interactions with val_interval",
    "unused_col": "use unload_col",
    "pre_model_path": "pre-training stages are run for you",
    **dict.fromkeys(
        ["use_pretrain", "pretrain_path", "mf_pretrain_path", "mlp_pretrain_path"], "it would open a pickle"
    ),
    "local_rank": "use --nproc or torchrun",
}
_MLP_ACTIVATIONS = ("sigmoid", "tanh", "relu", "leakyrelu", "dice")
# RecBole's models fail on other values with a KeyError, or only in training. A row applies if it has the default.
_CHOICES = [
    ("hidden_act", ("gelu", "relu", "swish", "tanh", "sigmoid")),
    ("mlp_act_func", _MLP_ACTIVATIONS),
    ("ae_act_func", _MLP_ACTIVATIONS),
    ("loss_type", ("CE", "BPR")),
    ("loss_type", ("BCE", "MSE")),
    ("gru_type", ("GRU", "AIGRU", "AGRU", "AUGRU")),
    ("neigh_info_method", ("random", "knn", "louvain")),
    ("train_method", ("no_pretrain",)),  # the other opens a pickle
]
_RATE_KEYS = re.compile(r".*(dropout|dropout_prob|drop_out|drop_ratio|mask_ratio)")
_SIZE_KEYS = re.compile(r".*_size|n_heads|n_layers|num_layers|k")


def drop_unsupported_keys(values: ConfigValues) -> ConfigValues:
    """Reject RecBole features that our pipeline replaces, and remove their keys if they are disabled."""
    for key, hint in _UNSUPPORTED_KEYS.items():
        if values.get(key):
            raise InputError(f"{key} is not supported: {hint}. Remove it.")
    return {key: value for key, value in values.items() if key not in _UNSUPPORTED_KEYS}


def validate_recbole_value(key: str, value: Any, default: Any) -> Any:
    """Check a key of RecBole's own against the type of its default and what its name implies."""
    if default is None or value == default:
        return value
    if isinstance(default, list):
        elements = value if isinstance(value, list) else [value]
        return [validate_recbole_value(key, element, default[0] if default else 1) for element in elements]
    is_count = isinstance(default, int) and not isinstance(default, bool) and _SIZE_KEYS.fullmatch(key)
    value_type = float if type(default) is int and not is_count and isinstance(value, float) else type(default)
    try:
        value = TypeAdapter(value_type).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{key}={value!r}: {error.errors()[0]['msg']}.") from None
    minimum = 1 if is_count else 0
    if value_type in (int, float) and not minimum <= value < math.inf:
        raise InputError(f"{key}={value!r}: it must be at least {minimum}, and finite.")
    if _RATE_KEYS.fullmatch(key) and value_type in (int, float) and value >= 1:
        raise InputError(f"{key}={value!r}: it must be at least 0 and below 1.")
    return value


def validate_builtin_choice(key: str, value: Any, default: Any) -> None:
    for name, choices in _CHOICES:
        if name == key and default in choices and value not in choices:
            raise make_unknown_name_error("value", value, choices, f"for {key}")
