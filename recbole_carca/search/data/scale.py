"""The rating range, and the threshold for positive feedback."""

from dataclasses import dataclass

import numpy as np

from recbole_carca.data.ratings import resolve_rating_threshold
from recbole_carca.errors import InputError
from recbole_carca.search.config import SearchConfig


@dataclass(frozen=True)
class RatingScale:
    lowest: float
    highest: float
    liked_rating: float

    @property
    def width(self) -> float:
        return self.highest - self.lowest


def resolve_scale(training_values: np.ndarray, config: SearchConfig) -> RatingScale:
    """Infer from `training_values` whichever of `rating_scale` and `liked_rating` is not set."""
    lowest, highest = config.rating_scale or (float(training_values.min()), float(training_values.max()))
    if lowest == highest:
        raise InputError(
            f"Every training rating in {config.RATING_FIELD!r} is {lowest:g}, so the scale is unknown. "
            "Name a column of ratings in RATING_FIELD, or set --rating_scale=[LOWEST,HIGHEST]."
        )
    unobserved_bounds = np.setdiff1d([lowest, highest], training_values)
    liked_rating = "auto" if config.liked_rating is None else config.liked_rating
    threshold = resolve_rating_threshold(np.concatenate([training_values, unobserved_bounds]), liked_rating)
    if not lowest < threshold <= highest:
        raise InputError(f"liked_rating={threshold:g}: choose a rating above {lowest:g} and at most {highest:g}.")
    return RatingScale(lowest, highest, threshold)
