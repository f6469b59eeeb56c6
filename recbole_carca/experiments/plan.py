"""Determine the runs of a comparison, and reject an unfair or mistyped one before any training."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from recbole_carca.config.groups import DataConfig, Mode, ProtocolConfig
from recbole_carca.config.loader import load_config
from recbole_carca.config.property_files import (
    ConfigValues,
    merge_layers,
    parse_values,
    read_property_file,
    resolve_extends,
)
from recbole_carca.config.run_config import RunConfig, describe_differences
from recbole_carca.config.schema import Many, StrictConfig, validate_config
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.experiments.data_cache import DataCache
from recbole_carca.models.recbole_adapters import validate_runnable
from recbole_carca.models.resolution import resolve_config

# Scores are comparable only between runs that agree on these keys.
PROTOCOL_KEYS = ("data_path", *DataConfig.model_fields, *ProtocolConfig.model_fields)

logger = getLogger(__name__)


class _ComparisonConfig(StrictConfig):
    seeds: Annotated[int, Field(ge=1, le=100)] = 1
    candidates: Many[Mode] = ()
    baseline: str | None = None


@dataclass(frozen=True)
class Entry:
    """One row of the table: a model, or a named variant of one. `config` has its first seed."""

    label: str
    config: RunConfig
    seed_count: int

    @property
    def directory_name(self) -> str:
        return re.sub(r"\W+", "-", self.label).strip("-")[:80] or "variant"


@dataclass(frozen=True)
class Experiment:
    entries: list[Entry]
    candidate_modes: list[str]  # eval_args.mode.test first
    baseline: str | None


def read_experiment(
    models: str | Sequence[str] | None, files: Sequence[str | Path], config_dict: Mapping[str, Any]
) -> Experiment:
    """From weakest to strongest: the files' shared keys, the files' keys for an entry, then those of `config_dict`."""
    layers = file_values, overrides = merge_layers(*map(read_property_file, files)), parse_values(config_dict)
    definitions = merge_layers(*(_parse_definitions(layer.pop("models", None)) for layer in layers))
    labels = _parse_labels(models) if models else list(definitions)
    if not labels:
        raise InputError("Name the models, as in --models CARCA,SASRec, or give a property file with `models`.")
    overrides_seeds, entry_override_labels = "seeds" in overrides, overrides.keys() & definitions
    values = {key: layer.pop(key) for layer in layers for key in _ComparisonConfig.model_fields if key in layer}
    comparison = validate_config(_ComparisonConfig, values)
    entry_layers = {
        label: (
            merge_layers(_expand_label(label, definitions.get(label, {})), _pop_entry_values(file_values, label)),
            _pop_entry_values(overrides, label),
        )
        for label in dict.fromkeys([*labels, *definitions])
    }

    entries, known_keys, applied_keys = [], set[str](), set[str]()
    for label, (entry_values, entry_overrides) in entry_layers.items():
        model = entry_overrides.get("model") or entry_values.get("model") or label
        try:
            model_keys = load_config(model).to_dict().keys()
            shared_values, shared_overrides = (
                {key: layer[key] for key in layer.keys() & model_keys} for layer in layers
            )
            if label in labels and "seeds" in entry_values.keys() - entry_overrides.keys() and overrides_seeds:
                logger.warning("seeds does not apply to %s, which sets its own. Use --%s.seeds.", label, label)
            seeds = entry_overrides.pop("seeds", entry_values.pop("seeds", comparison.seeds))
            seed_count = validate_config(_ComparisonConfig, {"seeds": seeds}).seeds
            if label in labels:
                config = load_config(model, layers=[shared_values, entry_values, shared_overrides, entry_overrides])
                validate_runnable(config)
                entries.append(Entry(label, _add_coverage_metric(config), seed_count))
                applied_keys |= {label, *model_keys} - {"model"}
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
        known_keys |= model_keys
    for key in sorted({*file_values, *overrides} - known_keys):
        choices = [*known_keys, *labels, *_ComparisonConfig.model_fields]
        raise make_unknown_name_error("setting", key, choices, "for any of these models")
    if unused_keys := {*overrides, *entry_override_labels, *file_values.keys() & {"model"}} - applied_keys:
        logger.warning("No effect on the models %s: %s", ", ".join(labels), ", ".join(sorted(unused_keys)))
    if comparison.baseline and comparison.baseline not in entry_layers:
        raise make_unknown_name_error("baseline", comparison.baseline, labels)
    modes = [entries[0].config.evaluation.eval_args.mode.test, *comparison.candidates]
    return Experiment(entries, list(dict.fromkeys(modes)), comparison.baseline)


def validate_comparable(entries: list[Entry], cache: DataCache) -> None:
    """Require distinct directories and one protocol. `auto` equals the value that it resolves to."""
    names = [entry.directory_name.casefold() for entry in entries]
    for entry, name in zip(entries, names, strict=True):
        if names.count(name) > 1:
            raise InputError(f"{entry.label} is named twice, apart from case and punctuation. Rename one.")
        configs = [entries[0].config, entry.config]
        if describe_differences(*map(_get_protocol_values, configs)):
            configs = [resolve_config(config, cache.load(config.preparation)) for config in configs]
        if changes := describe_differences(*map(_get_protocol_values, configs)):
            raise InputError(f"All models must use the same protocol, but for {entry.label} {changes}. Set it for all.")


def describe_config_changes(stored_values: Mapping[str, Any], config: RunConfig, data: PreparedData) -> str:
    """Compare the config of an earlier run or study with `config`, after resolving `auto` in both."""
    before, after = (resolve_config(each, data).export() for each in (load_config(layers=[stored_values]), config))
    if config.training.enable_amp == "auto":  # resolved from the machine, which may change
        after["enable_amp"] = before["enable_amp"]
    return describe_differences(before, after)


def _parse_labels(names: str | Sequence[str]) -> list[str]:
    parts = names if isinstance(names, list | tuple) else str(names).split(",")
    return [label for part in parts if (label := str(part).strip())]


def _parse_definitions(models: Any) -> dict[str, ConfigValues]:
    if isinstance(models, Mapping):
        return {label: resolve_extends(values) for label, values in models.items()}
    return {label: {} for label in _parse_labels(models or [])}


def _expand_label(label: str, values: ConfigValues) -> ConfigValues:
    """Unless `values` name a model, a label is the name of a model or of a property file, such as paper/sasrec."""
    if "model" in values or not re.search(r"/|\.ya?ml$", label):
        return values
    file_values = dict(read_property_file(label))
    if label.startswith("paper/"):
        file_values.pop("shuffle_ties", None)  # all entries have the comparison's order of interactions
    return merge_layers({"model": read_property_file("overall")["model"]}, file_values, values)


def _pop_entry_values(layer: ConfigValues, label: str) -> ConfigValues:
    values = layer.pop(label, {})
    if not isinstance(values, dict):
        raise InputError(f"Write a config key of {label} alone as --{label}.KEY=VALUE.")
    return values


def _add_coverage_metric(config: RunConfig) -> RunConfig:
    """The report plots it."""
    metrics = {metric.lower(): metric for metric in [*config.evaluation.metrics, "ItemCoverage"]}
    return config.replace(metrics=list(metrics.values()))


def _get_protocol_values(config: RunConfig) -> ConfigValues:
    return {key: value for key, value in config.to_dict().items() if key in PROTOCOL_KEYS}
