"""What the converters of published datasets share."""

import warnings
from collections.abc import Callable, Collection, Mapping
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from recbole_carca.convert.io.database import Table
from recbole_carca.convert.io.files import File, read_lines
from recbole_carca.convert.io.headers import Layout
from recbole_carca.convert.io.typed_values import load_frame
from recbole_carca.convert.pipeline import Conversion
from recbole_carca.convert.schema_inference.column_names import ColumnSpecs, match_column_name
from recbole_carca.errors import InputError

type FilePath = str | Path
type ItemParser = Callable[[str], dict[str, Any] | None]  # a line to a record with the id first, or None for a header

MAX_ITEMS = 20_000_000
_COLUMN_TYPES = {"title": "text", "price": "number", "year": "number", "categories": "tags", "genres": "tags"}

logger = getLogger(__name__)


def read_headerless_log(
    conversion: Conversion, log: str | File, column_counts: Collection[int], line_format: str, delimiters: str
) -> Table:
    def validate(names: list[str], label: str) -> None:
        if len(names) not in column_counts:
            raise InputError(f"{label} does not have lines of {line_format}. For another layout, use `convert csv`.")

    return conversion.reader.read_table(log, "events", Layout(validate, has_header=False, delimiters=delimiters))


def convert_reviews(conversion: Conversion, log: str | File, fields: Mapping[str, str], keep_text: bool) -> None:
    """`fields` has the publisher's space-separated field names for user, item, time, rating and review."""
    aliases = {role: names.split() for role, names in fields.items() if keep_text or role != "review"}

    def find_fields(names: list[str], label: str) -> dict[str, int]:
        indices = {}
        for role, keys in aliases.items():
            if matches := [index for key in keys for index in match_column_name(names, key)]:
                indices[role] = matches[0]
            elif role != "rating":
                raise InputError(f"{label} has no field {' or '.join(keys)}. Name the publisher's file of reviews.")
        return indices

    layout = Layout(find_fields, json_keys=[*keys for keys in aliases.values()])
    table = conversion.reader.read_table(log, "events", layout)
    indices = find_fields(table.column_names, table.label)
    optional_columns = (("rating", "number"), ("review", "text"))
    columns: ColumnSpecs = {indices[spec[0]]: spec for spec in optional_columns if spec[0] in indices}
    conversion.write_interactions(table, (indices["user"], indices["item"], indices["time"]), columns)


def convert_metadata(conversion: Conversion, file: File, parse_item: ItemParser, encoding: str | None = None) -> None:
    logger.info("Reading %s", file)
    records = []
    line_numbers: list[int] = []
    table = Table(conversion.reader.database, "items", str(file), [], lambda: np.array(line_numbers))
    # Amazon's 2014 literals have invalid escape sequences, which raise SyntaxWarning.
    with conversion.reader.open_text(file, "items", encoding) as stream, warnings.catch_warnings(action="ignore"):
        lines = tqdm(read_lines(stream, file), unit=" items", leave=False, disable=None, delay=1)
        for line_number, line in enumerate(lines, start=1):
            if line_number > MAX_ITEMS:
                raise InputError(f"{file} exceeds the limit of {MAX_ITEMS:,} items. Use one category's file.")
            try:
                if line.strip() and (record := parse_item(line.strip())):
                    records.append(record)
                    line_numbers.append(line_number)
            except ValueError, SyntaxError, KeyError, TypeError, AttributeError, RecursionError, MemoryError:
                table.malformed_lines[line_number] = "no item in the publisher's format"
                if not records and len(table.malformed_lines) > 100:
                    break
    if not records:
        raise InputError(f"{file} has no item in the publisher's format. Name the publisher's file of metadata.")
    load_frame(table, pd.DataFrame(records, dtype=object), Layout(lambda names, label: None))
    columns: ColumnSpecs = {
        index: (name, _COLUMN_TYPES.get(name, "category"))
        for index, name in enumerate(table.column_names)
        if index and table.sample_cells(index)
    }
    conversion.write_items(table, 0, columns, keep_first_duplicate=True)
