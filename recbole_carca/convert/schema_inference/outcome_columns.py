"""Detect item columns that are computed from the interactions. As attributes they leak the held-out ones."""

import re

import numpy as np
import pandas as pd

from recbole_carca.utils.timestamps import SECONDS_PER_DAY

_QUALIFIER = (
    r"n|nb|no|num|number|of|count|total|all|net|gross|avg|average|mean|median|overall|weighted|is|has|times|units?|qty"
    r"|quantity|daily|weekly|monthly|annual|recent|lifetime|unique|positive|negative|user|customer|item|product|page"
    r"|star|text|imdb|tmdb"
)
_OUTCOME = (
    r"(rating|review|reviewer|vote|rank|ranking|view|pageview|click|purchase|like|dislike|play|buyer|download|visit"
    r"|impression|listen|listener|favou?rite|wishlist|follower|conversion)s?|stars|sales|sold|orders|revenue|ctr|shares"
    r"|comments|returns|customers|users"
)
_SUFFIX = (
    r"count|cnt|num|number|total|sum|avg|average|mean|scores?|rate|qty|quantity|units|amount|volume|ytd"
    r"|(per|last)_(day|week|month|year)|(last_)?\d+(_?(d|days))?"
)
# Whole snake_case names only: hotel_stars and play_duration have an outcome word, but are attributes.
_OUTCOME_NAMES = re.compile(
    rf"(({_QUALIFIER}|{_OUTCOME})_)*({_OUTCOME}|(order|sale|comment|user)_count|(avg|average|mean|user)_score)"
    rf"(_({_SUFFIX}))*|.*_(rating|review|vote)s?_count|.*(popular|best_?seller|trending).*"
    rf"|(date_)?(last|latest)_({_OUTCOME}|order|ordered|sale|purchased|viewed|played|rated|bought|seen)"
    r"(_(date|time|at|on))?"
)
_AGE_RATING = re.compile(r"(PG|TV|NC|R|MA|PEGI|FSK|USK)\W*Y?\d|\d+[+A]$")
_PRICE_WORDS = re.compile(r"(^|_)(price|cost|tax)(_|$)")
# A price can cause popularity, so only a near-exact agreement shows that it is computed from the interactions.
_MIN_CORRELATION, _MIN_PRICE_CORRELATION, _MIN_Z_SCORE = 0.7, 0.95, 3


def is_outcome_name(name: str, column_type: str, cells: list[str]) -> bool:
    """`cells` is a sample of the column. Formatted values such as "12 sold" count as numbers."""
    if column_type == "category" and re.search(r"popular|best_?seller|trending|(^|_)rank(_|$)", name):
        return True
    if not _OUTCOME_NAMES.fullmatch(name):
        return False
    numeric_count = sum(
        bool(re.search(r"\d", cell)) for cell in cells if name != "rating" or not _AGE_RATING.match(cell)
    )
    return column_type in ("number", "date") or numeric_count > len(cells) / 2


def compute_item_statistics(interactions: pd.DataFrame) -> pd.DataFrame:
    """Aggregate the columns item, time and rating by item."""
    statistics = interactions.groupby("item").agg({"time": ["min", "max", "size"], "rating": "mean"})
    return statistics.set_axis(["first time", "last interaction time", "interaction count", "mean rating"], axis=1)


def find_matching_statistic(name: str, column_type: str, values: np.ndarray, statistics: pd.DataFrame) -> str | None:
    """Return the statistic that `values` agrees with in rank. Both have a row per item."""
    min_correlation = _MIN_PRICE_CORRELATION if _PRICE_WORDS.search(name) else _MIN_CORRELATION
    statistics = statistics.iloc[:, :2] if column_type == "date" else statistics
    frame = statistics.assign(value=values).dropna(subset=["value", "first time"])
    scores = frame.corr("spearman")["value"].drop("value").abs().fillna(0)
    if column_type == "date":  # dates rounded to days have too many ties for a rank correlation
        scores = np.maximum(scores, frame.iloc[:, :2].sub(frame["value"], axis=0).abs().le(SECONDS_PER_DAY).mean())
    is_significant = scores.max() >= min_correlation and scores.max() * len(frame) ** 0.5 >= _MIN_Z_SCORE
    # A release date agrees with the later statistics only through the first time, and leaks nothing.
    return scores.idxmax() if is_significant and scores.idxmax() != "first time" else None
