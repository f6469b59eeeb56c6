"""Save a trained model with all that it needs, and load it again. docs/saved-runs.md states the format."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.numpy
import safetensors.torch
import torch

from recbole_carca import compat
from recbole_carca.artifacts.checkpoint import Checkpoint, write_tensors
from recbole_carca.artifacts.migrations import migrate_config, migrate_weights
from recbole_carca.artifacts.run_directory import FORMAT_VERSION, RunDirectory, read_config, read_json, wrap_read_errors
from recbole_carca.artifacts.stored_data import deserialize_data, serialize_data
from recbole_carca.config.property_files import parse_values
from recbole_carca.config.run_config import RunConfig, describe_differences
from recbole_carca.data.atomic_file import validate_file_size
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.errors import InputError
from recbole_carca.models.factory import ModelBundle, build_model
from recbole_carca.utils.files import compute_file_digest, write_atomically

_MAX_FILE_BYTES = 64 * 2**30
_CHECKSUMMED_FILES = ("model.safetensors", "data.safetensors", "items.json")


def save_model(directory: RunDirectory, config: RunConfig, model: torch.nn.Module, data: PreparedData) -> None:
    write_tensors(directory.path / "model.safetensors", model.state_dict())
    arrays, metadata = serialize_data(data)
    write_atomically(directory.path / "data.safetensors", lambda path: safetensors.numpy.save_file(arrays, path))
    values = data.item_values.astype(object)
    directory.write_json("items.json", values.where(values.notna(), None).to_dict("list"), indent=None)
    checksums = {name: compute_file_digest(directory.path / name) for name in _CHECKSUMMED_FILES}
    content = {"format": FORMAT_VERSION, "checksums": checksums, "settings": config.export(), **metadata}
    directory.write_json("model.json", content, indent=None)


class SavedModel:
    """The model in a run directory, with every file verified.

    Attributes:
        config_values: the content of config.yaml, in the current format.
    """

    def __init__(self, run_dir: str | Path) -> None:
        self.path = Path(run_dir).expanduser()
        self._validate_model_exists()
        if (self.path / "result.json").exists():
            read_json(self.path / "result.json")
        self._metadata = read_json(self.path / "model.json")
        with wrap_read_errors(self.path / "model.json", TypeError):
            checksums = {name: self._metadata["checksums"][name] for name in _CHECKSUMMED_FILES}
            trained_with = parse_values(self._metadata["settings"])
        for name, checksum in checksums.items():
            with wrap_read_errors(self.path / name) as file:
                if file.suffix == ".safetensors":
                    safetensors.safe_open(file, "np")  # compares the size with the header's
                else:
                    validate_file_size(file, _MAX_FILE_BYTES)
                if compute_file_digest(file) != checksum:
                    raise ValueError("its checksum is wrong")
        values = read_config(self.path / "config.yaml")
        self.config_values = migrate_config(values, self._metadata["format"])
        if changes := describe_differences(trained_with, values):
            raise InputError(f"{self.path / 'config.yaml'} was changed after training: {changes}. Put it back.")

    def _validate_model_exists(self) -> None:
        if (self.path / "model.json").exists():
            return
        if Checkpoint(self.path).exists():
            raise InputError(f"{self.path} has not finished training. Run: recbole-carca train --resume {self.path}")
        if not (self.path / "config.yaml").exists():
            raise InputError(f"{self.path} is not a run directory. Give the one that `train` named after 'Saved in'.")
        raise InputError(f"{self.path / 'model.json'} is missing: the run is damaged, or was made with saved=False.")

    def load(self, config: RunConfig, new_items: pd.DataFrame | None = None) -> ModelBundle:
        """Return the trained model in evaluation mode. `new_items` are indexed by raw id."""
        with wrap_read_errors(self.path / "model.json"):
            arrays = safetensors.numpy.load_file(self.path / "data.safetensors")
            data = deserialize_data(arrays, self._metadata, config.data)
        if new_items is not None:
            data = data.add_items(new_items)
        with compat.preserve_random_state(config.device.type == "cuda"):
            bundle = build_model(config, data)
        with wrap_read_errors(self.path / "model.safetensors") as file:
            evidence = self.config_values.get("evidence", ())
            weights = migrate_weights(safetensors.torch.load_file(file), self._metadata["format"], evidence)
        for name in (name for name in weights if name.endswith("items.id_embedding")):
            weights[name] = torch.nn.functional.pad(
                weights[name], (0, 0, 0, len(data.item_tokens) - len(weights[name]))
            )
        with wrap_read_errors(file, RuntimeError):  # for keys or shapes that do not match
            bundle.model.load_state_dict(weights)
        bundle.model.eval()
        return bundle

    @property
    def item_tokens(self) -> list[str]:
        """The raw ids, without padding."""
        return self._metadata["items"][1:]

    @property
    def item_types(self) -> dict[str, str]:
        return self._metadata["item_types"]

    @property
    def file_digests(self) -> dict[str, str]:
        return self._metadata["data_files"]

    @cached_property
    def item_values(self) -> pd.DataFrame:
        """The item columns other than vectors, indexed by raw id."""
        values: Mapping[str, Any] = json.loads((self.path / "items.json").read_bytes())
        return pd.DataFrame(values, index=self.item_tokens)
