"""The hyperparameters that tuning varies, each over a list of values or a numeric range."""

from typing import Any, Self

from pydantic import model_validator

from recbole_carca.config.groups import RUNTIME_KEYS
from recbole_carca.config.loader import load_config
from recbole_carca.config.property_files import ConfigValues, merge_layers, read_property_file
from recbole_carca.config.run_config import RunConfig
from recbole_carca.config.schema import StrictConfig, validate_config
from recbole_carca.errors import InputError
from recbole_carca.experiments.plan import PROTOCOL_KEYS
from recbole_carca.utils.paths import PROPERTIES_DIRECTORY


class _Range(StrictConfig):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self


class SearchSpace:
    """`layers` hold the user's config values, which stay fixed. `ranges` is by default the model's shipped space."""

    def __init__(self, layers: list[ConfigValues], ranges: Any = None) -> None:
        self._layers, self.base_config = layers, load_config(layers=layers)
        ranges = self._read_shipped_ranges() if ranges is None else ranges
        if not isinstance(ranges, dict) or not ranges:
            raise InputError("There is nothing to tune. Write search_space like {learning_rate: [0.001, 0.003]}.")
        self.ranges: ConfigValues = {}
        for key, values in ranges.items():
            if key.split(".")[0] in (*PROTOCOL_KEYS, *RUNTIME_KEYS, "model", "seed", "eval_step"):
                raise InputError(f"search_space.{key}: trials with different {key} cannot be compared. Remove it.")
            if self._is_explicit(key):
                raise InputError(f"{key} is both set and in search_space. Remove one.")
            try:
                self.ranges[key] = self._validate_range(key, values)
            except InputError as error:
                raise InputError(f"search_space.{key}: {error}") from None

    def build_config(self, parameters: ConfigValues) -> RunConfig:
        return load_config(layers=[*self._layers, parameters])

    def sample_parameters(self, trial: Any) -> ConfigValues:
        parameters = {}
        for key, values in self.ranges.items():
            if isinstance(values, list):  # by index, as Optuna stores no lists or mappings
                parameters[key] = values[trial.suggest_categorical(key, range(len(values)))]
            elif type(values["low"]) is type(values["high"]) is int:
                parameters[key] = trial.suggest_int(key, **values)
            else:
                parameters[key] = float(f"{trial.suggest_float(key, **values):.3g}")
        return parameters

    def _read_shipped_ranges(self) -> ConfigValues:
        """Omit the keys that the user has set, and the values that conflict with them."""
        path = PROPERTIES_DIRECTORY / "tune" / f"{self.base_config.spec.name}.yaml"
        ranges = {}
        for key, values in read_property_file(path if path.is_file() else "tune/any")["search_space"].items():
            if isinstance(values, list):
                values = [value for value in values if self._is_valid({key: value})]
            if values and not self._is_explicit(key):
                ranges[key] = values
        return ranges

    def _is_explicit(self, key: str) -> bool:
        """`key` may be nested, as in train_neg_sample_args.sample_num."""
        value: Any = merge_layers(*self._layers)
        for name in key.split("."):
            if isinstance(value, dict):
                if name not in value:
                    return False
                value = value[name]
        return True

    def _is_valid(self, parameters: ConfigValues) -> bool:
        try:
            self.build_config(parameters)
        except InputError:
            return False
        return True

    def _validate_range(self, key: str, values: Any) -> Any:
        """Check each listed value, or both bounds. Bounds take the key's type: 0 to 1 may be a range of floats."""
        if isinstance(values, list) and values:
            for value in values:
                self.build_config({key: value})
            return values
        if not isinstance(values, dict) or values.keys() - _Range.model_fields.keys():
            raise InputError("Write a list of values, or a range like {low: 0.001, high: 0.01, log: true}.")
        bounds = validate_config(_Range, values).to_dict()
        for bound in ("low", "high"):
            if isinstance(self.build_config({key: bounds[bound]}).to_dict().get(key), float):
                bounds[bound] = float(bounds[bound])
        return bounds
