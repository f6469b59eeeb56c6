"""Rules for users' text that several packages share."""

import re
import unicodedata
from collections.abc import Iterable

# Lower-case spellings of a missing value, as databases, spreadsheets and data frames export it.
MISSING_VALUE_MARKERS = frozenset(
    {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "?", "[]"}
    | {"#value!", "#div/0!", "#ref!", "#name?"}
)
_TITLE_COLUMN = re.compile(r"(.*[_ ])?title|((item|product|movie|book)[_ ]?)?name", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# A spreadsheet removes quotes and spaces before it looks for a formula. A negative number is no formula.
_FORMULA = re.compile(r"""'*\s*(?!-\d+(\.\d+)?([eE][-+]?\d+)?\Z)[-=+@"]""")


def sanitize_text(text: str) -> str:
    """Remove what could send escape sequences to a terminal, break a line, or hide or reorder text.

    The zero-width joiner and non-joiner stay: Persian, Indic scripts and emoji need them.
    """
    if text.isprintable():
        return text
    text = _CONTROL_CHARACTER.sub(" ", text)
    return "".join(char for char in text if unicodedata.category(char) != "Cf" or char in "\u200c\u200d")


def escape_cell(text: str) -> str:
    """Make a TSV or CSV cell that a spreadsheet reads as text, and that stays in its row and column.

    A formula gets a leading apostrophe, as does one that has some already, so that distinct ids stay distinct.
    Control characters become Python's escape sequences. Any other text is unchanged.
    """
    text = _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)
    return f"'{text}" if _FORMULA.match(text) else text


def normalize_spelling(category: str) -> str:
    """Return a key that ignores letter case, whitespace, Unicode normal form and a trailing period."""
    return " ".join(unicodedata.normalize("NFKC", category).casefold().split()).removesuffix(".")


def find_title_column(column_names: Iterable[str]) -> str | None:
    return next(filter(_TITLE_COLUMN.fullmatch, column_names), None)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."
