"""Drop or reject rows by their ids, timestamps and interaction counts, and record each reason."""

from collections import Counter

import numpy as np
import pandas as pd

from recbole_carca.convert.io.csv_reader import QUOTE_HINT
from recbole_carca.convert.io.database import Table, quote_sql
from recbole_carca.convert.io.reader import INVALID_JSON
from recbole_carca.convert.schema_inference.timestamps import Timestamps
from recbole_carca.errors import InputError
from recbole_carca.utils.outliers import find_missing_ids
from recbole_carca.utils.timestamps import find_outlier_timestamps

_MAX_SECONDS = 9e9  # the largest magnitude that training reads as a date
_ROUNDED_ID = r"^-?\d(([.,]\d+)?E\+\d\d|\.\d{16}e\+\d\d|(\.\d+)?e\+(1[5-9]|[2-9]\d))$"
_EXPORT_HINT = "Export the column as text"
_INVALID_IDS = [
    (r"\pC", "an id with a tab, a line break or a hidden character", "Remove the character"),
    (r"^\[PAD\]$", "an id that RecBole uses for padding", "Rename it"),
    (_ROUNDED_ID, "an id that was rounded as a number", _EXPORT_HINT),
]


class RowStatus:
    """The first reason that applies to each dropped row of a table."""

    def __init__(self, table: Table, skip_bad_rows: bool) -> None:
        self.table, self._skip_bad_rows = table, skip_bad_rows
        self._reasons = ["kept"]
        self._reason_codes = np.zeros(table.row_count, dtype=np.int16)
        self._unloaded_lines = dict(table.malformed_lines)
        if self._unloaded_lines and not skip_bad_rows:
            line, reason = next(iter(self._unloaded_lines.items()))
            hint = {
                "too many cells": f"Quote any cell that contains {table.delimiter!r}",
                "too few cells": f"The header has {len(table.column_names)}",
                "a stray quote": QUOTE_HINT,
            }.get(reason, "Correct it")
            message = f"{table.label}, {table.line_unit} {line}: there is a row with {reason}. {hint}"
            raise _make_row_error(message, len(self._unloaded_lines))
        cells = ", ".join(f"c{column}" for column in range(len(table.column_names)))
        is_empty = table.fetch_array(f"coalesce({cells}) IS NULL", True)
        if INVALID_JSON in self._unloaded_lines.values():  # such lines are loaded, as rows of NULL
            self.drop_rows(np.isin(table.line_numbers, list(self._unloaded_lines)), INVALID_JSON)
            self._unloaded_lines = {}
        self.drop_rows(is_empty, "empty row")

    @property
    def is_kept(self) -> np.ndarray:
        return self._reason_codes == 0

    def drop_rows(self, mask: np.ndarray, reason: str) -> None:
        if (mask := mask & self.is_kept).any():
            if reason not in self._reasons:
                self._reasons.append(reason)
            self._reason_codes[mask] = self._reasons.index(reason)

    def reject_rows(self, mask: np.ndarray, column: int, reason: str, hint: str) -> None:
        """Raise for invalid rows, or drop them under `skip_bad_rows`."""
        table, rows = self.table, np.flatnonzero(mask & self.is_kept)
        if len(rows) and not self._skip_bad_rows:
            cell = f"{table.fetch_cell(rows[0], column)!r} in the column {table.column_names[column]!r}"
            raise _make_row_error(f"{table.format_location(rows[0])}: {reason}: {cell}. {hint}", len(rows))
        self.drop_rows(mask, reason)

    def validate_not_empty(self) -> None:
        if not self.is_kept.any():
            reasons = "; ".join(f"{reason} ({count:,})" for reason, count in self.count_dropped_rows().items())
            raise InputError(f"No row of {self.table.label} is left: {reasons}. Check the columns and the filter.")

    def count_dropped_rows(self) -> dict[str, int]:
        counts = dict(zip(self._reasons[1:], np.bincount(self._reason_codes)[1:].tolist(), strict=True))
        return {**Counter(self._unloaded_lines.values()), **counts}

    def list_dropped_rows(self) -> pd.DataFrame:
        """Return the line and the reason of each dropped row, in file order."""
        rows, unloaded = np.flatnonzero(self._reason_codes), self._unloaded_lines
        reasons = pd.Index([*self._reasons, *sorted(set(unloaded.values()))])
        lines = np.append(self.table.line_numbers[rows] if len(rows) else rows, np.fromiter(unloaded, np.int64))
        codes = np.append(self._reason_codes[rows], reasons.get_indexer(list(unloaded.values())).astype(np.int16))
        order = np.argsort(lines, kind="stable")
        return pd.DataFrame({"line": lines[order], "reason": pd.Categorical.from_codes(codes[order], reasons)})


