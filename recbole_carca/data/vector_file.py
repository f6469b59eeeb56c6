"""Item vectors as NAME.COLUMN.npz beside the atomic files: the arrays `ids` and `vectors`, never a pickle."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recbole_carca.errors import InputError
from recbole_carca.utils.files import write_atomically

MAX_BYTES = 16 * 2**30
MAX_DIMENSION = 65_536

_SAVE_HINT = "Write it with numpy.savez(path, ids=numpy.array(ids, dtype=str), vectors=matrix_of_numbers)."


def find_vector_files(directory: Path, dataset: str) -> dict[str, Path]:
    """Return a dataset's vector files by column name."""
    pattern = re.compile(rf"{re.escape(dataset)}\.([^.]+)\.(?i:npz)")
    return {match[1]: path for path in sorted(directory.iterdir()) if (match := pattern.fullmatch(path.name))}


def read_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """Return N distinct ids and their [N, D] float32 vectors. A row of NaN stands for a missing vector."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            if not {"ids", "vectors"} <= set(arrays):
                raise ValueError(f"it needs the arrays 'ids' and 'vectors', and has {list(arrays)}")
            ids, vectors = arrays["ids"], arrays["vectors"]
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a vector file: {error}. {_SAVE_HINT}") from None
    return _validate_arrays(ids, vectors, path)


def get_new_vector_path(directory: Path, dataset: str, column: str, overwrite: bool) -> Path:
    if not re.fullmatch(r"\w{1,64}", column):
        raise InputError(f"The column name {column!r} must be up to 64 letters, digits and underscores.")
    for name, path in find_vector_files(directory, dataset).items():
        if name.casefold() == column.casefold():
            if overwrite:
                return path
            raise InputError(f"{path} exists. Choose another --column, or replace it with --overwrite.")
    return directory / f"{dataset}.{column}.npz"


def save_vectors(path: Path, ids: ArrayLike, vectors: ArrayLike) -> None:
    try:
        arrays = np.array(np.asarray(ids).tolist()), np.asarray(vectors)  # pandas holds text as objects
    except ValueError:
        raise InputError(f"{path}: the vectors differ in length. Give each item the same number of values.") from None
    tokens, rows = _validate_arrays(*arrays, path)

    def write_archive(temporary_path: Path) -> None:
        with temporary_path.open("wb") as stream:  # given a path, NumPy would append .npz to it
            np.savez(stream, ids=np.array(tokens), vectors=rows)

    write_atomically(path, write_archive)


def _validate_arrays(ids: np.ndarray, vectors: np.ndarray, path: Path) -> tuple[list[str], np.ndarray]:
    if ids.ndim != 1 or ids.dtype.kind not in "USiu":
        raise InputError(f"{path}: ids must be one row of text or integers, not {ids.dtype} {ids.shape}.")
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiub" or len(vectors) != len(ids) or not vectors.size:
        actual = f"{vectors.dtype} {vectors.shape}"
        raise InputError(f"{path}: vectors must be numbers, a row for each of the {len(ids)} ids, not {actual}.")
    if vectors.shape[1] > MAX_DIMENSION:
        raise InputError(f"{path}: the dimension exceeds the limit of {MAX_DIMENSION:,}. Reduce it, such as by PCA.")
    tokens = [
        (item_id.decode(errors="replace") if isinstance(item_id, bytes) else str(item_id)).strip()
        for item_id in ids.tolist()
    ]
    if (is_duplicate := pd.Index(tokens).duplicated()).any():
        raise InputError(f"{path}: the id {tokens[is_duplicate.argmax()]!r} has two rows. Keep one.")
    with np.errstate(over="ignore", invalid="ignore"):
        vectors = vectors.astype(np.float32, copy=False)
        row_sums = vectors.sum(axis=1, dtype=np.float64)  # finds invalid rows without a mask as large as the matrix
    for row in np.flatnonzero(~np.isfinite(row_sums)):
        if not np.isnan(vectors[row]).all():
            raise InputError(f"{path}: the vector of {tokens[row]!r} holds NaN or infinity. Correct it, or drop it.")
    return tokens, vectors
