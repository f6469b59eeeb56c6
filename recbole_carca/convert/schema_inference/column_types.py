"""Infer a column's type from its name and a sample of its cells."""

import re
from collections import Counter
from statistics import median

from recbole_carca.convert.schema_inference.timestamps import ISO_PATTERN, is_text_date
from recbole_carca.utils.text import find_title_column

MIN_MATCH_FRACTION = 0.9
CODE_NAMES = re.compile(r"(.*_)?(id|no|code|zip|zipcode|postcode|sku|ean|upc|isbn|gtin|phone|url|link|image|img|photo)")
_CATEGORY_NAMES = re.compile(
    r"(.*_)?(brand|manufacturer|vendor|store|seller|category|colou?r|city|country|type)(_name)?"
)
_DATE_NAMES = re.compile(r"(.*_)?(date|released|published|launched|created|added|updated)(_.*)?")
_TAG_NAMES = re.compile(r"(.*_)?(tags?|genres?|categories|keywords|labels|topics|ids)")
_TEXT_NAMES = re.compile(r"(.*_)?(description|text|review|summary|comments?|body)")

# These patterns are valid in both Python and DuckDB.
UNIT_PATTERN = r"(?:[$€£¥₹₩%]|R\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|PLN|BRL|kr|zł)"
GROUP_SEPARATORS = " \xa0\u202f'’"
_SPACE = "[ \xa0\u202f]"
NUMBER_PATTERNS = {
    decimal: rf"[-+]?(?:{UNIT_PATTERN}{_SPACE}?)?-?(?:[1-9]\d{{0,2}}(?:[{other}{GROUP_SEPARATORS}]\d{{3}})+"
    rf"(?:[{mark}]\d*)?|(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?)(?:{_SPACE}?{UNIT_PATTERN})?"
    for decimal, mark, other in (("point", ".", ","), ("comma", ",", "."))
}
VECTOR_SEPARATOR = r"[\s,;|]+"
_HAS_BAR = r"(?s).*\|.*"
_FLOAT = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_VECTOR = rf"[\[({{]?\s*{_FLOAT}(?:{VECTOR_SEPARATOR}{_FLOAT})+\s*[\])}}]?"


def infer_column_type(name: str, cells: list[str]) -> tuple[str, str]:
    """Return the type, and the reason for it if the user should check the choice."""
    if not cells or CODE_NAMES.fullmatch(name):
        return "category", ""
    if compute_match_fraction(cells, r'(?s)\[?\{\s*["\'].*\}\]?') > 0.5:
        return "skip", "it holds nested records"
    if _TAG_NAMES.fullmatch(name):
        return "tags", ""
    if _DATE_NAMES.fullmatch(name) and compute_match_fraction(cells, r"\d{7,8}") >= MIN_MATCH_FRACTION:
        return "date", ""
    numeric_fraction = max(compute_match_fraction(cells, pattern) for pattern in NUMBER_PATTERNS.values())
    if numeric_fraction >= MIN_MATCH_FRACTION or (numeric_fraction > 0.5 and name in ("rating", "price")):
        is_code = _CATEGORY_NAMES.fullmatch(name) or _has_recurring_match(cells, r"0\d+|\d{16,}")
        return "category" if is_code else "number", ""
    date_count = sum(bool(re.fullmatch(ISO_PATTERN, cell)) or is_text_date(cell) for cell in cells)
    if date_count >= MIN_MATCH_FRACTION * len(cells):
        return "date", ""
    if compute_match_fraction(cells, _VECTOR) > 0.5:
        # Integer lists of varying length, or separated only by commas or bars, are lists of ids.
        has_fixed_length = max(count_vector_lengths(cells).values()) >= 0.98 * len(cells)
        is_integer_vector = has_fixed_length and compute_match_fraction(cells, r"[\d|,;]+") < 0.5
        return "vector" if is_integer_vector or compute_match_fraction(cells, r"[^.]*") < 0.5 else "tags", ""
    if find_title_column([name]) or _TEXT_NAMES.fullmatch(name):
        return "text", ""
    if _is_tag_column(cells):
        return "tags", ""
    word_count, is_mostly_unique = median(len(cell.split()) for cell in cells), len(set(cells)) > 0.5 * len(cells)
    if not _CATEGORY_NAMES.fullmatch(name) and (word_count > 4 or (word_count >= 2 and is_mostly_unique)):
        return "text", ""
    return "category", "most of its cells are numbers, but not all" if numeric_fraction > 0.5 else ""


def compute_match_fraction(cells: list[str], pattern: str) -> float:
    return sum(map(bool, map(re.compile(pattern, re.ASCII).fullmatch, cells))) / max(len(cells), 1)


def is_list_column(cells: list[str]) -> bool:
    return compute_match_fraction(cells, r"(?s)\[.*\]") >= MIN_MATCH_FRACTION


def infer_tag_separator(cells: list[str]) -> str:
    if _has_recurring_match(cells, _HAS_BAR):
        return "|"
    if compute_match_fraction(cells, r"[\d ]+") >= MIN_MATCH_FRACTION:
        return " "
    return max(",;|", key=lambda separator: sum(separator in cell for cell in cells))


def count_vector_lengths(cells: list[str]) -> Counter[int]:
    return Counter(len(re.findall(_FLOAT, cell)) for cell in cells)


def _has_recurring_match(cells: list[str], pattern: str) -> bool:
    """One odd cell must not decide a column's type, except in a sample of up to four cells."""
    return compute_match_fraction(cells, pattern) * len(cells) >= max(0.02 * len(cells), min(1.5, len(cells) / 4), 0.5)


def _is_tag_column(cells: list[str]) -> bool:
    separator = "," if is_list_column(cells) else infer_tag_separator(cells)
    tag_counts = Counter(tag.strip(" []\"'") for cell in set(cells) for tag in cell.split(separator))
    if median(len(tag.split()) for tag in tag_counts.elements()) > 3:
        return False
    if is_list_column(cells) or separator == "|":
        return is_list_column(cells) or _has_recurring_match(cells, _HAS_BAR)
    # "Acme, Inc." also has a comma, but real tags recur in different combinations.
    recurring_count = sum(count > 1 for count in tag_counts.values())
    return tag_counts.total() >= 1.2 * len(set(cells)) and recurring_count >= max(2, len(tag_counts) / 5)
