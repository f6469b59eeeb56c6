"""The DuckDB database that holds the input tables during a conversion."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from recbole_carca.errors import InputError
from recbole_carca.utils.text import MISSING_VALUE_MARKERS

_SAMPLE_SIZE = 2_000
_CONFIG: dict[str, Any] = {
    "memory_limit": "800MB",  # larger tables spill to the staging directory
    "threads": min(os.cpu_count() or 1, 4),  # each needs buffers within that limit
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


@contextmanager
def open_database(staging_directory: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with duckdb.connect(config={**_CONFIG, "temp_directory": str(staging_directory / "spill")}) as database:
            database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
            yield database
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise InputError(f"Out of disk space or memory: {summarize_error(error)}. Free space under --out.") from None
    except RuntimeError as error:
        if "Query interrupted" in str(error):  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from None
        raise


def quote_sql(*values: object) -> str:
    """Return comma-separated SQL string literals."""
    return ", ".join("'" + str(value).replace("'", "''") + "'" for value in values)


def quote_path(path: Path) -> str:
    """Return a literal that DuckDB's readers do not expand as a glob."""
    return quote_sql("".join(f"[{char}]" if char in "[*?" else char for char in path.as_posix()))


def summarize_error(error: Exception) -> str:
    return repr(str(error).partition("\n")[0][:300])[1:-1]


@dataclass
class Table:
    """An input's rows in file order, as trimmed text or NULL in the columns c0, c1, ...

    Attributes:
        label: the input's name in messages.
        find_lines: returns each row's line number. It may read the file again, so it is called on demand.
        line_unit: "line", "row" or "record".
        malformed_lines: the reason for each line that could not be parsed.
    """

    database: duckdb.DuckDBPyConnection
    name: str
    label: str
    column_names: list[str]
    find_lines: Callable[[], np.ndarray] | None = None
    line_unit: str = "line"
    malformed_lines: dict[int, str] = field(default_factory=dict)
    delimiter: str = ""

    @cached_property
    def row_count(self) -> int:
        return self.fetch_row("count(*)")[0]

    @cached_property
    def line_numbers(self) -> np.ndarray:
        return self.find_lines() if self.find_lines else np.arange(1, self.row_count + 1)

    def create(self, expressions: list[str], relation: str) -> Table:
        columns = ", ".join(f"nullif(trim({sql}), '') AS c{index}" for index, sql in enumerate(expressions))
        self.database.execute(f"CREATE TABLE {self.name} AS SELECT {columns} FROM {relation}")
        return self

    def format_location(self, row: int | np.integer) -> str:
        return f"{self.label}, {self.line_unit} {self.line_numbers[row]}"

    def fetch_row(self, expressions: str, condition: str = "true") -> tuple[Any, ...]:
        return self.database.execute(f"SELECT {expressions} FROM {self.name} WHERE {condition}").fetchall()[0]

    def fetch_cell(self, row: int | np.integer, column: int) -> str:
        return (self.fetch_row(f"c{column}", f"rowid = {row}")[0] or "")[:60]

    def fetch_array(self, expression: str, null_value: Any) -> np.ndarray:
        (values,) = self.database.execute(f"SELECT {expression} FROM {self.name}").fetchnumpy().values()
        return np.ma.filled(values, null_value)

    def find_missing_cells(self, column: int) -> np.ndarray:
        return self.fetch_array(f"lower(c{column}) IN ({quote_sql(*MISSING_VALUE_MARKERS)})", True)

    def sample_cells(self, column: int) -> list[str]:
        """Return a deterministic uniform sample of a column's non-null cells."""
        step = self.fetch_row(f"count(c{column})")[0] // _SAMPLE_SIZE + 1
        query = f"SELECT c{column} FROM {self.name} WHERE c{column} IS NOT NULL AND hash(rowid) % {step} = 0"
        return [cell for (cell,) in self.database.execute(query).fetchall()]

    def scatter_values(self, query: str, output: np.ndarray) -> np.ndarray:
        """Store the (row, value) pairs of `query`, which a join returns in any order, in `output`."""
        rows, values = self.database.execute(query).fetchnumpy().values()
        output[np.asarray(rows)] = values
        return output