class IdColumn:
    """Ids stay text. `codes` indexes the table `distinct_ids`, and is -1 for an empty cell."""

    def __init__(self, table: Table, column: int, role: str) -> None:
        self.column, self._table, self._role = column, table, role
        name = f"{table.name}_{role}s"
        self.distinct_ids = Table(table.database, name, table.label, ["id"])
        query = f"SELECT DISTINCT c{column} AS id FROM {table.name} WHERE id IS NOT NULL"
        table.database.execute(f"CREATE TABLE {name} AS {query}")
        query = f"SELECT t.rowid::INTEGER, d.rowid::INTEGER FROM {table.name} t JOIN {name} d ON c{column} = id"
        self.codes = table.scatter_values(query, np.full(table.row_count, -1, dtype=np.int32))

    def match_rows(self, condition: str) -> np.ndarray:
        """Return a row mask. `condition` is SQL on `id`, and is evaluated once per distinct id."""
        return np.append(self.distinct_ids.fetch_array(condition, False), False)[self.codes]

    def find_repeated_headers(self) -> np.ndarray:
        name = self._table.column_names[self.column]  # without a header it is a position, which is also a valid id
        return self.match_rows("false" if name.isdigit() else f"lower(id) = lower({quote_sql(repr(name)[1:-1])})")

    def validate_ids(self, status: RowStatus) -> None:
        status.drop_rows(self.codes < 0, f"no {self._role}")
        status.drop_rows(self._find_missing_markers(), f"a missing-value marker as the {self._role}")
        for pattern, reason, hint in _INVALID_IDS:
            status.reject_rows(self.match_rows(f"regexp_matches(id, {quote_sql(pattern)})"), self.column, reason, hint)

    def list_warnings(self) -> list[str]:
        key = r"nfc_normalize(lower(regexp_replace(ltrim(id, '0'), '\.0$', '')))"
        pairs = f"SELECT [min(id), max(id)] AS pair FROM {self.distinct_ids.name} GROUP BY {key} HAVING count(*) > 1"
        [(count, example)] = self._table.database.execute(f"SELECT count(*), min(pair) FROM ({pairs})").fetchall()
        return [f"{count:,} {self._role} ids have a near-duplicate, and stay distinct: {example}."] if count else []

    def _find_missing_markers(self) -> np.ndarray:
        ids = pd.Index(self.distinct_ids.fetch_array("id", ""), dtype=object)
        row_counts = np.bincount(self.codes[self.codes >= 0], minlength=len(ids))
        return np.append(find_missing_ids(ids, row_counts, self._role == "user"), False)[self.codes]


def validate_timestamps(status: RowStatus, column: int, timestamps: Timestamps) -> None:
    """Drop missing and outlier timestamps, reject invalid ones, and round dates to microseconds."""
    table, cell = status.table, f"c{column}"
    is_invalid = ~(np.abs(timestamps.values) <= (_MAX_SECONDS if timestamps.are_dates else 2**53))
    if (is_invalid & status.is_kept).any():
        status.drop_rows(table.find_missing_cells(column), "no time")
    is_rounded = rf"contains({cell}, 'E+') AND regexp_full_match({cell}, '\d([.,]\d{{1,5}})?E\+\d\d')"
    status.reject_rows(table.fetch_array(is_rounded, False), column, "a time that a spreadsheet rounded", _EXPORT_HINT)
    if timestamps.are_dates:
        seconds = np.where(status.is_kept, timestamps.values, np.nan)
        status.drop_rows(find_outlier_timestamps(seconds), "an outlier date")
    hint = "Correct it, or pass --time_format: s, ms, order, or a pattern like '%d.%m.%Y %H:%M'"
    status.reject_rows(is_invalid, column, "an unreadable time", hint)
    if timestamps.are_dates:
        timestamps.values = np.round(np.where(is_invalid, 0, timestamps.values), 6)


def filter_by_count(status: RowStatus, users: np.ndarray, items: np.ndarray, min_count: int, is_k_core: bool) -> None:
    """Drop users and items with fewer than `min_count` interactions: once, or to a fixed point if `is_k_core`."""
    rows = np.flatnonzero(status.is_kept)
    has_rare_user, has_rare_item = np.zeros((2, len(users)), dtype=bool)
    users, items = users[rows], items[rows]
    while len(rows):
        user_mask, item_mask = (np.bincount(users) < min_count)[users], (np.bincount(items) < min_count)[items]
        has_rare_user[rows[user_mask]], has_rare_item[rows[item_mask]] = True, True
        is_kept = ~(user_mask | item_mask)
        if not is_k_core or is_kept.all():
            break
        rows, users, items = rows[is_kept], users[is_kept], items[is_kept]
    status.drop_rows(has_rare_user, f"user with fewer than {min_count} events")
    status.drop_rows(has_rare_item, f"item with fewer than {min_count} events")


def _make_row_error(message: str, row_count: int) -> InputError:
    rows = "this row" if row_count == 1 else f"all {row_count:,} such rows"
    return InputError(f"{message}. To drop {rows}, pass --skip_bad_rows.")
