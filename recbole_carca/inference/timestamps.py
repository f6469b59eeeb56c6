"""Parse the timestamps of requests, and provide defaults for missing ones."""

import time
from collections.abc import Sequence
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.errors import InputError
from recbole_carca.utils.outliers import get_tail_size
from recbole_carca.utils.timestamps import (
    SECONDS_PER_DAY,
    TICKS_PER_SECOND,
    convert_to_seconds,
    find_outlier_timestamps,
    is_plausible_date,
    parse_compact_dates,
)

TimestampLike = str | float | date | np.datetime64


class TimestampParser:
    """Converts timestamps to the time axis of one run's data.

    Attributes:
        start_time, end_time: the range of the run's data without its outliers, which a format 1 run may hold.
    """

    def __init__(self, data: PreparedData) -> None:
        times, self._unit = data.interactions.times, data.time_unit
        self._times = times if self._unit == "order" else times[~find_outlier_timestamps(times)]
        self.start_time, self.end_time = float(self._times.min()), float(self._times.max())
        self._has_dates = self._unit == "digits" or (self._unit != "order" and is_plausible_date(self.end_time))

    def parse_value(self, timestamp: TimestampLike) -> float:
        """Parse an argument. Unlike a whole column, one number is no evidence of calendar digits."""
        (seconds,) = self.parse_column([timestamp], accepts_digits=self._unit == "digits")
        return float(seconds)

    def parse_column(self, timestamps: pd.Series | Sequence[TimestampLike], accepts_digits: bool = True) -> np.ndarray:
        """Accept ISO dates and date objects, in UTC without an offset, and numbers.

        If the run's times are dates, a number is a Unix time in any unit, calendar digits, or in the run's unit.
        Otherwise it is in the run's unit. A minority may be implausible: see `find_outliers`.
        """
        cells = pd.Series(timestamps)
        if cells.dtype.kind in "iuf":
            seconds = self._convert_numbers(cells.to_numpy(np.float64, na_value=np.nan), accepts_digits)
        else:
            text = cells.astype(str).str.strip()
            is_number = pd.to_numeric(text, errors="coerce").notna().to_numpy()
            if self._unit == "order" and not is_number.all():
                value = cells.iloc[is_number.argmin()]
                raise InputError(f"The run's times are an order, not dates, so {value!r} must be a number.")
            dates = pd.to_datetime(text.mask(is_number), format="ISO8601", utc=True, errors="coerce")
            seconds = (dates.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            seconds[is_number] = self._convert_numbers(text[is_number].to_numpy(np.float64), accepts_digits)
        if (is_invalid := ~np.isfinite(seconds)).any():
            value = str(cells.iloc[is_invalid.argmax()])
            raise InputError(f"Cannot read the time {value!r}. Write Unix seconds, or a date like 2024-05-31T18:00.")
        return seconds

    def _convert_numbers(self, numbers: np.ndarray, accepts_digits: bool) -> np.ndarray:
        """Select the reading that is nearest to the run's data: 2024011106 is a date in 2024, or seconds in 2034."""
        in_run_unit = convert_to_seconds(numbers, self._unit)
        if not self._has_dates or not len(numbers):
            return in_run_unit
        ticks = np.select(
            [is_plausible_date(numbers, unit) for unit in TICKS_PER_SECOND], [*TICKS_PER_SECOND.values()], 1
        )
        readings = [numbers / ticks, in_run_unit]
        if (digits := parse_compact_dates(numbers)) is not None:
            digits[np.isnan(digits) & ~np.isnan(numbers)] = 0  # an invalid date is an outlier, not a missing value
            readings.append(digits)
        valid_readings = (seconds for seconds in readings if self._is_plausible(seconds).mean() >= 0.5)
        best = min(valid_readings, key=lambda seconds: np.nanmedian(abs(seconds - self.end_time)), default=None)
        return np.full(len(numbers), np.nan) if best is None or (best is digits and not accepts_digits) else best

    def _is_plausible(self, seconds: np.ndarray) -> np.ndarray:
        return is_plausible_date(seconds) | ((seconds >= self.start_time) & (seconds <= self.end_time))

    def find_outliers(self, seconds: np.ndarray) -> np.ndarray:
        """Return a mask of the stray dates in the histories of a request, such as one row dated 2099 or 1970.

        Histories may be far older or newer than the run's data, and too short to have a range of their own. So an
        outlier must be far from both that data and the histories' median, and also in the future or before 1990.
        """
        if not self._has_dates or not len(seconds):
            return np.zeros(len(seconds), bool)
        medians = (np.quantile(seconds, 0.5, method=method) for method in ("lower", "higher"))
        median = min(medians, key=lambda value: abs(value - self.end_time))
        anchors = np.repeat([self.start_time, self.end_time, median], len(seconds) // 50 + 10)  # fill the tails
        is_outlier = find_outlier_timestamps(np.concatenate([seconds, anchors]))[: len(seconds)]
        is_plausible = self._is_plausible(seconds)
        return (is_outlier & (seconds > time.time())) | (~is_plausible & self._is_plausible(np.array(median)))

    def round_times(self, times: np.ndarray) -> np.ndarray:
        """If the data has only days, drop the time of day, which never varied in training."""
        return times if self._time_of_day is None else times - (times - self._time_of_day) % SECONDS_PER_DAY

    @cached_property
    def _time_of_day(self) -> float | None:
        """The time of day that all rows share, but for 1% of them (up to 3 in a small log)."""
        times_of_day = self._times % SECONDS_PER_DAY
        median = float(np.quantile(times_of_day, 0.5, method="lower"))
        is_shared = (times_of_day != median).sum() <= get_tail_size(len(times_of_day))
        return median if is_shared and self._unit != "order" else None
