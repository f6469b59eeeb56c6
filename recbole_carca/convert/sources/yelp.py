"""The Yelp Open Dataset."""

import json
import re
from pathlib import Path
from typing import Any

from recbole_carca.convert.pipeline import open_conversion
from recbole_carca.convert.sources.common import FilePath, convert_metadata, convert_reviews
from recbole_carca.convert.summary import Summary

_FIELDS = {"user": "user_id", "item": "business_id", "time": "date", "rating": "stars", "review": "text"}


def convert_yelp(
    log: FilePath, name: str, out: FilePath, *, items: FilePath | None = None, reviews: bool = False, **options: Any
) -> Summary:
    """Convert the review file. `items` is the business file; `reviews` keeps the review text."""
    with open_conversion(name, out, options, log, items) as conversion:
        convert_reviews(conversion, log, _FIELDS, reviews)
        if items is not None:
            convert_metadata(conversion, Path(items).expanduser(), _parse_business)
    return conversion.summary


def _parse_business(line: str) -> dict[str, Any]:
    record = json.loads(line)
    categories = record["categories"] or []  # a list until 2017
    return {
        "business_id": record["business_id"],
        "title": record["name"],
        "categories": (categories.split(",") if isinstance(categories, str) else categories) or None,
        "city": record.get("city"),
        "state": record.get("state"),
        "price_range": re.sub(r"\D", "", str((record.get("attributes") or {}).get("RestaurantsPriceRange2"))),
    }
