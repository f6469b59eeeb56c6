"""Atomic writes and checksums."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from safetensors import SafetensorError


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Replace `path` with the file that `write` creates. A kill, a power loss or a full disk keeps the old content."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        write(temporary_path)
        with temporary_path.open("rb+") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    except (OSError, SafetensorError) as error:
        raise OSError(f"Cannot write {path}: {error}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def list_changed_files(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Return the names that were added, removed or changed between two sets of file digests."""
    return sorted({name for name, _ in before.items() ^ after.items()})
