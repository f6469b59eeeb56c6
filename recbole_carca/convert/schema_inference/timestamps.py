"""Parse a timestamp or date column as Unix seconds. A time without an offset is UTC."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import duckdb
import numpy as np
import pandas as pd

from recbole_carca.convert.io.database import Table, quote_sql, summarize_error
from recbole_carca.errors import InputError
from recbole_carca.utils import timestamps
from recbole_carca.utils.timestamps import SECONDS_PER_DAY, TICKS_PER_SECOND, UNIT_NAMES, convert_to_seconds

ISO_PATTERN = r"[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?"
TIME_OF_DAY_PATTERN = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([AaPp]\.?[Mm]\.?)?\s*(Z|UTC|GMT)?\s*([+-]\d\d(:?\d\d)?)?"
DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
NUMERIC_FORMATS = (*TICKS_PER_SECOND, "excel", "order")

_EXCEL_SERIALS = (25_569, 73_051)  # 1970 to 2100
_MAX_DISTINCT_DATES = 200_000
# Formats that do not split into a date and a time of day.
_FIXED_FORMATS = ["%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ", "%d/%b/%Y:%H:%M:%S %z", "%a %b %d %X %Y", "%a %b %d %X %z %Y"]
_STOPWORDS = re.compile(
    r"\b((mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|of)\b|(?<=\d)(st|nd|rd|th|t)\b|(?<=sep)t\b|[年月日]"
)


@dataclass
class Timestamps:
    values: np.ndarray  # NaN where a cell cannot be parsed
    description: str
    are_dates: bool = True


def parse_timestamps(
    table: Table, column: int, row_mask: np.ndarray, time_format: str | None, min_valid_fraction: float = 1
) -> Timestamps:
    """Only the rows in `row_mask` decide the format. `min_valid_fraction` of the dates must fit one date order."""
    if time_format in NUMERIC_FORMATS:
        return _convert_numbers(_parse_numbers(table, column), time_format)
    if not time_format or time_format in DATE_ORDERS:
        return _parse_mixed_formats(table, column, row_mask, time_format, min_valid_fraction)
    try:
        seconds = table.fetch_array(f"epoch(try_strptime(c{column}, {quote_sql(time_format)}))", np.nan)
    except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
        raise InputError(f"--time_format is not a strptime pattern: {summarize_error(error)}.") from None
    return Timestamps(seconds, f"dates like {time_format}")


def is_text_date(cell: str) -> bool:
    """Return whether a cell starts with a date with a four-digit year, in any order of day and month."""
    date = re.sub(r"\d\d?:\d\d.*", "", cell[:60])
    return bool(re.search(r"\d{4}", date)) and any(np.isfinite(_parse_date(date, order)) for order in ("dmy", "mdy"))


def _parse_numbers(table: Table, column: int) -> np.ndarray:
    is_number = rf"regexp_full_match(c{column}, '-?\d+([.,]\d*)?([eE][-+]?\d+)?')"
    return table.fetch_array(f"CASE WHEN {is_number} THEN try_cast(replace(c{column}, ',', '.') AS DOUBLE) END", np.nan)


def _convert_numbers(numbers: np.ndarray, unit: str) -> Timestamps:
    if unit == "order":
        return Timestamps(numbers, "an order, not dates", are_dates=False)
    if unit == "excel":
        return Timestamps(np.round((numbers - _EXCEL_SERIALS[0]) * SECONDS_PER_DAY, 3), "spreadsheet serial dates")
    return Timestamps(convert_to_seconds(numbers, unit), f"Unix {UNIT_NAMES[unit]}")


def _parse_digit_dates(numbers: np.ndarray, order: str | None, label: str) -> Timestamps | None:
    if order in ("dmy", "mdy"):  # reorder to YYYYMMDD
        day, month = (numbers // 10**6, numbers // 10**4 % 100)[:: 1 if order == "dmy" else -1]
        if (seconds := timestamps.parse_compact_dates(numbers % 10**4 * 10**4 + month * 100 + day)) is not None:
            return Timestamps(seconds, f"digit-only dates, {DATE_ORDERS[order]}")
    try:
        seconds = timestamps.parse_compact_dates(numbers)
    except InputError as error:
        raise InputError(f"{label}: {error} Pass --time_format dmy or --time_format mdy.") from None
    return None if seconds is None else Timestamps(seconds, "digit-only dates")


def _parse_mixed_formats(
    table: Table, column: int, row_mask: np.ndarray, date_order: str | None, min_valid_fraction: float
) -> Timestamps:
    """Detect the format of each cell, because merged exports mix formats."""
    iso_sql = f"epoch_us(try_cast(c{column} AS TIMESTAMPTZ)) / 1e6"
    seconds = table.fetch_array(f"CASE WHEN regexp_full_match(c{column}, '{ISO_PATTERN}') THEN {iso_sql} END", np.nan)
    if not (np.isnan(seconds) & row_mask).any():
        return Timestamps(seconds, "ISO dates")
    descriptions = ["ISO dates"] if np.isfinite(seconds).any() else []
    numbers = _parse_numbers(table, column)
    is_number = np.isfinite(numbers) & row_mask
    if digit_dates := _parse_digit_dates(numbers[is_number], date_order, table.label):
        seconds[is_number], numbers[is_number] = digit_dates.values, np.inf  # no other reading applies to them
        descriptions.append(digit_dates.description)
    for unit in TICKS_PER_SECOND:
        if (is_date := timestamps.is_plausible_date(numbers, unit)).any():
            seconds[is_date] = convert_to_seconds(numbers[is_date], unit)
            descriptions.append(f"Unix {UNIT_NAMES[unit]}")
    is_ordinal = np.isfinite(numbers) & np.isnan(seconds) & row_mask
    if 2 * is_ordinal.sum() > row_mask.sum():
        ordinals, row = numbers[is_ordinal], is_ordinal.argmax()
        if ((ordinals >= _EXCEL_SERIALS[0]) & (ordinals <= _EXCEL_SERIALS[1])).mean() > 0.5:
            raise InputError(
                f"{table.format_location(row)}: the time {table.fetch_cell(row, column)!r} may be a spreadsheet "
                "serial date or a position in a sequence. Pass --time_format excel or --time_format order."
            )
        return _convert_numbers(numbers, "order")
    if (is_text := np.isnan(seconds) & np.isnan(numbers) & row_mask).any():
        descriptions += _parse_text_dates(table, column, is_text, date_order, min_valid_fraction, seconds)
    if (is_text := is_text & np.isnan(seconds)).any():
        seconds[is_text] = table.fetch_array(f"epoch(try_strptime(c{column}, {_FIXED_FORMATS}))", np.nan)[is_text]
    if is_ordinal.any():  # a few numbers like 0 or -1 among dates are outlier dates, which validation drops
        is_ordinal &= timestamps.find_outlier_timestamps(np.where(is_ordinal, numbers, seconds))
        seconds[is_ordinal] = numbers[is_ordinal]
    return Timestamps(seconds, " and ".join(descriptions) or "dates")


def _parse_text_dates(
    table: Table, column: int, row_mask: np.ndarray, order: str | None, min_valid_fraction: float, seconds: np.ndarray
) -> list[str]:
    """Fill in `seconds` at `row_mask`. Each distinct date and each distinct time of day is parsed once."""
    database, cell = table.database, f"c{column}"
    database.register("row_mask", pd.DataFrame({"is_selected": row_mask}))
    # The time of day starts one or two digits before the first colon.
    hour_start = f"colon - 1 - (substr({cell}, colon - 2, 1) BETWEEN '0' AND '9')::INT"
    start = f"CASE WHEN colon < 3 THEN length({cell}) + 1 ELSE {hour_start} END"
    database.execute(f"""CREATE OR REPLACE TABLE parts AS
        SELECT row, substr({cell}, 1, start - 1) AS date, substr({cell}, start) AS time_of_day
        FROM (SELECT t.rowid::INTEGER AS row, {cell}, strpos({cell}, ':') AS colon, {start} AS start
              FROM {table.name} t POSITIONAL JOIN row_mask WHERE is_selected AND {cell} IS NOT NULL)""")
    query = f"SELECT date, min(row) AS first_row FROM parts GROUP BY date ORDER BY 2 LIMIT {_MAX_DISTINCT_DATES}"
    first_rows = dict(database.execute(query).fetchall())
    if not first_rows or len(first_rows) == _MAX_DISTINCT_DATES:
        return []
    midnights = pd.DataFrame({key: [_parse_date(date, key) for date in first_rows] for key in DATE_ORDERS})
    midnights.index = pd.Index(first_rows.values())
    order = order or _infer_date_order(table, column, midnights.dropna(how="all"), min_valid_fraction)
    database.register("days", pd.DataFrame({"date": list(first_rows), "midnight": midnights[order].to_numpy()}))
    database.execute(f"""CREATE TABLE times AS SELECT time_of_day, {_build_time_of_day_sql("time_of_day")} AS elapsed
        FROM (SELECT DISTINCT time_of_day FROM parts)""")
    query = "SELECT row, midnight + elapsed FROM parts JOIN days USING (date) JOIN times USING (time_of_day)"
    table.scatter_values(f"{query} WHERE midnight + elapsed IS NOT NULL", seconds)
    database.execute("DROP TABLE parts; DROP TABLE times")
    depends_on_order = (midnights.nunique(axis=1, dropna=False) > 1).any()
    return [f"dates, {DATE_ORDERS[order]}" if depends_on_order else "dates"] if midnights[order].notna().any() else []


def _build_time_of_day_sql(text: str) -> str:
    normalized = f"replace(replace({text}, chr(8239), ' '), chr(160), ' ')"
    stripped = rf"replace(regexp_replace({normalized}, '[AaPp]\.?[Mm]\.?|UTC|GMT|\s', '', 'g'), ',', '.')"
    hour = f"split_part({text}, ':', 1)::INT"
    return f"""CASE WHEN {text} = '' THEN 0
        WHEN regexp_full_match({text}, '[\\d:]+\\d') THEN epoch(try_cast({text} AS TIME))
        WHEN regexp_full_match({normalized}, '{TIME_OF_DAY_PATTERN}')
        THEN epoch(try_cast('1970-01-01 ' || {stripped} AS TIMESTAMPTZ))
            + CASE WHEN {text} ILIKE '%p%' AND {hour} < 12 THEN 43200
                   WHEN {text} ILIKE '%a%' AND {hour} = 12 THEN -43200 ELSE 0 END END"""


def _parse_date(date: str, order: str) -> float:
    """Return Unix seconds or NaN. `order` applies only without a month name or a leading four-digit year."""
    parts = re.findall(r"\d+|[^\W\d_]+", _STOPWORDS.sub(" ", date.casefold()))
    if len(parts) == 1 and len(digits := parts[0]) == 8:
        parts = [digits[:4], digits[4:6], digits[6:]] if order == "ymd" else [digits[:2], digits[2:4], digits[4:]]
    if len(parts) != 3:
        return np.nan
    year = "%Y" if any(part.isdigit() and len(part) == 4 for part in parts) else "%y"
    has_month_name = parts[0].isalpha() or parts[1].isalpha()
    order = "mdy" if parts[0].isalpha() else "ymd" if len(parts[0]) == 4 else "dmy" if has_month_name else order
    for month in ("%b", "%B") if has_month_name else ("%m",):
        with suppress(ValueError):
            pattern = " ".join({"d": "%d", "m": month, "y": year}[letter] for letter in order)
            return datetime.strptime(" ".join(parts), pattern).replace(tzinfo=UTC).timestamp()
    return np.nan


def _infer_date_order(table: Table, column: int, midnights: pd.DataFrame, min_valid_fraction: float) -> str:
    """Return the only order that fits. `midnights` has a column per order, and is indexed by each date's first row."""

    def format_example(mask: pd.Series) -> str:
        return f"{table.fetch_cell(mask.idxmax(), column)!r} on {table.line_unit} {table.line_numbers[mask.idxmax()]}"

    valid_counts = midnights.count()
    if valid_counts.max() < min_valid_fraction * len(midnights):
        is_valid = midnights[valid_counts.idxmax()].notna()
        raise InputError(
            f"{table.label} mixes orders of day and month: {format_example(is_valid & midnights.isna().any(axis=1))}, "
            f"but {format_example(~is_valid)}. Use one format, or choose one with --time_format dmy or mdy."
        )
    orders = valid_counts.index[valid_counts == valid_counts.max()]
    if (is_ambiguous := midnights[orders].nunique(axis=1) > 1).any():
        flags = " or ".join(f"--time_format {order} ({DATE_ORDERS[order]})" for order in orders)
        raise InputError(f"{table.label}: dates like {format_example(is_ambiguous)} are ambiguous. Pass {flags}.")
    return orders[0]
