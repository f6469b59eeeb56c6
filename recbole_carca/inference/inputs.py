"""Read the ids and atomic files that come with a request."""

from collections.abc import Collection, Iterable, Mapping
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_carca.config.groups import DialectConfig
from recbole_carca.data.atomic_file import AtomicFile
from recbole_carca.data.loading import open_atomic_file
from recbole_carca.errors import InputError

logger = getLogger(__name__)


def open_input_file(path: str | Path, dialect: DialectConfig) -> AtomicFile:
    if not Path(path).expanduser().is_file():
        raise InputError(f"There is no file {path}.")
    return open_atomic_file(Path(path).expanduser(), dialect)


def read_known_columns(file: AtomicFile, types: Mapping[str, str], required: Collection[str]) -> pd.DataFrame:
    """Read those of the run's columns `types` that the file has, under the run's names."""
    columns = {name: file.find_column(name, "the run") for name in types if name in required or file.has_column(name)}
    for name, column in columns.items():
        if file.types[column] != types[name]:
            raise InputError(f"{file.path}: write {column}:{types[name]} in the header, as it was in training.")
    if missing_names := [name for name in types if name not in columns]:
        logger.warning("%s has no column %s: taken as missing", file.path.name, ", ".join(missing_names))
    return file.read_columns(columns.values(), [columns[name] for name in required]).set_axis(list(columns), axis=1)


def convert_to_token(value: Any) -> str:
    """pandas turns a column of integers into floats as soon as one is missing."""
    return str(int(value) if isinstance(value, float | np.floating) and value % 1 == 0 else value).strip()


def convert_to_tokens(ids: Any) -> np.ndarray:
    """Return raw ids as strings. A scalar stands for a list of one."""
    return np.array([convert_to_token(value) for value in ([ids] if np.isscalar(ids) else ids)], dtype=object)


def warn_of_unknown_ids(noun: str, tokens: Iterable[str], outcome: str) -> None:
    if distinct := list(dict.fromkeys(tokens)):
        examples = ", ".join(map(repr, distinct[:10])) + ", ..." * (len(distinct) > 10)
        logger.warning("%d unknown %s, %s: %s", len(distinct), noun + "s" * (len(distinct) > 1), outcome, examples)
