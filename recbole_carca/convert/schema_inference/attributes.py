"""SQL expressions that convert a column of each type to an atomic column."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_carca.convert.io.database import Table, quote_sql
from recbole_carca.convert.options import Options
from recbole_carca.convert.schema_inference import column_types
from recbole_carca.convert.schema_inference.column_types import CODE_NAMES, NUMBER_PATTERNS
from recbole_carca.convert.schema_inference.timestamps import DATE_ORDERS, parse_timestamps
from recbole_carca.errors import InputError
from recbole_carca.utils.text import MISSING_VALUE_MARKERS, normalize_spelling

_MAX_CATEGORIES = 200_000  # a column with more holds identifiers, which are case-sensitive
_MAX_SPELLING_VARIANTS = 1_000


@dataclass
class Attribute:
    """An output column. `sql` computes its atomic cell, and is NULL where the input is missing or invalid."""

    column: int
    name: str
    type: str
    sql: str
    is_inferred: bool
    note: str

    def find_invalid_cells(self, table: Table) -> np.ndarray:
        return table.fetch_array(f"({self.sql}) IS NULL", True) & ~table.find_missing_cells(self.column)


def build_attribute(table: Table, column: int, name: str, column_type: str | None, options: Options) -> Attribute:
    """Infer `column_type` if it is None. An unusable column gets the type "skip"."""
    sample, cell, reason = table.sample_cells(column), f"c{column}", ""
    cells = [unicodedata.normalize("NFKC", text) for text in sample if text.lower() not in MISSING_VALUE_MARKERS]
    sql, note, is_inferred = _build_cleanup_sql(cell), "", column_type is None
    if column_type is None:
        column_type, reason = column_types.infer_column_type(name, cells)
        if not sample:
            column_type = "skip"
        elif not table.column_names[column]:
            column_type, reason = "skip", "it has no name"
    if column_type == "number":
        options.applied.add("decimal")
        sql = _build_number_sql(cell, options.decimal or _infer_decimal_mark(table, column, cells))
    elif column_type == "date":
        try:
            sql = _add_date_column(table, column, options)
        except InputError:
            if not is_inferred:
                raise
            column_type, reason = "skip", "its order of day and month is ambiguous (pass --time_format dmy or mdy)"
    elif column_type == "vector":
        lengths = column_types.count_vector_lengths(cells)
        sql = _build_vector_sql(cell, max(lengths, key=lengths.__getitem__, default=0))
    elif column_type == "tags":
        split_sql = f"string_split({cell}, '{column_types.infer_tag_separator(cells)}')"
        tags = _build_list_sql(cell) if column_types.is_list_column(cells) else split_sql
        token = f"regexp_replace({_build_cleanup_sql('tag')}, '[ |]+', '_', 'g')"
        sql = f"nullif(array_to_string(list_transform({tags}, lambda tag: {token}), ' '), '')"
    elif column_type == "text":
        text = f"array_to_string({_build_list_sql(cell)}, ' ')" if column_types.is_list_column(cells) else cell
        sql = _build_cleanup_sql(f"regexp_replace({text}, '</?[a-zA-Z][^<>]*>|&nbsp;', ' ', 'g')")
    elif column_type == "category" and (variants := _find_spelling_variants(table, column, name)):
        sql = f"coalesce(MAP([{quote_sql(*variants)}], [{quote_sql(*variants.values())}])[{sql}], {sql})"
        variant, canonical = (text[:40] for text in next(iter(variants.items())))
        note = f"{len(variants):,} spellings in {name} are merged with others, as {variant!r} with {canonical!r}."
    if reason:
        outcome = "skipped" if column_type == "skip" else f"read as a {column_type}"
        note = f"{name} is {outcome}, because {reason}. --types {name}=TYPE overrides this. {note}".rstrip()
    return Attribute(column, name, column_type, sql, is_inferred, note)


def _add_date_column(table: Table, column: int, options: Options) -> str:
    """Store a column's Unix seconds in a new column of `table`, and return SQL that reads it."""
    order = options.time_format if options.time_format in DATE_ORDERS else None
    dates = parse_timestamps(table, column, ~table.find_missing_cells(column), order, column_types.MIN_MATCH_FRACTION)
    if order and DATE_ORDERS[order] in dates.description:
        options.applied.add("time_format")
    table.database.register("dates", pd.DataFrame({f"date{column}": dates.values}))  # DuckDB reads NaN as NULL
    table.database.execute(f"CREATE OR REPLACE TABLE {table.name} AS FROM {table.name} POSITIONAL JOIN dates")
    return f"date{column}"


