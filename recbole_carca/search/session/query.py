"""Keyword queries over item titles and categories."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.search.data.catalog import SearchCatalog

MAX_QUERY_CHARACTERS = 1000

_WORD = re.compile(r"[^\W_]+")


class QueryIndex:
    def __init__(self, catalog: SearchCatalog) -> None:
        self._n_items = len(catalog)
        self._columns = {
            str(name).casefold(): _build_inverted_index(texts.tolist()) for name, texts in catalog.texts.items()
        }

    def match_items(self, query: str) -> np.ndarray:
        """Return the [N] mask of the items that contain every word. `column:word` restricts a word to one column."""
        if len(query) > MAX_QUERY_CHARACTERS:
            raise InputError(f"The query is longer than {MAX_QUERY_CHARACTERS} characters. Shorten it.")
        if query.strip() and not self._columns:
            raise InputError("The items have no titles or categories to search. Omit the query.")
        match_mask = np.ones(self._n_items, dtype=bool)
        for term in query.split():
            name, colon, rest = term.partition(":")
            # Titles contain colons too: "Wars:" is a word, not a column prefix.
            has_column_prefix = colon and name.casefold() in self._columns
            columns = [self._columns[name.casefold()]] if has_column_prefix else list(self._columns.values())
            for word in _tokenize_text(rest if has_column_prefix else term):
                matching_items = [item for column in columns for item in column.get(word, [])]
                if not matching_items:
                    # Fuzzy matching against the whole vocabulary of a large catalog would take seconds.
                    similar_words = {
                        indexed_word for column in columns for indexed_word in column if indexed_word[:2] == word[:2]
                    }
                    raise make_unknown_name_error("word", word, similar_words, "in the query: no item has it")
                match_mask &= np.bincount(matching_items, minlength=self._n_items) > 0
        if not match_mask.any():
            raise InputError(f"No item has all the words of the query {query!r}. Use fewer.")
        return match_mask


def _build_inverted_index(texts: list[str]) -> dict[str, list[int]]:
    items = defaultdict(list)
    for item, text in enumerate(texts):
        for word in _tokenize_text(text):
            items[word].append(item)
    return dict(items)


def _tokenize_text(text: str) -> list[str]:
    """Fold case and accents, and split at punctuation and at underscores, which encode spaces in categories."""
    if not text.isascii():
        text = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return _WORD.findall(text.casefold())
