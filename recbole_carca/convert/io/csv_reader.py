"""Load a delimited text file with DuckDB, and map its rows to line numbers."""

import csv
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from recbole_carca.convert.io import files
from recbole_carca.convert.io.database import Table, quote_path, quote_sql
from recbole_carca.convert.io.headers import MAX_PREAMBLE_ROWS, Layout, find_headers
from recbole_carca.errors import InputError

QUOTE_HINT = "Quote the whole cell and double the quotes inside it, or pass --literal_quotes"
_MAX_MALFORMED_ROWS = 100_000
_REASONS = {"MISSING COLUMNS": "too few cells", "TOO MANY COLUMNS": "too many cells", "UNQUOTED VALUE": "a stray quote"}


def load_csv(table: Table, file: files.File, stream: IO[str], copy_path: Path, layout: Layout, quote: str) -> Table:
    # The delimiter is the one that yields a valid header. csv.Sniffer and DuckDB's sniffer fail on title lines.
    head = list(islice(files.read_lines(stream, file), MAX_PREAMBLE_ROWS))
    candidates = [list(_parse_records(head, delimiter, quote)) for delimiter in layout.delimiters]
    headers = find_headers([[cells for _, cells in records] for records in candidates], layout, table.label)
    index, first_row, table.column_names = max(headers, key=lambda row: (-row.first_data_row, len(row.column_names)))
    table.delimiter, skipped_lines = layout.delimiters[index], candidates[index][first_row - 1][0] if first_row else 0
    line_count = files.write_text(chain(head[skipped_lines:], files.read_chunks(stream, file)), copy_path)
    files.validate_table_size(table, line_count)

    columns = {f"c{column}": "VARCHAR" for column in range(len(table.column_names))}
    relation = f"""read_csv({quote_path(copy_path)}, auto_detect = false, header = false, columns = {columns},
        delim = {quote_sql(table.delimiter)}, quote = '{quote}', escape = '{quote}', new_line = '\\n',
        max_line_size = {files.MAX_LINE_LENGTH}, buffer_size = {4 * files.MAX_LINE_LENGTH}, hive_partitioning = false,
        store_rejects = true, rejects_table = '{table.name}_rejects', rejects_scan = '{table.name}_scans',
        rejects_limit = {_MAX_MALFORMED_ROWS * len(columns)})"""
    table.create(list(columns), relation)
    query = f"SELECT line, min(error_type::VARCHAR), min(csv_line) FROM {table.name}_rejects GROUP BY line ORDER BY 1"
    rejects = table.database.execute(query).fetchall()

    @cache
    def locate_records() -> tuple[np.ndarray, np.ndarray]:
        """Return each record's first line, and a mask of the loaded records. A quoted cell can span lines."""
        if line_count == table.row_count + len(rejects):
            return skipped_lines + 1 + np.arange(line_count), np.ones(line_count, dtype=bool)
        with copy_path.open(encoding="utf-8") as copy:
            pairs = ((last_line, bool(cells)) for last_line, cells in _parse_records(copy, table.delimiter, quote))
            records = np.fromiter(chain([(0, False)], pairs), "i8,?")
        return skipped_lines + 1 + records["f0"][:-1], records["f1"][1:]

    for record_number, error_type, text in rejects:
        first_lines, is_loaded = locate_records()
        record = min(record_number, len(first_lines)) - 1
        line, is_loaded[record] = int(first_lines[record]), False
        # --skip_bad_rows does not apply to these two, which lose more than one row.
        if error_type not in _REASONS:
            raise InputError(f"{file}, line {line}: the row exceeds the limit of {files.MAX_LINE_LENGTH:,} bytes.")
        if error_type == "UNQUOTED VALUE" and "\n" in text.strip():
            raise InputError(f"{file}, line {line}: a quote is not closed, and spans later rows. {QUOTE_HINT}.")
        if len(rejects) >= _MAX_MALFORMED_ROWS:
            raise InputError(f"{file}: {_MAX_MALFORMED_ROWS:,} rows or more do not fit the header, from line {line}.")
        if text.replace(table.delimiter, "").strip():
            table.malformed_lines[line] = _REASONS[error_type]
    table.find_lines = lambda: np.extract(*reversed(locate_records()))
    return table


def _parse_records(lines: Iterable[str], delimiter: str, quote: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's last line number and its cells."""
    previous_limit = csv.field_size_limit(2**31 - 1)
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", quotechar=quote or None)
        yield from ((reader.line_num, cells) for cells in reader)
    finally:
        csv.field_size_limit(previous_limit)
