"""Amazon reviews of 2014, 2018 and 2023 (McAuley Lab)."""

import ast
import html
import json
import re
from pathlib import Path
from typing import Any

from recbole_carca.convert.io.files import get_format, open_input
from recbole_carca.convert.pipeline import open_conversion
from recbole_carca.convert.schema_inference.column_types import compute_match_fraction
from recbole_carca.convert.sources.common import FilePath, convert_metadata, convert_reviews, read_headerless_log
from recbole_carca.convert.summary import Summary
from recbole_carca.errors import InputError

_FIELDS = {
    "user": "reviewerID user_id",
    "item": "parent_asin asin",
    "time": "unixReviewTime timestamp",
    "rating": "overall rating",
    "review": "reviewText text",
}


def convert_amazon(
    log: FilePath, name: str, out: FilePath, *, items: FilePath | None = None, reviews: bool = False, **options: Any
) -> Summary:
    """Convert JSON lines or the ratings-only CSV. `items` is the metadata file; `reviews` keeps the review text."""
    with open_conversion(name, out, options, log, items) as conversion:
        with open_input(Path(log).expanduser()) as stream:
            is_headerless_csv = get_format(Path(log)) == "csv" and b"user_id" not in stream.read(10)
        if is_headerless_csv:
            if reviews:
                raise InputError(f"{log} has only ratings. Omit --reviews, or name the JSON file of reviews.")
            table = read_headerless_log(conversion, log, [4], "user,item,rating,time", ",")
            # The first column is the user in 2014, and the ten-character ASIN in 2018.
            item = int(compute_match_fraction(table.sample_cells(0), r"\w{10}") < 0.5)
            conversion.write_interactions(table, (1 - item, item, 3), {2: ("rating", "number")})
        else:
            convert_reviews(conversion, log, _FIELDS, reviews)
        if items is not None:
            convert_metadata(conversion, Path(items).expanduser(), _parse_item)
    return conversion.summary


def _parse_item(line: str) -> dict[str, Any]:
    # The 2014 files hold Python literals. literal_eval parses them as data, and runs no code.
    record = ast.literal_eval(line) if line.startswith("{'") else json.loads(line)
    if "reviewerID" in record or "user_id" in record:
        raise ValueError("The record is a review.")
    main_category = record.get("main_category") or record.get("main_cat") or ""
    paths = [main_category, *(record.get("categories") or record.get("category") or [])]
    categories = [name for path in paths for name in ([path] if isinstance(path, str) else path)]
    # A price range gives its minimum. Some cells hold HTML instead of a price.
    price = re.match(r"(?:from )?\$?(\d[\d,]*(?:\.\d+)?)(?: - .*)?$", str(record.get("price")))
    return {
        "asin": record.get("parent_asin") or record["asin"],
        "title": _strip_html(record.get("title")),
        "brand": _strip_html(record.get("brand") or record.get("store")),
        "categories": list(dict.fromkeys(filter(None, map(_strip_html, categories)))) or None,
        "price": price and price[1].replace(",", ""),
    }


def _strip_html(text: str | None) -> str | None:
    """Remove tags, which may be truncated, and scripts, and decode entities."""
    if not text or "getTime()" in text:
        return None
    return html.unescape(re.sub(r"</?[a-zA-Z][^<>]*(>|$)", " ", text)).strip().encode(errors="replace").decode()
