"""Replace `auto`, and each default that depends on the data, by its value. No other code changes a config."""

from recbole_carca import compat
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.models.recbole_adapters import get_adapter


def resolve_config(config: RunConfig, data: PreparedData) -> RunConfig:
    """Resolving twice changes nothing, so a saved run keeps the values that it was trained with."""
    auto_values = {
        "time_unit": data.time_unit,
        "filter_outliers": data.outlier_count > 0,
        "shuffle_ties": data.shuffle_ties,
        "exclude_seen": not data.interactions.has_repeats,
        "enable_amp": compat.has_native_bfloat16(config.device.type),
        **(config.model.get_auto_values(data) if config.spec.is_native else {}),
    }
    values = config.to_dict()
    resolved = {key: value for key, value in auto_values.items() if values[key] == "auto"}
    return config.replace(**resolved, **get_adapter(config.spec).resolve_defaults(config, data))
