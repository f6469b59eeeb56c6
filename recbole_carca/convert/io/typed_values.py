"""Load typed values (Parquet, DataFrames, spreadsheet cells) as the text that a CSV file would hold."""

import json
from typing import Any

import numpy as np
import pandas as pd

from recbole_carca.convert.io.database import Table
from recbole_carca.convert.io.files import validate_table_size
from recbole_carca.convert.io.headers import Layout


def load_frame(table: Table, frame: pd.DataFrame, layout: Layout) -> Table:
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    table.column_names = [str(name) for name in frame.columns]
    layout.validate(table.column_names, table.label)
    columns = {f"c{index}": _normalize_dtype(frame.iloc[:, index]) for index in range(frame.shape[1])}
    table.database.register("frame", pd.DataFrame(columns, copy=False))
    try:
        return load_relation(table, "frame", layout)
    finally:
        table.database.unregister("frame")


def load_relation(table: Table, relation: str, layout: Layout) -> Table:
    schema = table.database.execute(f"DESCRIBE FROM {relation}").fetchall()
    table.column_names = table.column_names or [column[0] for column in schema]
    layout.validate(table.column_names, table.label)
    validate_table_size(table, table.database.execute(f"SELECT count(*) FROM {relation}").fetchall()[0][0])
    return table.create([_build_text_sql(f"#{number}", column[1]) for number, column in enumerate(schema, 1)], relation)


def format_cell(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | dict | np.ndarray):
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return json.dumps(sorted(value, key=str) if isinstance(value, set) else value, default=str, ensure_ascii=False)
    if pd.isna(value):
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 1e15 else f"{value:.16e}"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _build_text_sql(column: str, sql_type: str) -> str:
    if sql_type.endswith("]") or sql_type.startswith(("STRUCT", "MAP")):
        return f"to_json({column})::VARCHAR"
    if sql_type in ("FLOAT", "DOUBLE"):
        # One NaN makes pandas' integer ids floats. Those that lost digits get an exponent, which validation rejects.
        limit = 2**24 if sql_type == "FLOAT" else 10**15
        return f"""CASE WHEN isnan({column}) THEN NULL WHEN abs({column}) >= {limit} THEN printf('%.16e', {column})
            WHEN {column} = trunc({column}) THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"""
    return f"coalesce(try(decode({column})), hex({column}))" if sql_type == "BLOB" else f"{column}::VARCHAR"


def _normalize_dtype(column: pd.Series) -> pd.Series:
    """Convert Python objects to text, because DuckDB infers their type from a sample."""
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iubfM":
        return column.astype(np.float32) if column.dtype == np.float16 else column
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    column = column.astype(object)
    if pd.api.types.infer_dtype(column, skipna=False) == "string":
        return column
    return pd.Series([format_cell(value) for value in column], dtype=object)
