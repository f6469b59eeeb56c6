"""Separate positive from negative feedback, on any rating scale."""

from logging import getLogger

import numpy as np
import pandas as pd

from recbole_carca.utils.outliers import compute_trimmed_range

_POSITIVE_SCALE_FRACTION = 0.75  # 4 and above on a scale of 1 to 5, or of half stars

logger = getLogger(__name__)


def find_outlier_ratings(ratings: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Return a mask of ratings such as 99 or -1: those far outside the scale that almost all users keep to."""
    extremes = pd.Series(ratings).groupby(users).agg(["min", "max"]).dropna().to_numpy()
    if not len(extremes):
        return np.zeros(len(ratings), bool)
    low, high = compute_trimmed_range(extremes).diagonal()
    width = high - low or np.inf
    # The lowest rating of a scale can be rare, but the highest is not.
    return (ratings < low - width / 3) | (ratings > high + width / 20)


def resolve_rating_threshold(training_ratings: np.ndarray, liked_rating: float | str) -> float:
    """Return the lowest rating that is positive feedback. `auto` takes it from the scale of `training_ratings`."""
    ratings = training_ratings[~np.isnan(training_ratings)]
    if liked_rating == "auto":
        liked_rating = (
            ratings.min() + _POSITIVE_SCALE_FRACTION * np.ptp(ratings) if len(ratings) else np.finfo(float).min
        )
    negative_count = (ratings < liked_rating).sum()
    logger.info("Ratings from %g are positive feedback; %d training ratings are lower", liked_rating, negative_count)
    return float(liked_rating)
