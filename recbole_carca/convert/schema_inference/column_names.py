"""Find the user, item, time and rating columns by their names."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from recbole_carca.errors import InputError, make_unknown_name_error

type ColumnSpecs = dict[int, tuple[str, str | None]]  # column index to output name and type (None to infer it)

_USER_NOUNS = "customer client visitor person reviewer member account buyer shopper subscriber reader listener player"
_ITEM_NOUNS = "product movie business article content song track book game video listing offer material"


def _add_id_suffixes(nouns: str) -> str:
    return " ".join(noun + suffix for noun in nouns.split() for suffix in ("id", "no", "number", "code", "key"))


# Groups of aliases in order of precedence. Two columns that match one group are ambiguous.
_ALIASES = {
    "user": [
        "userid",
        f"{_add_id_suffixes(f'user {_USER_NOUNS}')} uid custid",
        f"user username {_USER_NOUNS}",
        "email customeremail useremail emailaddress",
    ],
    "item": [
        "itemid",
        f"{_add_id_suffixes(f'item {_ITEM_NOUNS}')} iid parentasin",
        "sku skuid productsku itemsku lineitemsku variantsku asin stockcode isbn ean gtin upc barcode",
        f"item {_ITEM_NOUNS}",
    ],
    "time": [
        "timestamp",
        "datetime eventtime eventtimestamp unixtime unixreviewtime ts tdat",
        "orderdate ordertime orderdatetime orderedat purchasedate purchasetime purchasedat invoicedate eventdate "
        "transactiondate transactiontime reviewdate ratedat viewedat occurredat",
        "date createdat created createddate createdon",
        "time when",
    ],
    "rating": ["rating", "stars overall userrating starrating reviewrating"],
}
_ALIASES["items_id"] = [*_ALIASES["item"][:2], "id", *_ALIASES["item"][2:]]
_ALL_ALIASES = {alias for groups in _ALIASES.values() for group in groups for alias in group.split()}
_TYPE_OR_UNIT_SUFFIX = re.compile(r":\s*(token|float)(_seq)?\s*$|(?<=\w)\s*[(\[].*[)\]]\s*$", re.IGNORECASE)
_HINTS = {
    "user": " If there is no header, give positions: --user 1 --item 2 --time 3.",
    "time": " If the rows are in order but have no timestamps, pass --time_format order.",
}


def convert_to_snake_case(name: str) -> str:
    name = _TYPE_OR_UNIT_SUFFIX.sub("", unicodedata.normalize("NFKC", name))
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def normalize_name(name: str) -> str:
    return convert_to_snake_case(name).replace("_", "")


def is_column_alias(name: str) -> bool:
    return normalize_name(name) in _ALL_ALIASES


def match_column_name(names: Sequence[str], query: str) -> list[int]:
    """Return the indices of the exact matches of `query`, or else of those that differ in case and spacing."""
    exact_matches = [index for index, name in enumerate(names) if name.strip() == query.strip()]
    key = normalize_name(query)
    return exact_matches or [index for index, name in enumerate(names) if key and normalize_name(name) == key]


def match_column_aliases(names: Sequence[str], role: str) -> list[int]:
    keys = [normalize_name(name) for name in names]
    groups = map(str.split, _ALIASES[role])
    return next(filter(None, ([index for index, key in enumerate(keys) if key in group] for group in groups)), [])


def find_column(names: Sequence[str], role: str, flag_value: str | None, label: str) -> int:
    """Return the index of the column that the flag `--ROLE` names, or else of the one that matches an alias."""
    matches = match_column_aliases(names, role) if flag_value is None else match_column_name(names, flag_value)
    noun = "item id" if role == "items_id" else role
    if len(matches) > 1:
        conflicts = " and ".join(repr(names[index]) for index in matches)
        hint = "Rename one" if len({names[index].strip() for index in matches}) == 1 else f"Choose with --{role}"
        raise InputError(f"{label}: {conflicts} could each be the {noun} column. {hint}.")
    if matches:
        return matches[0]
    if flag_value is not None:
        escaped_names = [repr(name)[1:-1] for name in names]
        raise make_unknown_name_error("column", flag_value, escaped_names, f"in {label}, named by --{role}")
    preview = [name[:40] for name in names[:30]]
    raise InputError(f"{label} has no {noun} column among {preview}. Name it with --{role}.{_HINTS.get(role, '')}")


def name_attributes(names: Sequence[str], excluded: Collection[int | None], has_rating: bool) -> ColumnSpecs:
    ratings = match_column_aliases(names, "rating") if has_rating else []
    specs: ColumnSpecs = {}
    for index, name in enumerate(map(convert_to_snake_case, names)):
        if index not in excluded:
            name = name if name and not name.isdigit() else f"column_{index + 1}"
            specs[index] = ("rating" if [index] == ratings else name, None)
    return specs
