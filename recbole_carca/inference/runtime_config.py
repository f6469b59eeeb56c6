"""Check the config keys that come with a saved run: each takes effect, is rejected or is reported."""

from collections.abc import Collection, Mapping
from logging import getLogger
from pathlib import Path
from typing import Any

from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.config.groups import RUNTIME_KEYS, DialectConfig
from recbole_carca.config.property_files import ConfigValues, parse_values
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.preparation import compute_data_digests
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.utils.files import list_changed_files
from recbole_carca.utils.paths import find_dataset

logger = getLogger(__name__)


def validate_runtime_config(config_dict: Mapping[str, Any] | None) -> ConfigValues:
    """Accept only the keys that describe the machine, and the dialect of a request's files."""
    values, allowed_keys = parse_values(config_dict or {}), RUNTIME_KEYS | DialectConfig.model_fields.keys()
    for key in values.keys() - allowed_keys:
        raise make_unknown_name_error("setting", key, allowed_keys, "for a saved run, whose other keys are fixed")
    return values


def validate_data_path(saved: SavedModel, config: RunConfig) -> None:
    """A saved run reads only its stored data, so a given `data_path` must hold the same files."""
    if (data_path := config.runtime.data_path) is None:
        return
    hint = (
        "A saved run uses its stored data: leave data_path out. Use `recommend --histories` or `train` for other data."
    )
    if not Path(data_path).expanduser().is_dir():
        raise InputError(f"data_path={data_path} is not a directory. {hint}")
    digests = compute_data_digests(find_dataset(config.data.dataset, data_path), config.data.dataset)
    if changed_names := list_changed_files(saved.file_digests, digests):
        raise InputError(f"data_path={data_path} differs from the training data in {', '.join(changed_names)}. {hint}")


def warn_of_unused_keys(keys: Collection[str]) -> None:
    if keys:
        logger.warning("No effect on this use of a saved run: %s", ", ".join(sorted(keys)))