def _find_spelling_variants(table: Table, column: int, name: str) -> dict[str, str]:
    """Map categories like "ACME" and "Acme." to their most frequent spelling."""
    if CODE_NAMES.fullmatch(name) or table.fetch_row(f"approx_count_distinct(c{column})")[0] > _MAX_CATEGORIES:
        return {}
    counts = f"SELECT c{column}, count(*) AS frequency, min(rowid) AS first_row FROM {table.name} GROUP BY ALL"
    query = f"SELECT {_build_cleanup_sql(f'c{column}')} AS text FROM ({counts}) WHERE text IS NOT NULL"
    canonical_spellings: dict[str, str] = {}
    variants: dict[str, str] = {}
    for (text,) in table.database.execute(f"{query} ORDER BY frequency DESC, first_row").fetchall():
        canonical = canonical_spellings.setdefault(normalize_spelling(text), text)
        if canonical != text and len(variants) < _MAX_SPELLING_VARIANTS:
            variants[text] = canonical
    return variants


def _infer_decimal_mark(table: Table, column: int, cells: list[str]) -> str:
    cell = f"c{column}"
    point, comma = (column_types.compute_match_fraction(cells, pattern) for pattern in NUMBER_PATTERNS.values())
    if point == comma:  # the sample is inconclusive: scan the whole column
        counts = (f"count(*) FILTER ({cell} SIMILAR TO {quote_sql(pattern)})" for pattern in NUMBER_PATTERNS.values())
        point, comma = table.fetch_row(", ".join(counts), f"contains({cell}, ',') OR contains({cell}, '.')")
    if point != comma or not point:
        return "point" if point >= comma else "comma"
    # A point is a decimal point, except in the semicolon-delimited files of locales that write 1.234,5.
    ambiguous_marks = ",." if table.delimiter == ";" else ","
    (row,) = table.fetch_row("min(rowid)", rf"regexp_matches({cell}, '\d[{ambiguous_marks}]\d')")
    if row is not None:
        raise InputError(
            f"{table.format_location(row)}: {table.fetch_cell(row, column)!r} in the column "
            f"{table.column_names[column]!r} is ambiguous. Pass --decimal point or comma, or another type in --types."
        )
    return "point"


def _build_cleanup_sql(text: str) -> str:
    """Replace newlines, control characters and terminal escape sequences with spaces."""
    cleaned = rf"trim(regexp_replace({text}, '(\x1b\[[0-9;]*m|[\p{{Cc}}\pZ])+', ' ', 'g'))"
    return f"nullif(CASE WHEN regexp_matches({text}, '[^!-~]') THEN nfc_normalize({cleaned}) ELSE {text} END, '')"


def _build_list_sql(cell: str) -> str:
    """Parse a JSON array or a Python list literal."""
    return f"""CASE WHEN {cell} ^@ '[' AND json_valid({cell}) THEN json_extract_string({cell}, '$[*]')
        ELSE coalesce(try_cast({cell} AS VARCHAR[]), [{cell}]) END"""


def _build_number_sql(cell: str, decimal: str) -> str:
    mark, other_mark = ".," if decimal == "point" else ",."
    halfwidth = f"translate({cell}, '０１２３４５６７８９．，－−￥', '0123456789.,--¥')"
    decorations = quote_sql(f"{column_types.UNIT_PATTERN}|[{column_types.GROUP_SEPARATORS}{other_mark}]")
    digits = f"replace(regexp_replace({halfwidth}, {decorations}, '', 'g'), ',', '.')"
    return rf"""CASE WHEN regexp_full_match({cell}, '-?\d{{1,30}}([{mark}]\d+)?') THEN replace({cell}, ',', '.')
        WHEN regexp_full_match({halfwidth}, {quote_sql(NUMBER_PATTERNS[decimal])})
            AND isfinite(try_cast({digits} AS DOUBLE)) THEN {digits} END"""


def _build_vector_sql(cell: str, length: int) -> str:
    numbers = f"string_split_regex(trim({cell}, '[](){{}} \t\n'), '{column_types.VECTOR_SEPARATOR}')"
    finite = f"list_filter({numbers}, lambda number: isfinite(try_cast(number AS FLOAT)))"
    return f"CASE WHEN len({numbers}) = {length} AND len({finite}) = {length} THEN array_to_string({numbers}, ' ') END"
