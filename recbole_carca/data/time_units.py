"""Detect the unit of the timestamp column, and convert it to seconds."""

from logging import getLogger

import numpy as np
import pandas as pd

from recbole_carca.data.atomic_file import AtomicFile
from recbole_carca.errors import InputError
from recbole_carca.utils.timestamps import (
    TICKS_PER_SECOND,
    UNIT_NAMES,
    convert_to_seconds,
    find_outlier_timestamps,
    is_plausible_date,
    parse_compact_dates,
)

_MAX_SECONDS = 9e9  # datetime64[ns] overflows soon after
_UNIT_DESCRIPTIONS = {unit: f"Unix {UNIT_NAMES[unit]}" for unit in TICKS_PER_SECOND} | {
    "days": "days",
    "digits": "calendar digits",
    "order": "an order, not as dates",
}

logger = getLogger(__name__)


def read_timestamps(times: pd.Series, unit: str, file: AtomicFile) -> tuple[np.ndarray, str]:
    """Return float64 seconds (unchanged values for `order`) and the resolved unit. `times` is indexed by line.

    A value that is no date is an error, unless `find_outlier_timestamps` flags it: the caller drops those rows.
    """
    values = times.to_numpy(np.float64)
    try:
        seconds = parse_compact_dates(values) if unit in ("auto", "digits") else None
    except InputError as error:
        raise InputError(f"{file.path}: {error} Write {times.name} as YYYYMMDD or as Unix seconds.") from None
    if seconds is not None:
        unit, seconds = "digits", np.nan_to_num(seconds, nan=-2 * _MAX_SECONDS)  # an invalid date is out of range
    elif unit == "digits":
        raise InputError(f"{file.path}: time_unit is digits, but {times.name} does not hold dates such as 20240531.")
    else:
        unit = _detect_unit(values, times.index, file) if unit == "auto" else unit
        seconds = convert_to_seconds(values, unit)

    if unit == "order":
        if (is_inexact := np.abs(values) > 2**53).any():
            message = f"{times.name} has more digits than a 64-bit float holds. Use smaller numbers, or set time_unit."
            raise file.make_error(times.index[is_inexact.argmax()], message)
    elif (is_invalid := np.abs(seconds) > _MAX_SECONDS).any():
        invalid_lines = times.index[is_invalid & (is_invalid.all() | ~find_outlier_timestamps(seconds))]
        if len(invalid_lines):
            line = invalid_lines[0]
            message = f"{times[line]:.0f} is not a date in {_UNIT_DESCRIPTIONS[unit]}. Correct it, or set time_unit."
            raise file.make_error(line, message)
    logger.info("%s is read as %s", times.name, _UNIT_DESCRIPTIONS[unit])
    return seconds, unit


def _detect_unit(values: np.ndarray, lines: pd.Index, file: AtomicFile) -> str:
    """Return the unit in which most values are plausible dates, or `order`."""
    masks = {unit: is_plausible_date(values, unit) for unit in TICKS_PER_SECOND}
    if sum(mask.sum() for mask in masks.values()) <= len(values) / 2:
        return "order"
    unit, runner_up, *_ = sorted(masks, key=lambda name: -masks[name].sum())
    if masks[runner_up].any():
        message = f"this time is in {_UNIT_DESCRIPTIONS[runner_up]}, but most are in {_UNIT_DESCRIPTIONS[unit]}."
        raise file.make_error(lines[masks[runner_up].argmax()], f"{message} Use one unit.")
    if count := (~masks[unit]).sum():
        logger.warning("%d times lie outside 1990-2100, the first on line %d", count, lines[masks[unit].argmin()])
    return unit
