"""RecBole's `Config` as a view of a `RunConfig`, for RecBole's models, loaders, trainers and metrics."""

from typing import Any

from recbole.config import Config as RecBoleConfig

from recbole_carca.config.loader import load_config
from recbole_carca.config.property_files import ConfigValues
from recbole_carca.config.run_config import RunConfig

# RecBole's own run() adds these to the config.
_LAUNCHER_KEYS = {"config_files", "nproc", "world_size", "ip", "port", "offset", "group_offset"}


class Config(RecBoleConfig):
    """RecBole may add derived keys to it. Those never reach `run_config`.

    Attributes:
        read_keys: the keys that have been looked up, so that the others can be reported as unused.
    """

    run_config: Any = None  # shadows the property that integration.py gives the stock class

    def __init__(self, run_config: RunConfig) -> None:
        self.run_config, self.read_keys = run_config, set[str]()
        super().__init__()

    def __getitem__(self, key: str) -> Any:
        self.read_keys.add(key)
        return super().__getitem__(key)

    def __getattr__(self, key: str) -> Any:
        super().__getattr__(key)  # raises AttributeError for an unknown key
        return self[key]

    def _load_cmd_line(self) -> ConfigValues:
        return {}

    def _get_model_and_dataset(self, model: None, dataset: None) -> tuple[str, type, str]:
        return self.run_config.spec.name, self.run_config.spec.model_class, self.run_config.data.dataset

    def _load_internal_config_dict(self, model: str, model_class: type, dataset: str) -> None:
        """Do nothing: RecBole's version lets the data set's name change the defaults."""

    def _get_final_config_dict(self) -> ConfigValues:
        return _get_recbole_values(self.run_config)

    def _init_device(self) -> None:
        device = self.run_config.device
        self.final_config_dict.update(device=device, single_spec=True, local_rank=0, use_gpu=device.type == "cuda")


def adopt_stock_config(config: RecBoleConfig) -> ConfigValues:
    """Load a `RunConfig` from what a stock `Config` of a native model was given, and return its values."""
    layers = config.file_config_dict, config.variable_config_dict, config.cmd_config_dict
    overrides = [{key: value for key, value in layer.items() if key not in _LAUNCHER_KEYS} for layer in layers]
    config.initial_run_config = load_config(config.model_class, config.dataset, layers=overrides)
    return _get_recbole_values(config.initial_run_config)


def apply_assignments(config: RecBoleConfig) -> RunConfig:
    """Return the `RunConfig` of a stock `Config`. Scripts assign to it after creating it, also to nested keys."""
    keys = config.initial_run_config.to_dict()
    assigned = {key: config[key] for key in keys if config[key] != config.initial_values[key]}
    return config.initial_run_config.replace(**assigned)


def _get_recbole_values(config: RunConfig) -> ConfigValues:
    return config.to_dict() | {
        "data_path": config.runtime.data_path or "",  # RecBole joins it with the data set's name
        "repeatable": True,  # RecBole requires it of sequential models; exclude_seen replaces it
        "MODEL_TYPE": config.spec.model_class.type,
    }
