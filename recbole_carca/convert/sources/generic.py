"""Convert any interaction log, with or without an item table."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_carca.convert.io.database import Table
from recbole_carca.convert.io.files import WORKBOOK_FORMATS, get_format
from recbole_carca.convert.io.headers import Layout
from recbole_carca.convert.pipeline import Conversion, open_conversion
from recbole_carca.convert.schema_inference import column_names
from recbole_carca.convert.schema_inference.column_names import find_column, match_column_aliases, normalize_name
from recbole_carca.convert.schema_inference.column_types import compute_match_fraction
from recbole_carca.convert.schema_inference.item_attributes import extract_item_table, is_constant_per_item
from recbole_carca.convert.schema_inference.timestamps import TIME_OF_DAY_PATTERN
from recbole_carca.convert.summary import Summary
from recbole_carca.errors import InputError

type Input = str | Path | pd.DataFrame


def convert_csv(
    log: Input,
    name: str,
    out: str | Path,
    *,
    items: Input | None = None,
    user: str | None = None,
    item: str | None = None,
    time: str | None = None,
    items_id: str | None = None,
    **options: Any,
) -> Summary:
    """Write an interaction log as the dataset out/NAME.

    Args:
        log: a CSV, TSV, JSON Lines, Parquet or spreadsheet file, compressed or not, or a DataFrame.
        items: the same, with a row of attributes for each item. If it is `log` itself, the attributes are the
            columns that are constant per item.
        user, item, time: column names of `log`, if not standard ones. Without a header, positions from 1.
        items_id: likewise, the id column of `items`.
        options: see `Options`.

    Raises:
        InputError: with the file, the line and a hint. Nothing is written.
    """
    user, item, time, items_id = (None if value is None else str(value) for value in (user, item, time, items_id))

    def find_roles(names: list[str], label: str) -> tuple[int, int, int | None]:
        ids = find_column(names, "user", user, label), find_column(names, "item", item, label)
        uses_row_order = options.get("time_format") == "order" and not (time or match_column_aliases(names, "time"))
        roles = (*ids, None if uses_row_order else _find_time_column(names, time, label))
        if len(set(roles)) < 3:
            raise InputError(f"{label}: --user, --item and --time must be three different columns.")
        return roles

    if items_id is not None and (items is None or _is_same_table(items, log)):
        raise InputError("--items_id names the id column of a separate item table. Pass one in --items, or omit it.")
    has_header = not (user and item and user.isdigit() and item.isdigit())
    layout = Layout(find_roles) if has_header else Layout(find_roles, has_header=False, delimiters=",;\t| ")
    with open_conversion(name, out, options, log, items) as conversion:
        table = conversion.reader.read_table(log, "events", layout)
        names = table.column_names
        roles = find_roles(names, table.label)
        joined_column = None if roles[2] is None else _join_date_and_time(table, roles[2])
        if roles[2] is not None and joined_column is None:
            find_column(names, "time", time, table.label)  # a pair that could not be joined is ambiguous
        excluded, item_columns = [*roles, joined_column], []
        if _is_same_table(items, log):
            candidates = set(range(len(names))) - {*excluded, *match_column_aliases(names, "rating")}
            item_columns = [column for column in sorted(candidates) if is_constant_per_item(table, roles[1], column)]
            if not item_columns:
                raise InputError(f"No column of {table.label} is constant per item. Omit --items.")
        columns = column_names.name_attributes(names, [*excluded, *item_columns], has_rating=True)
        conversion.write_interactions(table, roles, columns)
        if item_columns:
            item_table = extract_item_table(table, roles[1], item_columns)
            conversion.write_items(item_table, 0, column_names.name_attributes(item_table.column_names, [0], False))
        elif items is not None:
            _convert_item_table(conversion, items, items_id, names[roles[1]])
    return conversion.summary


def _convert_item_table(conversion: Conversion, items: Input, items_id: str | None, name_in_log: str) -> None:
    def find_id_column(names: list[str], label: str) -> int:
        matches_log = not (items_id or name_in_log.isdigit()) and column_names.match_column_name(names, name_in_log)
        return find_column(names, "items_id", name_in_log if matches_log else items_id, label)

    def is_item_sheet(names: list[str]) -> bool:
        return not (match_column_aliases(names, "user") and match_column_aliases(names, "time"))

    layout = Layout(find_id_column, has_header=not (items_id and items_id.isdigit()), is_preferred_sheet=is_item_sheet)
    table = conversion.reader.read_table(items, "items", layout)
    column = find_id_column(table.column_names, table.label)
    conversion.write_items(table, column, column_names.name_attributes(table.column_names, [column], False))


def _find_time_column(names: list[str], time: str | None, label: str) -> int:
    """Of a pair like `Order Date` and `Order Time`, return the date."""
    matches = sorted((normalize_name(names[index]), index) for index in match_column_aliases(names, "time"))
    if time is None and len(matches) == 2 and matches[0][0].replace("date", "time") == matches[1][0] != matches[0][0]:
        return matches[0][1]
    return find_column(names, "time", time, label)


def _join_date_and_time(table: Table, column: int) -> int | None:
    """If `column` has only the date or only the time of day, merge the other part into it and return that index."""

    def is_time_of_day(index: int) -> bool:
        return compute_match_fraction(table.sample_cells(index), TIME_OF_DAY_PATTERN) > 0.5

    keys, is_time = [normalize_name(name) for name in table.column_names], is_time_of_day(column)
    stem = re.sub("date|time(stamp)?", "", keys[column])
    nouns = ("date", "day") if is_time else ("time", "hour", "timeofday")
    aliases = [alias for noun in nouns for alias in (stem + noun, noun + stem)] + list(nouns)
    candidates = (keys.index(alias) for alias in aliases if alias in keys)
    if (other := next((index for index in candidates if is_time_of_day(index) != is_time), None)) is None:
        return None
    date, time = (other, column) if is_time else (column, other)
    if compute_match_fraction(table.sample_cells(date), r"(?!\d{9})[^:]*( 00:00:00)?") <= 0.5:
        return None  # the date column has full timestamps
    date_sql = f"replace(c{date}, ' 00:00:00', '')"  # a spreadsheet's or a DataFrame's date has this time
    joined = f"CASE WHEN {date_sql} LIKE '%:%' THEN c{date} ELSE {date_sql} || coalesce(' ' || c{time}, '') END"
    query = f"SELECT * REPLACE ({joined} AS c{column}) FROM {table.name}"
    table.database.execute(f"CREATE OR REPLACE TABLE {table.name} AS {query}")
    table.column_names[column] = f"{table.column_names[date]} + {table.column_names[time]}"
    return other


def _is_same_table(items: Input | None, log: Input) -> bool:
    if isinstance(items, str | Path) and isinstance(log, str | Path):  # a workbook has the items in another sheet
        return Path(items).resolve() == Path(log).resolve() and get_format(Path(log)) not in WORKBOOK_FORMATS
    return items is log
