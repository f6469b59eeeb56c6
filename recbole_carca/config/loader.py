"""Merge defaults, property files and overrides into a `RunConfig`, without reading sys.argv or calling eval."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recbole.evaluator import metric_types, metrics_dict
from recbole.utils import EvaluatorType, ModelType

from recbole_carca.config.groups import EvaluationConfig
from recbole_carca.config.property_files import ConfigValues, merge_layers, parse_values, read_property_file
from recbole_carca.config.recbole_keys import drop_unsupported_keys, validate_builtin_choice, validate_recbole_value
from recbole_carca.config.run_config import RunConfig
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.registry import ModelSpec, get_model_spec
from recbole_carca.utils.paths import PROPERTIES_DIRECTORY, get_recbole_directory

_TRANSFORMS = ("mask_itemseq", "inverse_itemseq", "crop_itemseq", "reorder_itemseq", "user_defined")


def load_config(
    model: str | type | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | str | Path | None = None,
    config_dict: Mapping[str, Any] | None = None,
    layers: Sequence[Mapping[str, Any]] = (),
) -> RunConfig:
    """In increasing precedence: the defaults, the property files, `config_dict`, and each of `layers`."""
    files = [config_file_list] if isinstance(config_file_list, str | Path) else config_file_list or []
    layers = [*map(read_property_file, files), *map(parse_values, [config_dict or {}, *layers])]
    overrides = drop_unsupported_keys(merge_layers(*map(_expand_mode, layers)))
    names = read_property_file("overall") | overrides
    model, dataset = model or names["model"], dataset or names["dataset"]
    if not model or not dataset:
        raise InputError(f"{'dataset' if model else 'model'} is empty. Set it to a name, or omit the key.")
    spec = get_model_spec(model if isinstance(model, type) else str(model))
    defaults, model_keys = read_defaults(spec)
    if (defaults | overrides).get("loss_type") == "CE" and spec.model_class.type == ModelType.SEQUENTIAL:
        defaults["train_neg_sample_args"] = None
        if overrides.get("train_neg_sample_args"):
            raise InputError("loss_type: CE uses no sampled negatives. Remove train_neg_sample_args.")

    values = merge_layers(defaults, overrides, {"model": spec.name, "dataset": str(dataset)})
    typed_keys = {key for schema in RunConfig.get_group_schemas(spec).values() for key in schema.model_fields}
    for key in sorted(overrides.keys() - typed_keys):
        if key in defaults:
            values[key] = validate_recbole_value(key, overrides[key], defaults[key])
            if spec.is_builtin:
                validate_builtin_choice(key, values[key], defaults[key])
        elif not spec.accepts_unknown_keys:
            raise make_unknown_name_error("setting", key, defaults, f"for {spec.name}")
    if values["transform"] != defaults["transform"]:
        _validate_transform(spec, values["transform"], defaults["transform"])
    config = RunConfig.from_values(spec, values, frozenset(overrides), (*model_keys, *overrides))
    if "valid_metric" not in overrides:
        config = config.replace(valid_metric=_select_valid_metric(config.evaluation))
    _validate_metrics(config.evaluation)
    _validate_combinations(config)
    return config


def read_defaults(spec: ModelSpec) -> tuple[ConfigValues, list[str]]:
    """Return all defaults, and the keys of the model's property files."""
    root = get_recbole_directory() / "properties"
    general = [root / "overall.yaml", root / "dataset" / "sample.yaml", PROPERTIES_DIRECTORY / "overall.yaml"]
    files = [directory / "model" / f"{spec.name}.yaml" for directory in (root, PROPERTIES_DIRECTORY)]
    model_defaults = merge_layers(*map(read_property_file, spec.property_files or filter(Path.is_file, files)))
    layers = [*map(read_property_file, general), read_property_file("protocol/full_sort"), model_defaults]
    return merge_layers(*map(_expand_mode, layers)), list(model_defaults)


def _expand_mode(layer: Mapping[str, Any]) -> Mapping[str, Any]:
    """Turn `mode: uni100` into a value for each split, so that a later layer can override one of them."""
    eval_args = layer.get("eval_args")
    if isinstance(eval_args, dict) and isinstance(mode := eval_args.get("mode"), str):
        return merge_layers(layer, {"eval_args": {"mode": {"valid": mode, "test": mode}}})
    return layer


def _select_valid_metric(config: EvaluationConfig) -> str:
    """The default follows the user's `metrics` and `topk`."""
    metric = "NDCG" if "ndcg" in map(str.lower, config.metrics) else config.metrics[0]
    return metric if metric.lower() == "gauc" else f"{metric}@{10 if 10 in config.topk else config.topk[0]}"


def _validate_transform(spec: ModelSpec, name: Any, default: str | None) -> None:
    """A transform adds columns to each batch, which only a model that was written for it reads."""
    if spec.is_native or not spec.accepts_unknown_keys:
        raise InputError(f"transform={name!r}: {spec.name} supports only transform: {default or 'null'}.")
    if name is not None and name not in _TRANSFORMS:
        raise make_unknown_name_error("transform", str(name), _TRANSFORMS)


def _validate_metrics(config: EvaluationConfig) -> None:
    ranking = {
        key: metric.__name__ for key, metric in metrics_dict.items() if metric_types[key] == EvaluatorType.RANKING
    }
    for metric in config.metrics:
        if metric.lower() not in ranking:
            raise make_unknown_name_error("ranking metric", metric, ranking.values(), "in metrics")
    computed = {
        name if name == "gauc" else f"{name}@{k}" for name in map(str.lower, config.metrics) for k in config.topk
    }
    if config.valid_metric.lower() not in computed:
        location = "(it must be among metrics and topk)"
        raise make_unknown_name_error("valid_metric", config.valid_metric, computed, location)


def _validate_combinations(config: RunConfig) -> None:
    """Check the constraints between keys of different groups."""
    values = config.to_dict()
    if values.get("n_heads") and values.get("hidden_size", 0) % values["n_heads"]:
        raise InputError(f"hidden_size={values['hidden_size']} must be a multiple of n_heads={values['n_heads']}.")
    if config.spec.is_native and config.training.train_neg_sample_args:
        raise InputError("train_neg_sample_args is for RecBole's models: set n_negatives and negative_sampling.")
    id_fields = {values[key].casefold() for key in ("USER_ID_FIELD", "ITEM_ID_FIELD", "TIME_FIELD")}
    for key in ("context_fields", "request_fields"):
        for name in values[key]:
            if name.casefold() in id_fields:
                raise InputError(f"{key} must not hold {name!r}: the user, the item and the time are not context.")
