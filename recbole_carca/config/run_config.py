"""The validated, immutable config of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from recbole.evaluator import smaller_metrics

from recbole_carca.config.groups import (
    RUNTIME_KEYS,
    DataConfig,
    EvaluationConfig,
    FeatureConfig,
    ModelConfig,
    RuntimeConfig,
    Split,
    TrainingConfig,
)
from recbole_carca.config.property_files import ConfigValues, merge_layers
from recbole_carca.config.schema import StrictConfig, convert_collections, validate_config
from recbole_carca.errors import InputError
from recbole_carca.registry import ModelSpec


@dataclass(frozen=True)
class PreparationConfig:
    """All that `prepare_data` can read. Two runs with equal values can share the prepared data.

    Attributes:
        review_field: a text column to load. It becomes an item attribute if `review_size` is not 0.
        liked_rating: the rating threshold, or `auto`, for a model that reads ratings.
    """

    data_path: str | None
    data: DataConfig
    features: FeatureConfig
    split: Split
    split_seed: int
    review_field: str | None = None
    review_size: int = 0
    review_seed: int = 0
    liked_rating: float | str | None = None


@dataclass(frozen=True)
class RunConfig:
    """Create it with `load_config`, and derive variants with `replace`.

    Attributes:
        model: an instance of the spec's `config_schema`.
        recbole_values: the keys that only RecBole or one of its models reads.
        explicit_keys: the keys that the user set.
        exported_keys: those of `recbole_values` that are exported: the model's, and any that the user set.
    """

    spec: ModelSpec
    model: Any
    data: DataConfig
    features: FeatureConfig
    training: TrainingConfig
    evaluation: EvaluationConfig
    runtime: RuntimeConfig
    recbole_values: Mapping[str, Any]
    explicit_keys: frozenset[str]
    exported_keys: tuple[str, ...]

    @staticmethod
    def get_group_schemas(spec: ModelSpec) -> dict[str, type[StrictConfig]]:
        return {
            "model": spec.config_schema or ModelConfig,
            "data": DataConfig,
            "features": FeatureConfig,
            "training": TrainingConfig,
            "evaluation": EvaluationConfig,
            "runtime": RuntimeConfig,
        }

    @classmethod
    def from_values(
        cls, spec: ModelSpec, values: Mapping[str, Any], explicit_keys: frozenset[str], exported_keys: tuple[str, ...]
    ) -> RunConfig:
        """Distribute flat `values` over the groups, and report the errors of all groups at once."""
        remaining, messages = dict(values), []
        groups: dict[str, Any] = {}
        for name, schema in cls.get_group_schemas(spec).items():
            group_values = {key: remaining.pop(key) for key in schema.model_fields if key in remaining}
            try:
                groups[name] = validate_config(schema, group_values)
            except InputError as error:
                messages.append(str(error))
        if messages:
            raise InputError("\n".join(messages))
        exported_keys = tuple(key for key in dict.fromkeys(exported_keys) if key in remaining)
        return cls(
            spec,
            **groups,
            recbole_values=convert_collections(remaining),
            explicit_keys=explicit_keys,
            exported_keys=exported_keys,
        )

    def replace(self, **values: Any) -> RunConfig:
        """Return a validated copy with other values for some flat keys."""
        if not values:
            return self
        return self.from_values(self.spec, self.to_dict() | values, self.explicit_keys, self.exported_keys)

    def to_dict(self) -> ConfigValues:
        """Return a copy of every key, flat and as plain data."""
        groups = (getattr(self, name).to_dict() for name in self.get_group_schemas(self.spec))
        return merge_layers(*groups, convert_collections(self.recbole_values, dict, list))

    def export(self) -> ConfigValues:
        """Return the content of config.yaml: every key that affects the result, and none that describes the machine."""
        omitted_keys = RUNTIME_KEYS | (self.recbole_values.keys() - set(self.exported_keys))
        return {key: value for key, value in self.to_dict().items() if key not in omitted_keys}

    @property
    def preparation(self) -> PreparationConfig:
        split, seed = self.evaluation.eval_args.split, self.evaluation.eval_seed
        options = self.model.get_preparation_options(self.training)
        return PreparationConfig(self.runtime.data_path, self.data, self.features, split, seed, **options)

    @property
    def maximizes_valid_metric(self) -> bool:
        return self.evaluation.valid_metric.partition("@")[0].lower() not in smaller_metrics

    @cached_property
    def device(self) -> torch.device:
        gpu_id = str("" if self.runtime.gpu_id is None else self.runtime.gpu_id).split(",")[0]
        if not (gpu_id and self.runtime.use_gpu and torch.cuda.is_available()):
            return torch.device("cpu")
        if not gpu_id.isdigit() or int(gpu_id) >= torch.cuda.device_count():
            raise InputError(f"gpu_id={gpu_id}: choose from 0 to {torch.cuda.device_count() - 1}.")
        return torch.device("cuda", int(gpu_id))


def describe_differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """Name the keys whose values differ, with both values."""
    changed_keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return "; ".join(
        f"{key} was {repr(before[key]) if key in before else 'not set'} "
        f"and is now {repr(after[key]) if key in after else 'not set'}"
        for key in changed_keys
    )
