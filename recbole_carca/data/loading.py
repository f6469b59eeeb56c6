"""Select and read the columns of a data set's .inter, .item and vector files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_carca.config.groups import ColumnConfig, DialectConfig, SourceConfig
from recbole_carca.data.atomic_file import AtomicFile
from recbole_carca.data.vector_file import find_vector_files, read_vectors
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.utils.outliers import find_missing_ids

logger = getLogger(__name__)


@dataclass(frozen=True)
class Tables:
    """Both files' rows, indexed by line number, with the columns spelled as in the config.

    A vector file is a float_seq column of `items`, whose cells are views of one matrix. The ids in `interactions` are
    categorical. `missing_user_count` rows were dropped from it.
    """

    inter_file: AtomicFile
    interactions: pd.DataFrame
    items: pd.DataFrame | None
    interaction_types: dict[str, str]
    item_types: dict[str, str]
    missing_user_count: int


def open_atomic_file(path: Path, dialect: DialectConfig) -> AtomicFile:
    return AtomicFile(path, dialect.field_separator, dialect.seq_separator, dialect.encoding)


def load_tables(
    directory: Path,
    source: SourceConfig,
    columns: ColumnConfig,
    *,
    context_columns: Mapping[str, str] = frozendict(),
    review_field: str | None = None,
    optional_columns: Collection[str] = (),
    filter_columns: Collection[str] = (),
    drop_missing_users: bool = True,
) -> Tables:
    """Read the id and time columns, and those that `columns` selects.

    Args:
        context_columns: further .inter columns, each with the config key that names it.
        optional_columns: .inter columns to read if the file has them.
        filter_columns: the columns of `val_interval`, which may be in either file.
    """
    inter_file = open_atomic_file(directory / f"{source.dataset}.inter", source)
    item_path, id_field = inter_file.path.with_suffix(".item"), source.ITEM_ID_FIELD
    item_file = open_atomic_file(item_path, source) if item_path.is_file() else None
    key_types = {"USER_ID_FIELD": "token", "ITEM_ID_FIELD": "token", "TIME_FIELD": "float"}
    required = {
        getattr(source, key): find_typed_column(inter_file, getattr(source, key), key, column_type)
        for key, column_type in key_types.items()
    }
    inter_columns = required | {name: inter_file.find_column(name, key) for name, key in context_columns.items()}
    if review_field:
        inter_columns[review_field] = find_typed_column(inter_file, review_field, "review_field", "token_seq")
    inter_columns |= _find_listed_columns(inter_file, columns, "load_col")
    _find_listed_columns(inter_file, columns, "unload_col")

    item_columns, vector_paths = _select_attribute_columns(source, columns, item_file, item_path)
    item_types = {name: item_file.types[column] for name, column in item_columns.items()} if item_file else {}
    if vector_paths:
        item_types |= {id_field: "token"} | dict.fromkeys(vector_paths, "float_seq")
    for name in (*optional_columns, *filter_columns):
        if inter_file.has_column(name):
            inter_columns[name] = inter_file.find_column(name, "")
        elif name in filter_columns and name not in item_types:
            raise make_unknown_name_error("column", name, [*inter_file.types, *item_types], "in val_interval")
    if conflicts := (inter_columns.keys() & item_types.keys()) - {id_field}:
        raise InputError(f"Both {inter_file.path.name} and its items have a column {min(conflicts)!r}. Rename one.")

    max_lengths = columns.seq_len or {}
    interactions, items = _read_table(inter_file, inter_columns, list(required), max_lengths), None
    if item_file and item_columns:
        items = _drop_repeated_items(item_file, _read_table(item_file, item_columns, [id_field], max_lengths), id_field)
        _validate_overlap(item_path, items[id_field], interactions[id_field])
    for name, path in vector_paths.items():
        ids, vectors = read_vectors(path)
        table = pd.DataFrame({id_field: ids, name: pd.Series(list(vectors[:, : max_lengths.get(name)]), dtype=object)})
        _validate_overlap(path, table[id_field], interactions[id_field])
        items = table if items is None else items.merge(table, "outer", on=id_field)
    interaction_types = {name: inter_file.types[column] for name, column in inter_columns.items()}
    kept_rows = (
        _drop_missing_users(inter_file, interactions, source.USER_ID_FIELD) if drop_missing_users else interactions
    )
    return Tables(inter_file, kept_rows, items, interaction_types, item_types, len(interactions) - len(kept_rows))


def _drop_missing_users(file: AtomicFile, rows: pd.DataFrame, user_field: str) -> pd.DataFrame:
    """They would merge into one long history."""
    ids, codes = rows[user_field].cat.categories, rows[user_field].cat.codes.to_numpy()
    is_missing = find_missing_ids(ids, np.bincount(codes), are_users=True)
    if not is_missing.any():
        return rows
    if is_missing.all():
        raise InputError(f"{file.path}: {user_field} is {ids[0]!r} in every row. Check USER_ID_FIELD.")
    message = "%s: dropped %d interactions whose user is a missing-value marker: %s"
    logger.warning(message, file.path.name, is_missing[codes].sum(), ", ".join(ids[is_missing]))
    return rows[~is_missing[codes]]


def find_typed_column(file: AtomicFile, name: str, key: str, column_type: str) -> str:
    column = file.find_column(name, key)
    if file.types[column] != column_type:
        raise InputError(f"{file.path}: {key} is {column}:{file.types[column]}, and must be {column}:{column_type}.")
    return column


def _find_listed_columns(file: AtomicFile, columns: ColumnConfig, key: str) -> dict[str, str]:
    return {name: file.find_column(name, key) for name in (getattr(columns, key) or {}).get("inter", []) if name != "*"}


def _select_attribute_columns(
    source: SourceConfig, columns: ColumnConfig, file: AtomicFile | None, path: Path
) -> tuple[dict[str, str], dict[str, Path]]:
    """Return the selected columns of the .item file at `path` and the selected vector files, by their config names."""
    id_field = source.ITEM_ID_FIELD
    id_column = find_typed_column(file, id_field, "ITEM_ID_FIELD", "token") if file else id_field
    vector_paths = find_vector_files(path.parent, source.dataset)
    available = {column.casefold(): column for column in (file.types if file else [id_column])}
    for column, vector_path in vector_paths.items():
        if column.casefold() in available:
            raise InputError(f"{vector_path} repeats the item column {column!r}. Rename the file.")
        available[column.casefold()] = column

    def find_column(name: str, key: str) -> str:
        if name.casefold() in available:
            return available[name.casefold()]
        if not file and not vector_paths:
            raise InputError(f"{key} names item columns, but there is no {path}.")
        location = f"in {path if file else path.parent}, named by {key}"
        raise make_unknown_name_error("column", name, available.values(), location)

    # As in RecBole, a load_col without `item` leaves the file out.
    loaded = columns.load_col.get("item", ()) if columns.load_col else ("*",)
    if not loaded:
        for unused in [*([path] if file else []), *vector_paths.values()]:
            logger.info("%s is not used, as load_col has no item columns", unused.name)
        return {}, {}
    unloaded = columns.unload_col.get("item", ()) if columns.unload_col and (file or vector_paths) else ()
    excluded = {id_column, *(find_column(name, "unload_col") for name in unloaded if name != "*")}
    selected = {name: find_column(name, "load_col") for name in (available.values() if "*" in loaded else loaded)}
    selected = {name: column for name, column in selected.items() if column not in excluded}
    in_file = {name: column for name, column in selected.items() if column not in vector_paths}
    in_vectors = {name: vector_paths[column] for name, column in selected.items() if column in vector_paths}
    return ({id_field: id_column} | in_file if file else {}), in_vectors


def _read_table(
    file: AtomicFile, columns: dict[str, str], required: list[str], max_lengths: Mapping[str, int]
) -> pd.DataFrame:
    is_inter_file = file.path.suffix == ".inter"
    table = file.read_columns(columns.values(), [columns[name] for name in required], categorical_ids=is_inter_file)
    table = pd.DataFrame({name: table[column] for name, column in columns.items()}, copy=False)
    for name, max_length in max_lengths.items():
        if name in columns and file.types[columns[name]].endswith("_seq"):
            table[name] = table[name].map(lambda values, max_length=max_length: values[:max_length])
    return table


def _drop_repeated_items(file: AtomicFile, items: pd.DataFrame, id_field: str) -> pd.DataFrame:
    repeated = items[items[id_field].duplicated(keep=False)]
    as_text = repeated.map(lambda value: repr(value.tolist() if hasattr(value, "tolist") else value))
    distinct = repeated[~as_text.duplicated()]
    if (conflicts := distinct[id_field].duplicated()).any():
        line = conflicts.idxmax()
        raise file.make_error(line, f"item {items[id_field][line]!r} is listed again with other values. Keep one row.")
    if len(repeated):
        logger.info("%s: dropped %d rows that repeat an earlier one", file.path.name, len(repeated) - len(distinct))
    return items.drop_duplicates(id_field)


def _validate_overlap(path: Path, listed_ids: pd.Series, used_ids: pd.Series) -> None:
    if not used_ids.isin(listed_ids).any():
        examples = f"{listed_ids.iloc[0]!r} here, {used_ids.iloc[0]!r} in the .inter file"
        raise InputError(f"{path} describes no item that has an interaction ({examples}). Spell ids alike in both.")
