"""The options that all converters share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from recbole_carca.convert.schema_inference.timestamps import DATE_ORDERS, NUMERIC_FORMATS
from recbole_carca.errors import InputError, make_unknown_name_error

ATOMIC_TYPES = {
    "category": "token",
    "tags": "token_seq",
    "text": "token_seq",
    "number": "float",
    "date": "float",
    "vector": "float_seq",
}


@dataclass(frozen=True)
class Options:
    """The keyword arguments of every converter. Each is also a flag of the command.

    Attributes:
        k_core: iteratively drop users and items with fewer interactions.
        single_pass: the same in one pass, as in the CARCA paper.
        skip_bad_rows: drop and list invalid rows instead of raising at the first.
        overwrite: replace an earlier conversion of the same name.
        time_format: dmy, mdy or ymd; s, ms, us, ns or excel; order; or a strptime pattern.
        types: column name to category, tags, text, number, date, vector or skip. Overrides the inferred type.
        decimal: "point" or "comma", for ambiguous numbers like 1,234.
        encoding, items_encoding: for text files that are not UTF-8. The second, for items, defaults to the first.
        literal_quotes: treat quotes in a CSV or TSV file as ordinary characters.
    """

    k_core: int | None = None
    single_pass: int | None = None
    skip_bad_rows: bool = False
    overwrite: bool = False
    time_format: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    encoding: str | None = None
    items_encoding: str | None = None
    literal_quotes: bool = False
    applied: set[str] = field(default_factory=set, init=False)  # the format options that an input has needed

    def __post_init__(self) -> None:
        for flag, min_count in (("--k_core", self.k_core), ("--single_pass", self.single_pass)):
            if min_count is not None and min_count < 1:
                raise InputError(f"{flag} is an interaction count, and must be 1 or more.")
        if self.k_core and self.single_pass:
            raise InputError("--k_core and --single_pass are mutually exclusive. Keep one.")
        if self.decimal not in (None, "point", "comma"):
            raise InputError(f"--decimal must be point or comma, not {self.decimal!r}.")
        formats = (*DATE_ORDERS, *NUMERIC_FORMATS)
        if self.time_format and self.time_format not in formats and "%" not in self.time_format:
            hint = f"Give one of {', '.join(formats)}, or a pattern like '%d.%m.%Y'."
            raise InputError(f"Unknown --time_format {self.time_format!r}. {hint}")
        for column_type in self.types.values():
            if column_type not in (*ATOMIC_TYPES, "skip"):
                raise make_unknown_name_error("type", column_type, [*ATOMIC_TYPES, "skip"], "in --types")
        for flag, encoding in (("--encoding", self.encoding), ("--items_encoding", self.items_encoding)):
            try:
                "".encode(encoding or "utf-8")
            except LookupError:
                raise InputError(f"Unknown {flag} {encoding!r}. Try cp1252, utf-16 or shift_jis.") from None

    def list_unapplied(self) -> list[str]:
        keys = ("time_format", "decimal", "encoding", "items_encoding", "literal_quotes")
        return [key for key in keys if getattr(self, key) and key not in self.applied]
