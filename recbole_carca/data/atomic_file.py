"""A strict reader of RecBole's atomic files: a cell is read as written, or rejected with its line number."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from logging import getLogger
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.utils.text import MISSING_VALUE_MARKERS, normalize_spelling

COLUMN_TYPES = ("token", "token_seq", "float", "float_seq")
MAX_FILE_BYTES = 8 * 2**30
MAX_ROWS = 100_000_000

_CHUNK_BYTES = 2**25
_ROUNDED_BY_SPREADSHEET = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")
_REPEATED_HEADER = "repeats the header. Remove the row"
_HEADER = re.compile(r":\s*token", re.IGNORECASE)

logger = getLogger(__name__)


def validate_file_size(path: Path, max_bytes: int | None = None) -> None:
    max_bytes = max_bytes or MAX_FILE_BYTES
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // 2**30} GiB. Use a smaller file.")


class AtomicFile:
    """One .inter or .item file. Quotes are ordinary characters, so an unbalanced one cannot merge rows."""

    def __init__(self, path: Path, field_separator: str = "\t", seq_separator: str = " ", encoding: str = "utf-8-sig"):
        validate_file_size(path)
        self.path = path
        self._field_separator = field_separator
        self._seq_separator = seq_separator
        self._encoding = encoding
        with self._open_text() as stream:
            lines = enumerate(stream, start=1)
            self._header_line, header = next((pair for pair in lines if _HEADER.search(pair[1])), (0, ""))
        if not header:
            raise InputError(f"{path} has no header. Its first line must give each column a type, as in item_id:token.")
        self._header_cells = header.removeprefix("\ufeff").rstrip("\n").split(field_separator)
        self.types: dict[str, str] = {}
        self._indices: dict[str, int] = {}
        for index, cell in enumerate(self._header_cells):
            if cell.strip():
                self._add_column(index, cell)

    def has_column(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, self.types)

    def find_column(self, name: str, key: str) -> str:
        """Return the header's spelling of the column `name`, ignoring case. `key` is the config key that names it."""
        for column in self.types:
            if column.casefold() == name.casefold():
                return column
        raise make_unknown_name_error("column", name, self.types, f"in {self.path}, named by {key}")

    def make_error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {message}")

    def read_columns(
        self, names: Iterable[str], required: Iterable[str] = (), categorical_ids: bool = False
    ) -> pd.DataFrame:
        """Read columns, indexed by line number. The `required` ones are ids or timestamps, and allow no empty cell.

        A missing value is "" in a token column, NaN in a float column, and empty in a sequence column.
        With `categorical_ids`, required token columns are categorical.
        """
        chunks: dict[str, list[np.ndarray]] = {name: [] for name in names}
        required = set(required)
        skipped_rows, lines = self._validate_rows(required)
        with self._open_text() as stream:
            for chunk in pd.read_csv(
                stream,
                sep=self._field_separator,
                names=range(len(self._header_cells)),
                usecols=[self._indices[name] for name in chunks],
                skiprows=skipped_rows,
                # Not "category", which infers numbers and would merge the ids 007 and 7.
                dtype={self._indices[name]: object for name in chunks if self.types[name] != "float"},
                na_filter=False,
                quoting=csv.QUOTE_NONE,
                low_memory=not self._field_separator.isascii(),  # only the C parser accepts False, which is faster
                chunksize=len(lines) * _CHUNK_BYTES // self.path.stat().st_size + 1,
            ):
                for name, arrays in chunks.items():
                    cells = chunk[self._indices[name]].set_axis(lines[chunk.index]).rename(name)
                    is_float = self.types[name] == "float"
                    arrays.append(self._parse_floats(cells, name in required) if is_float else cells.to_numpy())
        columns = {}
        for name in list(chunks):
            values = np.concatenate(chunks.pop(name))
            column = pd.Series(values, lines, values.dtype, name, copy=False)
            match self.types[name]:
                case "token":
                    column = self._parse_tokens(column, name in required)
                    column = column if categorical_ids and name in required else column.astype(object)
                case "token_seq":
                    column = column.map(self._split_sequence)
                case "float_seq":
                    column = self._parse_vectors(column)
            columns[name] = column
        return pd.DataFrame(columns, index=lines, copy=False)

    @contextmanager
    def _open_text(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self._encoding) as stream:
                yield stream
        except UnicodeError:
            with self.path.open("rb") as raw_stream:
                is_utf16 = raw_stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            hint = f"Save it as UTF-8, or set its encoding, such as --encoding={'utf-16' if is_utf16 else 'cp1252'}."
            raise InputError(f"{self.path} is not {self._encoding} text. {hint}") from None

    def _add_column(self, index: int, cell: str) -> None:
        name, _, column_type = (part.strip() for part in cell.partition(":"))
        if match := re.match(r"\w+\"?(.).*:", column_type):
            message = f"the columns are not separated by {self._field_separator!r}. "
            message += f"Save the file with tabs, or set --field_separator={match[1]!r}."
        elif not name or column_type.lower() not in COLUMN_TYPES:
            message = f"write {cell!r} as name:type, unquoted, with a type out of {COLUMN_TYPES}."
        elif self.has_column(name):
            message = f"there are two columns named {name!r}. Rename one."
        else:
            self.types[name], self._indices[name] = column_type.lower(), index
            return
        raise self.make_error(self._header_line, message)

    def _validate_rows(self, required: set[str]) -> tuple[list[int], pd.Index]:
        """Return the 0-based rows to skip and the line numbers of the others.

        pandas silently pads short rows, truncates long ones and cuts a cell at NUL, and it reports no line numbers.
        """
        separator, separator_count = self._field_separator, len(self._header_cells) - 1
        blank_characters = f"{separator} \t\n\xa0"
        line = self._header_line
        skipped_rows = list(range(line))
        with self._open_text() as stream:
            for line, text in enumerate(islice(stream, self._header_line, None), start=self._header_line + 1):
                if not text.lstrip(blank_characters):
                    skipped_rows.append(line - 1)
                elif text.count(separator) != separator_count:
                    message = f"{text.count(separator) + 1} fields where the header has {separator_count + 1}."
                    raise self.make_error(line, f"{message} Give each column one cell, with no {separator!r} in it.")
                elif "\0" in text:
                    raise self.make_error(line, "there is a NUL character. Remove it.")
                elif "E+" in text:
                    for name in sorted(required):
                        if _ROUNDED_BY_SPREADSHEET.fullmatch(
                            cell := text.split(separator)[self._indices[name]].strip()
                        ):
                            raise self.make_error(
                                line, f"{name} {cell!r} was rounded by a spreadsheet. Export it in full."
                            )
        if line - len(skipped_rows) > MAX_ROWS:
            raise InputError(f"{self.path} has more than the limit of {MAX_ROWS:,} rows. Use a subset of it.")
        if len(skipped_rows) == line:
            raise InputError(f"{self.path} has a header but no rows.")
        if skipped_count := len(skipped_rows) - 1:
            logger.info("%s: skipped %d lines that are empty or above the header", self.path.name, skipped_count)
        return skipped_rows, pd.Index(np.delete(np.arange(1, line + 1), skipped_rows), copy=False)

    def _validate_cells(self, cells: pd.Series, is_invalid: np.ndarray | pd.Series, message: str) -> None:
        if is_invalid.any():
            line = cells.index[is_invalid.argmax()]
            raise self.make_error(line, f"{cells.name} {str(cells[line])[:60]!r} {message}.")

    def _parse_tokens(self, cells: pd.Series, is_required: bool) -> pd.Series:
        codes, distinct_cells = pd.factorize(cells.to_numpy())
        merged_codes, tokens = pd.factorize(np.array([cell.strip() for cell in distinct_cells], dtype=object))
        codes = merged_codes[codes]
        if is_required:
            for token, message in (
                ("", "is missing. Fill it in"),
                ("[PAD]", "is RecBole's padding token. Rename it"),
                (self._header_cells[self._indices[str(cells.name)]], _REPEATED_HEADER),
            ):
                self._validate_cells(cells, (tokens == token)[codes], message)
        else:
            self._warn_of_spelling_variants(str(cells.name), tokens)
        return pd.Series(pd.Categorical.from_codes(codes, tokens), cells.index)

    def _warn_of_spelling_variants(self, name: str, tokens: Iterable[str]) -> None:
        """A token may be a case-sensitive code, so only the user can merge two."""
        first_spellings: dict[str, str] = {}
        for token in tokens:
            if (first := first_spellings.setdefault(normalize_spelling(token), token)) != token:
                hint = "If they mean the same, use one spelling; `convert csv` does"
                logger.warning("%s: %s has %a and %a, kept apart. %s", self.path.name, name, first, token, hint)
                return

    def _parse_floats(self, cells: pd.Series, is_required: bool) -> np.ndarray:
        """`cells` is already numeric if pandas could parse every cell of the chunk."""
        values = cells
        if cells.dtype.kind not in "iuf":
            self._validate_cells(cells, cells == self._header_cells[self._indices[str(cells.name)]], _REPEATED_HEADER)
            text = cells.astype(str).str.strip().str.lower()
            values = text.mask(text.isin(MISSING_VALUE_MARKERS))
            is_invalid = values.notna() & pd.to_numeric(values, errors="coerce").isna()
            self._validate_cells(cells, is_invalid, "is not a number. Write it like 1234.5, and a date as Unix seconds")
        numbers = values.to_numpy(np.float64)
        self._validate_cells(cells, np.isinf(numbers), "is infinite. Correct it")
        if is_required:
            self._validate_cells(cells, np.isnan(numbers), "is missing. Fill it in")
        return numbers

    def _split_sequence(self, cell: str) -> list[str]:
        # No tag or word contains "|", and many sources join tags with it.
        separator = self._seq_separator
        parts = cell.replace("|", separator).split(None if separator == " " else separator)
        return [token for part in parts if (token := part.strip())]

    def _parse_vectors(self, cells: pd.Series) -> pd.Series:
        vectors, dimension, name = [], 0, cells.name
        for line, cell in cells.items():
            try:
                parts = [] if cell.strip().lower() in MISSING_VALUE_MARKERS else self._split_sequence(cell)
                vector = np.array(parts, dtype=np.float32)
            except ValueError:
                raise self.make_error(line, f"{name} must be numbers separated by {self._seq_separator!r}.") from None
            dimension = dimension or len(vector)
            if len(vector) not in (0, dimension):
                raise self.make_error(line, f"{name} has {len(vector)} numbers, and earlier rows have {dimension}.")
            if not np.isfinite(vector).all():
                raise self.make_error(line, f"{name} holds NaN or infinity. Correct it, or empty the cell.")
            vectors.append(vector)
        return pd.Series(vectors, cells.index, dtype=object)
