"""Find the header row, which may follow title lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recbole_carca.convert.schema_inference.column_names import is_column_alias
from recbole_carca.errors import InputError

MAX_PREAMBLE_ROWS = 100


@dataclass(frozen=True)
class Layout:
    """The expected structure of an input.

    Attributes:
        validate: takes column names and a label, and raises InputError if a required column is absent.
        has_header: if false, the column names are "1", "2", ...
        json_keys: the only keys to read from JSON records.
        is_preferred_sheet: chooses among valid sheets by their column names.
    """

    validate: Callable[[list[str], str], object]
    has_header: bool = True
    delimiters: str = ",;\t|"
    json_keys: Sequence[str] | None = None
    is_preferred_sheet: Callable[[list[str]], bool] = bool


class Header(NamedTuple):
    candidate_index: int
    first_data_row: int
    column_names: list[str]


def find_headers(candidates: Sequence[Sequence[list[str]]], layout: Layout, label: str) -> list[Header]:
    """Return the first valid header of each candidate: the first rows of a sheet, or of a file under one delimiter.

    If there is none, raise the error of the row with the most known column names.
    """
    headers, failures = [], []
    for candidate_index, rows in enumerate(candidates):
        cell_counts = [len({cell.strip() for cell in row} - {""}) for row in rows]
        for row_index, (row, cell_count) in enumerate(zip(rows, cell_counts, strict=True)):
            if not cell_count:
                continue
            names = [cell.strip() if layout.has_header else str(number) for number, cell in enumerate(row, start=1)]
            try:
                layout.validate(names, label)
            except InputError as error:
                failures.append((sum(map(is_column_alias, names)), cell_count, error))
                continue
            # A title like "Product: all" contains an alias, but has too few cells.
            if not layout.has_header or cell_count >= 3 or 2 * cell_count > max(cell_counts):
                headers.append(Header(candidate_index, row_index + layout.has_header, names))
                break
    if not headers:
        raise max(failures, key=lambda failure: failure[:2])[2] if failures else InputError(f"{label} is empty.")
    return headers
