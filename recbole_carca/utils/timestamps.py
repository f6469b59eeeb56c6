"""Units, digit-only dates and outliers of numeric timestamps."""

from typing import Any

import numpy as np

from recbole_carca.errors import InputError
from recbole_carca.utils.outliers import get_tail_size

SECONDS_PER_DAY = 86_400
PLAUSIBLE_SECONDS = (631_152_000, 4_102_444_800)  # 1990 to 2100: in this range a timestamp's magnitude gives its unit
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds", "days": "days"}
_COMPACT_LAYOUTS = ("YYYYMMDD", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss", "DDMMYYYY", "MMDDYYYY")
_YEAR = 365 * SECONDS_PER_DAY
_MIN_OUTLIER_GAPS = (180 * SECONDS_PER_DAY, 2 * _YEAR, 15 * _YEAR)  # for up to 3 rows, 1% and 10%
_MAX_EARLY_GAP, _MAX_LATE_GAP = 15 * _YEAR, 5 * _YEAR  # a log often begins sparsely, and rarely ends so


def convert_to_seconds(timestamps: Any, unit: str) -> Any:
    """Convert a number or an array. The unit `order` is returned unchanged."""
    return timestamps * SECONDS_PER_DAY if unit == "days" else timestamps / TICKS_PER_SECOND.get(unit, 1)


def is_plausible_date(timestamps: Any, unit: str = "s") -> Any:
    """Return whether a number, or each element of an array, is in `PLAUSIBLE_SECONDS` when read in `unit`."""
    seconds = convert_to_seconds(timestamps, unit)
    return (seconds >= PLAUSIBLE_SECONDS[0]) & (seconds <= PLAUSIBLE_SECONDS[1])


def find_outlier_timestamps(seconds: np.ndarray) -> np.ndarray:
    """Return a mask of stray dates, such as one row dated 2099 or 1970. NaN is never an outlier.

    Outliers are the earliest or latest rows beyond a gap. The more rows there are, the longer the gap must be, so that
    a long sparse tail and a second period of activity are kept.
    """
    values = seconds[~np.isnan(seconds)].astype(np.float64, copy=False)
    tail_sizes = min(len(values) // 10, 3), get_tail_size(len(values)), len(values) // 10
    if not tail_sizes[0]:
        return np.zeros(len(seconds), bool)
    values.sort()
    bulk_gap = 2 * (values[-tail_sizes[1] - 1] - values[tail_sizes[1]])

    def find_last_inlier(ascending: np.ndarray, max_gap: float) -> float:
        bounds = []
        for tail_size, min_gap in zip(tail_sizes, _MIN_OUTLIER_GAPS, strict=True):
            tail = ascending[-tail_size - 1 :]
            bounds.append(tail[np.append(np.diff(tail) > max(min(bulk_gap, max_gap), min_gap), True).argmax()])
        return float(min(bounds))

    earliest, latest = -find_last_inlier(-values[::-1], _MAX_EARLY_GAP), find_last_inlier(values, _MAX_LATE_GAP)
    return (seconds < earliest) | (seconds > latest)


def parse_compact_dates(numbers: np.ndarray) -> np.ndarray | None:
    """Convert digit-only dates such as 2024011106 to Unix seconds (UTC), or return None for other numbers.

    The layout is the one in which most rows, and more than half, are dates from 1900 to 2099. A row that is invalid in
    that layout becomes NaN: the caller reports it. Raises `InputError` if the order of day and month is undecidable.
    """
    median = np.median(numbers[~np.isnan(numbers)]) if not np.isnan(numbers).all() else 0
    readings = []
    for layout in _COMPACT_LAYOUTS:
        min_digits = len(layout) - (layout[0] != "Y")  # a number loses the leading zero of a day or a month
        if not 10 ** (min_digits - 1) <= median < 10 ** len(layout):
            continue
        if layout[0] == "Y" and not 19 <= median / 10 ** (len(layout) - 2) < 21:  # skips Unix seconds cheaply
            continue
        seconds = _parse_layout(numbers, layout)
        dates = numbers[(seconds >= -2_208_988_800) & (seconds < PLAUSIBLE_SECONDS[1])]
        # The positions 1011990, 1011991, ... would be 1 January of consecutive years.
        if len(dates) > len(numbers) / 2 and (layout[0] == "Y" or not 0 < np.ptp(dates) < 200):
            readings.append((len(dates), seconds))
    if not readings:
        return None
    best_count = max(count for count, _ in readings)
    best, *tied = (seconds for count, seconds in readings if count == best_count)
    if tied and (differs := (best != tied[0]) & ~(np.isnan(best) & np.isnan(tied[0]))).any():
        raise InputError(
            f"The date {numbers[differs.argmax()]:08.0f} is ambiguous: the column fits both DDMMYYYY and MMDDYYYY."
        )
    return best


def _parse_layout(numbers: np.ndarray, layout: str) -> np.ndarray:
    """Return Unix seconds, with NaN for invalid dates. Integer arithmetic is many times faster than strptime."""
    is_valid = (numbers > 0) & (numbers < 10 ** len(layout)) & (numbers == np.floor(numbers))
    digits = np.where(is_valid, numbers, 0).astype(np.int64)

    def extract_field(letter: str) -> np.ndarray:
        return digits // 10 ** (len(layout) - 1 - layout.rfind(letter)) % 10 ** layout.count(letter)

    year, month, day, hour, minute, second = map(extract_field, "YMDhms")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    is_valid &= (hour < 24) & (minute < 60) & (second < 60)
    return np.where(is_valid, days.astype(np.int64) * SECONDS_PER_DAY + hour * 3600 + minute * 60 + second, np.nan)
