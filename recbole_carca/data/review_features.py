"""Describe each item by the doc2vec vectors of its reviews."""

import hashlib
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from logging import getLogger
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from recbole_carca.data.doc2vec import train_document_vectors
from recbole_carca.errors import InputError
from recbole_carca.utils.files import write_atomically

MIN_WORD_COUNT = 5
MAX_WORDS = 200_000_000
_CACHE_FORMAT = 1  # increment it whenever the training changes
_WORD = re.compile(r"\w+(?:'\w+)*")
_CHECKSUM_BYTES = hashlib.sha256().digest_size

logger = getLogger(__name__)


def compute_review_embeddings(
    items: np.ndarray, reviews: Sequence[list[str]], n_items: int, size: int, seed: int
) -> np.ndarray:
    """Return float32 [n_items, size]: each item's mean review vector, or a row of NaN if it has none.

    Pass training interactions only: a held-out review leaks its rating. A review is used if one of its words occurs
    `MIN_WORD_COUNT` times in all reviews together. Results are cached by content in `get_cache_directory()`.

    Args:
        items: [R] the item id of each interaction.
        reviews: the tokens of each interaction's review; empty if it has none.
    """
    if (word_count := sum(map(len, reviews))) > MAX_WORDS:
        raise InputError(f"The reviews have {word_count:,} words, and the limit is {MAX_WORDS:,}. Set seq_len.")
    documents = [tokenize_text(review) for review in reviews]
    word_counts = {word: count for word, count in Counter(chain(*documents)).items() if count >= MIN_WORD_COUNT}
    # doc2vec would leave any other review at its random initialization.
    usable_rows = [row for row, words in enumerate(documents) if any(word in word_counts for word in words)]
    if not usable_rows:
        return np.full((n_items, size), np.nan, dtype=np.float32)
    items, documents = np.asarray(items, dtype=np.int64)[usable_rows], [documents[row] for row in usable_rows]

    key = hashlib.sha256(repr((_CACHE_FORMAT, n_items, size, seed)).encode())
    for item, words in zip(items.tolist(), documents, strict=True):
        key.update(f"{item} {' '.join(words)}\n".encode())
    path = get_cache_directory() / f"reviews-{key.hexdigest()[:40]}.npy"
    if (vectors := _read_cache(path)) is None:
        logger.info("Fitting doc2vec on %d reviews; the result is cached", len(documents))
        vectors = _average_by_item(items, train_document_vectors(documents, word_counts, size, seed), n_items)
        _write_cache(path, vectors)
    return vectors


def tokenize_text(tokens: Iterable[str]) -> list[str]:
    """Split tokens at punctuation and fold their case."""
    return [sys.intern(word) for word in _WORD.findall(" ".join(tokens).casefold())]


def get_cache_directory() -> Path:
    """Return $RECBOLE_CARCA_CACHE, or the platform's user cache. Its files may be deleted at any time."""
    return Path(os.environ.get("RECBOLE_CARCA_CACHE") or user_cache_path("recbole-carca", appauthor=False)).expanduser()


def _average_by_item(items: np.ndarray, vectors: np.ndarray, n_items: int) -> np.ndarray:
    sums = np.zeros((n_items, vectors.shape[1]))
    np.add.at(sums, items, vectors)
    counts = np.bincount(items, minlength=n_items)
    return (sums / np.where(counts > 0, counts, np.nan)[:, None]).astype(np.float32)


def _read_cache(path: Path) -> np.ndarray | None:
    """A cache file is a .npy file followed by its checksum, which np.load ignores."""
    with suppress(OSError, ValueError, EOFError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[:-_CHECKSUM_BYTES]).digest() == stored[-_CHECKSUM_BYTES:]:
            return np.load(io.BytesIO(stored), allow_pickle=False)
    return None


def _write_cache(path: Path, vectors: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, vectors, allow_pickle=False)
    buffer.write(hashlib.sha256(buffer.getvalue()).digest())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, lambda temporary_path: temporary_path.write_bytes(buffer.getvalue()))
    except OSError as error:
        logger.warning("Review vectors are not cached (%s). Set RECBOLE_CARCA_CACHE to a writable directory.", error)
