"""Read a file or a DataFrame of histories into a table with the run's column names and parsed times."""

import re
from collections.abc import Mapping
from logging import getLogger
from pathlib import Path

import pandas as pd

from recbole_carca.config.groups import SourceConfig
from recbole_carca.errors import InputError
from recbole_carca.inference.inputs import convert_to_tokens, open_input_file, read_known_columns
from recbole_carca.inference.timestamps import TimestampParser
from recbole_carca.utils.timestamps import TICKS_PER_SECOND, is_plausible_date, parse_compact_dates

_TIME_COLUMN = re.compile(
    r"((event|order|purchase|transaction|review|unix)[_ ]?)?(time[_ ]?stamp|date[_ ]?time|time|date|ts)"
    r"|\w+ed[_ ]?(at|on)|created|when",
    re.IGNORECASE,
)
_DATE_TEXT = r"\W*(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d)"

logger = getLogger(__name__)


def read_histories(
    histories: str | Path | pd.DataFrame, config: SourceConfig, types: Mapping[str, str], timestamps: TimestampParser
) -> pd.DataFrame:
    """`types` are the run's columns other than TIME_FIELD, which the result lacks only if there are no times."""
    id_fields, time_field = [config.USER_ID_FIELD, config.ITEM_ID_FIELD], config.TIME_FIELD
    known_names = {name.casefold(): name for name in (*types, time_field)}
    if isinstance(histories, pd.DataFrame):
        names = (str(column).partition(":")[0].strip() for column in histories)
        rows = histories.set_axis([known_names.get(name.casefold(), name) for name in names], axis=1)
        rows = rows.dropna(how="all").reset_index(drop=True)
        if rows.columns.has_duplicates:
            raise InputError(f"The histories have two columns named {rows.columns[rows.columns.duplicated()][0]!r}.")
        for name in id_fields:
            if name not in rows or rows[name].isna().any():
                raise InputError(f"The histories need a column {name}, with a value in every row.")
            rows[name] = convert_to_tokens(rows[name])
    else:
        file = open_input_file(histories, config)
        if file.has_column(time_field):
            time_type = file.types[file.find_column(time_field, "the run")]
            rows = read_known_columns(file, {**types, time_field: time_type}, [*id_fields, time_field])
        else:
            other_types = {name: file.types[name] for name in file.types if name.casefold() not in known_names}
            rows = read_known_columns(file, {**types, **other_types}, id_fields)
    column = _find_time_column(rows.drop(columns=list(types), errors="ignore"), time_field)
    if column is None:
        logger.warning("The histories have no column %s: each user's rows are taken as oldest first", time_field)
        return rows
    try:
        cells = rows[column].map(lambda cell: " ".join(cell) if isinstance(cell, list) else cell)
        return rows.assign(**{time_field: timestamps.parse_column(cells)})
    except InputError as error:
        raise InputError(f"Column {column} of the histories: {error}") from None


def _find_time_column(columns: pd.DataFrame, time_field: str) -> str | None:
    """Use the one column with a conventional name. If the choice is unclear, file order would be a guess too."""
    if time_field in columns:
        return time_field
    names = [name for name in columns if _TIME_COLUMN.fullmatch(name) or _holds_dates(columns[name].head(1000))]
    if len(names) > 1 or (names and not _TIME_COLUMN.fullmatch(names[0])):
        raise InputError(
            f"The histories may have their times in {', '.join(names)}. Give them in one column named {time_field}, "
            "or drop these columns to use the order of the rows."
        )
    return names[0] if names else None


def _holds_dates(cells: pd.Series) -> bool:
    if cells.dtype.kind not in "iuf":
        return cells.astype(str).str.match(_DATE_TEXT).mean() > 0.5
    numbers = cells.to_numpy(float, na_value=0)
    is_unix_time = any(is_plausible_date(numbers, unit).sum() > len(numbers) / 2 for unit in TICKS_PER_SECOND)
    return is_unix_time or parse_compact_dates(numbers) is not None
