"""Load a CSV, JSON, Parquet or spreadsheet file, or a DataFrame, as a table of text."""

import codecs
import csv
import re
from contextlib import AbstractContextManager
from itertools import chain
from logging import getLogger
from pathlib import Path
from typing import IO

import duckdb
import numpy as np
import pandas as pd
lazy import python_calamine

from recbole_carca.convert.io import files
from recbole_carca.convert.io.csv_reader import load_csv
from recbole_carca.convert.io.database import Table, quote_path, quote_sql, summarize_error
from recbole_carca.convert.io.files import File
from recbole_carca.convert.io.headers import MAX_PREAMBLE_ROWS, Layout, find_headers
from recbole_carca.convert.io.typed_values import format_cell, load_frame, load_relation
from recbole_carca.convert.options import Options
from recbole_carca.errors import InputError, make_unknown_name_error

type Source = str | File | pd.DataFrame

INVALID_JSON = "no valid JSON object"

logger = getLogger(__name__)


class Reader:
    """DuckDB reads copies in the staging directory, because it would treat a user's path as a glob or a URL."""

    def __init__(self, database: duckdb.DuckDBPyConnection, staging_directory: Path, options: Options) -> None:
        self.database, self._directory, self._options = database, staging_directory, options

    def read_table(self, source: Source, name: str, layout: Layout) -> Table:
        """Load `source` as the table `name`, "events" or "items". `shop.xlsx#Orders` selects a sheet."""
        if isinstance(source, pd.DataFrame):
            table = Table(self.database, name, f"The DataFrame of {name}", [], line_unit="row")
            return load_frame(table, source, layout)
        if not isinstance(source, str | File):
            raise InputError(f"The {name} must be a path or a pandas DataFrame, not a {type(source).__name__}.")
        file, sheet = Path(source).expanduser() if isinstance(source, str) else source, None
        if isinstance(file, Path) and not file.exists() and re.search(r"(?i)\.(xls\w?|ods)(\.\w+)?#", file.name):
            file_name, _, sheet = file.name.rpartition("#")
            file = file.with_name(file_name)
        logger.info("Reading %s", file)
        table, file_format = Table(self.database, name, str(file), []), files.get_format(file)
        try:
            if file_format in files.WORKBOOK_FORMATS:
                return _load_workbook(table, self._copy_file(file, name), sheet, layout)
            if file_format in ("parquet", "pq"):
                table.line_unit, path = "row", quote_path(self._copy_file(file, name))
                return load_relation(table, f"read_parquet({path}, hive_partitioning = false)", layout)
            with self.open_text(file, name) as stream:
                if file_format in ("json", "jsonl", "ndjson"):
                    return _load_json(table, file, stream, self._directory / name, layout)
                self._options.applied.add("literal_quotes")
                quote = "" if self._options.literal_quotes else '"'
                return load_csv(table, file, stream, self._directory / name, layout, quote)
        except (duckdb.InvalidInputException, duckdb.ConversionException, csv.Error) as error:
            problem = summarize_error(error).replace(str(self._directory / name), file.name)
            raise InputError(f"Cannot read {file}: {problem}. Check its extension, or export it again.") from None

    def open_text(self, file: File, name: str, default_encoding: str | None = None) -> AbstractContextManager[IO[str]]:
        """A file that is valid UTF-8 is read as such: an encoding named for the other input would garble it."""
        key = "items_encoding" if name == "items" and self._options.items_encoding else "encoding"
        encoding = getattr(self._options, key) or default_encoding or "utf-8"
        is_utf8 = codecs.lookup(encoding).name.startswith("utf-8")
        if is_utf8 or not (is_utf8 := files.is_utf8(file)):
            self._options.applied.add(key)
        flag = "--items_encoding" if name == "items" else "--encoding"
        return files.open_text(file, "utf-8-sig" if is_utf8 else encoding, flag)

    def _copy_file(self, file: File, name: str) -> Path:
        path = self._directory / f"{name}.{files.get_format(file)}"
        with files.open_input(file) as stream, path.open("wb") as copy:
            copy.writelines(files.read_chunks(stream, file))
        return path


def _load_json(table: Table, file: File, stream: IO[str], copy_path: Path, layout: Layout) -> Table:
    def find_nonblank_lines() -> np.ndarray:
        with copy_path.open("rb") as copy:
            return np.fromiter((number for number, line in enumerate(copy, start=1) if line.strip()), np.int64)

    prefix = stream.read(1024)
    line_count = files.write_text(chain([prefix], files.read_chunks(stream, file)), copy_path)
    if prefix.lstrip().startswith("["):
        json_format, table.line_unit = "'array'", "record"
    else:
        json_format, table.find_lines = "'newline_delimited', ignore_errors = true", find_nonblank_lines
    relation = f"read_json_objects({quote_path(copy_path)}, format = {json_format}, hive_partitioning = false)"
    query = f"SELECT json_keys(json) AS keys FROM {relation} GROUP BY keys ORDER BY count(*) DESC, keys"
    keys = dict.fromkeys(key for (row,) in table.database.execute(query).fetchall() for key in row or [])
    if not keys:
        raise InputError(f"{file} has no JSON records. Write one object on each line, or one array of objects.")
    table.column_names = [key for key in keys if layout.json_keys is None or key in layout.json_keys] or list(keys)
    layout.validate(table.column_names, table.label)
    files.validate_table_size(table, line_count)
    pointers = quote_sql(*("/" + key.replace("~", "~0").replace("/", "~1") for key in table.column_names))
    records = f"(SELECT json_extract_string(json, [{pointers}]) AS cells, json ^@ '{{' AS is_object FROM {relation})"
    column_count = len(table.column_names)
    table.create([*(f"cells[{index + 1}]" for index in range(column_count)), "is_object::VARCHAR"], records)
    if (is_invalid := table.fetch_array(f"c{column_count} IS DISTINCT FROM 'true'", True)).any():
        table.malformed_lines = dict.fromkeys(table.line_numbers[is_invalid].tolist(), INVALID_JSON)
    return table


def _load_workbook(table: Table, path: Path, sheet: str | None, layout: Layout) -> Table:
    file = table.label
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                raise make_unknown_name_error("sheet", sheet, workbook.sheet_names, f"in {file}")
            titles = workbook.sheet_names if sheet is None else [sheet]
            sheets = [workbook.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in titles]
    except ImportError:
        hint = 'Run pip install ".[formats]" in your clone of recbole-carca, or save it as CSV.'
        raise InputError(f"{file} needs a spreadsheet reader. {hint}") from None
    except python_calamine.CalamineError as error:
        raise InputError(f"Cannot read {file} as a workbook: {summarize_error(error)}. Save it again.") from None
    heads = [[[format_cell(cell) or "" for cell in row] for row in rows[:MAX_PREAMBLE_ROWS]] for rows in sheets]
    headers = find_headers(heads, layout, file)
    headers = [header for header in headers if layout.is_preferred_sheet(header.column_names)] or headers
    if len(headers) > 1:
        matches = [titles[header.candidate_index] for header in headers]
        raise InputError(f"{file}: the sheets {matches} all have the columns. Name one: '{file}#{matches[0]}'.")
    index, first_row, column_names = headers[0]
    line_numbers = np.arange(first_row, len(sheets[index])) + 1
    table.label, table.line_unit, table.find_lines = f"{file}, sheet {titles[index]!r}", "row", lambda: line_numbers
    return load_frame(table, pd.DataFrame(sheets[index][first_row:], columns=column_names, dtype=object), layout)
