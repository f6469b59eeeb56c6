"""What text and image embedding share: dataset access, model loading errors and the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_carca.config.groups import DialectConfig
from recbole_carca.config.property_files import merge_layers, parse_values, read_property_file
from recbole_carca.config.schema import validate_config
from recbole_carca.data.atomic_file import AtomicFile
from recbole_carca.data.loading import open_atomic_file
from recbole_carca.data.vector_file import get_new_vector_path, save_vectors
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.utils.paths import find_dataset

_DEFAULT_CONFIG = {"ITEM_ID_FIELD": "item_id", "field_separator": "\t", "seq_separator": " ", "encoding": "utf-8-sig"}

logger = getLogger(__name__)


@dataclass
class Embedding:
    """The vector file that was written. `missing` gives the reason for each item that has no vector in it."""

    path: Path
    count: int
    width: int
    missing: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"Wrote {self.path}: {self.count:,} embeddings of dimension {self.width:,}. Training will use them."]
        reasons = pd.Series(self.missing, dtype=object)
        for reason, items in reasons.groupby(reasons):
            lines.append(f"{len(items):,} items have {reason}, such as {items.index[:5].tolist()}.")
        return "\n".join(lines)


class EmbeddingJob:
    """Validates the inputs before a model is loaded, because embedding can take hours."""

    def __init__(
        self, dataset: str, data_path: str | Path | None, column: str, overwrite: bool, config: dict[str, Any]
    ) -> None:
        """`config` has `config_files` and keys of `_DEFAULT_CONFIG`, which override the files."""
        file_configs = [read_property_file(name) for name in config.pop("config_files", ())]
        for key in config.keys() - _DEFAULT_CONFIG.keys():
            raise make_unknown_name_error("key", key, _DEFAULT_CONFIG, "for embed")
        config = merge_layers(_DEFAULT_CONFIG, *file_configs, parse_values(config))
        dialect = validate_config(DialectConfig, {key: config[key] for key in DialectConfig.model_fields})
        directory = find_dataset(dataset, config.get("data_path") if data_path is None else str(data_path))
        self._id_field, self._item_path = config["ITEM_ID_FIELD"], directory / f"{dataset}.item"
        self._path = get_new_vector_path(directory, dataset, column, overwrite)
        paths = filter(Path.is_file, (self._item_path, directory / f"{dataset}.inter"))
        self._files = [open_atomic_file(path, dialect) for path in paths]
        for file in self._files:
            if file.has_column(column):
                raise InputError(f"{file.path} has a column {column!r} already. Choose another --column.")

    def read_item_ids(self) -> list[str]:
        return list(dict.fromkeys(item for file in self._files for item in self._read_columns(file, []).index))

    def read_item_texts(self, columns: list[str], flag: str) -> pd.DataFrame:
        """Return columns of the .item file as text, indexed by item."""
        if (file := self._files[0]).path != self._item_path:
            raise InputError(f"{flag} names item columns, but there is no {self._item_path}. Convert with --items.")
        names = list(dict.fromkeys(file.find_column(column.strip(), flag) for column in columns))
        if numeric_names := [name for name in names if not file.types[name].startswith("token")]:
            raise InputError(f"{self._item_path}: {numeric_names[0]} holds numbers. Name columns of text in {flag}.")
        return self._read_columns(file, names).map(lambda cell: cell if isinstance(cell, str) else " ".join(cell))

    def _read_columns(self, file: AtomicFile, names: list[str]) -> pd.DataFrame:
        id_name = file.find_column(self._id_field, "ITEM_ID_FIELD")
        frame = file.read_columns([id_name, *names], required=[id_name]).drop_duplicates(id_name)
        return frame.set_index(id_name, drop=False)[names]

    def save_embeddings(self, ids: list[str], embeddings: np.ndarray, missing: dict[str, str]) -> Embedding:
        save_vectors(self._path, ids, embeddings)
        return Embedding(self._path, len(embeddings), embeddings.shape[1], missing)


@contextmanager
def wrap_model_errors(model: str | Path | None, example: str) -> Iterator[str]:
    """Yield a model's name or directory, and explain a failure to load it."""
    if not model:
        raise InputError(f"Name a model or its directory, for example --model {example}. A name is downloaded once.")
    name = str(Path(model).expanduser()) if isinstance(model, Path) or model.startswith("~") else model
    if (isinstance(model, Path) or name.startswith(".") or Path(name).is_absolute()) and not Path(name).is_dir():
        raise InputError(f"There is no model directory {name}. Check the path, or give a name like {example}.")
    logger.info("Loading %s", name)
    try:
        yield name
    except ModuleNotFoundError as error:
        raise InputError(
            f'Embedding needs a package ({str(error).strip()}). Run pip install ".[embed]" in your clone of '
            "recbole-carca."
        ) from None
    except InputError:
        raise
    except Exception as error:  # the hub, safetensors and each architecture raise their own types
        problem = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {name}: {problem} It needs safetensors weights and no code of its own, like "
            f"{example}. Without a network, name a directory."
        ) from error
