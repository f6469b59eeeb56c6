"""The text files and feature matrices of the CARCA authors."""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_carca.convert.io.database import Table, summarize_error
from recbole_carca.convert.pipeline import Conversion, open_conversion
from recbole_carca.convert.sources.common import read_headerless_log
from recbole_carca.convert.summary import Column, Summary
from recbole_carca.data.vector_file import MAX_BYTES, save_vectors
from recbole_carca.errors import InputError


def convert_carca(
    log: str | Path, name: str, out: str | Path, *, features: str | Path | None = None, **options: Any
) -> Summary:
    """Convert lines of `user item time` (NAME_cxt.txt), or of `user item` in order (NAME.txt).

    `features` is the item matrix saved as .npy, whose first row is that of item 1.
    """
    with open_conversion(name, out, options, log, features) as conversion:
        matrix = None if features is None else _load_matrix(Path(features).expanduser())
        table = read_headerless_log(conversion, log, [2, 3], "user item time", " \t")
        has_timestamps = len(table.column_names) > 2 and bool(table.sample_cells(2))
        conversion.write_interactions(table, (0, 1, 2 if has_timestamps else None), {})
        if matrix is not None:
            _write_features(conversion, table, matrix, str(features))
    return conversion.summary


def _load_matrix(path: Path) -> np.ndarray:
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError) as error:
        raise InputError(
            f"{path} is not a .npy file of numbers: {summarize_error(error)}. The authors' .dat files are pickles, "
            "which can run code. If you trust yours, load it yourself and numpy.save it as float32."
        ) from None
    if matrix.ndim != 2 or 4 * matrix.size > MAX_BYTES:
        raise InputError(f"{path} must be a matrix of up to {MAX_BYTES // 2**30} GiB, but has shape {matrix.shape}.")
    return matrix


def _write_features(conversion: Conversion, table: Table, matrix: np.ndarray, label: str) -> None:
    (row,) = table.fetch_row("min(rowid)", r"NOT regexp_full_match(c1, '[1-9]\d{0,9}')")
    if row is not None:
        item = table.fetch_cell(row, 1)
        raise InputError(f"{table.format_location(row)}: the item {item!r} is not a row number of {label}, from 1.")
    (max_id,) = table.fetch_row("max(c1::BIGINT)")
    if len(matrix) == max_id + 1 and not matrix[0].any():  # the padding row that the authors' code adds
        matrix = matrix[1:]
    if len(matrix) != max_id:
        raise InputError(f"{label} has {len(matrix):,} rows, but the largest item id is {max_id:,}.")
    save_vectors(conversion.get_path("features.npz"), np.arange(1, max_id + 1), matrix)
    conversion.summary.item_columns.append(Column("features", Path(label).name, "vector", 1.0))
