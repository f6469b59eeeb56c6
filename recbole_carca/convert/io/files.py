"""Input files, compressed or not, and their size limits."""

import codecs
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pandas.io.common import get_handle, infer_compression
from tqdm import tqdm

from recbole_carca.convert.io.database import Table, summarize_error
from recbole_carca.errors import InputError

File = Path | zipfile.Path

MAX_BYTES = 64 * 2**30
MAX_ROWS = 200_000_000
MAX_COLUMNS = 1_000
MAX_LINE_LENGTH = 2**22
WORKBOOK_FORMATS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_CHUNK_SIZE = 2**22


def get_format(file: File) -> str:
    """Return the extension under any compression: jsonl for log.JSONL.gz."""
    suffixes = Path(file.name.lower()).suffixes
    return next((suffix[1:] for suffix in reversed(suffixes) if not infer_compression(suffix, "infer")), "")


@contextmanager
def open_input(file: File) -> Iterator[IO[bytes]]:
    if not file.exists() or file.is_dir():
        raise InputError(f"There is no file {file}. Check the path.")
    _validate_byte_count(file, file.stat().st_size if isinstance(file, Path) else 0)
    compression = infer_compression(file.name, "infer")
    if compression == "zstd":  # pandas' reader does not detect truncation
        raise InputError(f"{file} is compressed with Zstandard. Decompress it first: zstd -d {file.name}")
    try:
        with file.open("rb") as raw, get_handle(raw, "rb", compression=compression, is_text=False) as handles:
            yield handles.handle
    except InputError, UnicodeError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        if not compression or getattr(error, "errno", None):
            raise
        raise InputError(f"Cannot decompress {file}: {summarize_error(error)}. Extract it and name one file.") from None


@contextmanager
def open_text(file: File, encoding: str, flag: str) -> Iterator[IO[str]]:
    """Yield decompressed text with universal newlines. `flag` is the one that sets `encoding`."""
    with open_input(file) as stream:
        prefix = stream.read(2)
    hint = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", prefix[:1] + b"\0": "utf-16-le"}.get(prefix)
    message = f"{file} is not {encoding} text. Save it as UTF-8, or name its encoding, as in {flag} {hint or 'cp1252'}."
    if hint and not codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
        raise InputError(message)
    try:
        with open_input(file) as stream:
            yield io.TextIOWrapper(stream, encoding)
    except UnicodeError:
        raise InputError(f"{message} A workbook or an archive needs its usual extension.") from None


def is_utf8(file: File) -> bool:
    """NUL and the escape sequence ESC $ are valid UTF-8, but indicate UTF-16 and ISO-2022."""
    with suppress(UnicodeError), open_input(file) as stream:
        chunks = codecs.iterdecode(read_chunks(stream, file), "utf-8")
        return not any("\0" in text or "\x1b$" in text for text in chunks)
    return False


def read_chunks(stream: IO[Any], file: File) -> Iterator[Any]:
    total = file.stat().st_size if isinstance(file, Path) and not infer_compression(file.name, "infer") else None
    byte_count = 0
    with tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=None, delay=1) as progress:
        while chunk := stream.read(_CHUNK_SIZE):
            _validate_byte_count(file, byte_count := byte_count + len(chunk))
            progress.update(len(chunk))
            yield chunk


def read_lines(stream: IO[str], file: File) -> Iterator[str]:
    while line := stream.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"{file} has a line of over {MAX_LINE_LENGTH:,} characters. Write one row per line.")
        yield line


def write_text(chunks: Iterable[str], path: Path) -> int:
    """Write UTF-8 text with a final newline, and return its line count."""
    line_count, chunk = 0, "\n"
    with path.open("w", encoding="utf-8", newline="") as stream:
        for chunk in chunks:
            line_count += chunk.count("\n")
            stream.write(chunk)
        return line_count + (0 if chunk.endswith("\n") else stream.write("\n"))


def validate_table_size(table: Table, row_count: int) -> None:
    if not row_count:
        raise InputError(f"{table.label} has a header but no rows.")
    if row_count > MAX_ROWS:
        raise InputError(f"{table.label} exceeds the limit of {MAX_ROWS:,} rows. Use a subset.")
    if len(table.column_names) > MAX_COLUMNS:
        raise InputError(f"{table.label} exceeds the limit of {MAX_COLUMNS:,} columns. Put embeddings in a .npz file.")


def _validate_byte_count(file: File, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"{file} exceeds the limit of {MAX_BYTES // 2**30} GiB. Use a subset.")
