"""Outlier timestamps and digit-only dates."""

from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_carca.errors import InputError
from recbole_carca.utils.timestamps import SECONDS_PER_DAY, find_outlier_timestamps, parse_compact_dates

START = 1_705_000_000
YEAR = 365 * SECONDS_PER_DAY
no_deadline = settings(deadline=None, max_examples=50)
nine_day_logs = st.lists(st.integers(START, START + 9 * SECONDS_PER_DAY), min_size=30, max_size=200)
datetimes = st.datetimes(datetime(1900, 1, 1), datetime(2099, 12, 31))


def convert_year(year):
    return datetime(year, 1, 1, tzinfo=UTC).timestamp()


def parse_cells(cells, pattern):
    return [datetime.strptime(cell, pattern).replace(tzinfo=UTC).timestamp() for cell in cells]


@no_deadline
@given(nine_day_logs, st.lists(st.sampled_from([1902, 1970, 2037, 2099]), max_size=3), st.randoms())
def test_only_stray_years_are_outliers(inliers, years, random):
    seconds = [*inliers, *map(convert_year, years)]
    random.shuffle(seconds)
    assert find_outlier_timestamps(np.array(seconds)).tolist() == [value not in inliers for value in seconds]


@no_deadline
@given(st.lists(st.floats(-1e18, 1e18) | st.just(np.nan), max_size=60))
def test_outliers_are_few_and_outside_inlier_range(values):
    seconds = np.array(values)
    mask = find_outlier_timestamps(seconds)
    np.testing.assert_array_equal(seconds, values)
    assert mask.sum() <= len(values) / 5
    for outlier in seconds[mask]:
        assert outlier < np.nanmin(seconds[~mask]) or outlier > np.nanmax(seconds[~mask])


@pytest.mark.parametrize("seed", range(5))
def test_sparse_early_tail_is_kept(seed):
    seconds = START - np.random.default_rng(seed).exponential(1.5 * YEAR, 20_000)
    assert not find_outlier_timestamps(seconds).any()
    assert np.flatnonzero(find_outlier_timestamps(np.append(seconds, convert_year(2099)))).tolist() == [20_000]


@pytest.mark.parametrize("span_years, year, count", [(7, 2037, 1), (22, 1970, 1), (1, 2099, 20), (1, 1970, 20)])
def test_distant_dates_are_outliers_in_long_log_or_in_bulk(span_years, year, count):
    seconds = np.append(np.linspace(START - span_years * YEAR, START, 780), [convert_year(year)] * count)
    assert np.flatnonzero(find_outlier_timestamps(seconds)).tolist() == list(range(780, 780 + count))


def test_rows_months_after_short_log_are_kept():
    seconds = np.append(np.linspace(START, START + YEAR / 12, 3000), START + 0.7 * YEAR + np.arange(24))
    assert not find_outlier_timestamps(seconds).any()


def test_second_period_and_short_gap_are_kept():
    burst = START + np.arange(1000)
    assert not find_outlier_timestamps(np.append(burst, burst[:50] + 5 * YEAR)).any()
    assert not find_outlier_timestamps(np.append(burst, START + 30 * SECONDS_PER_DAY)).any()


@no_deadline
@given(st.lists(datetimes, min_size=1), st.sampled_from(["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]))
def test_year_first_dates_match_strptime(dates, pattern):
    cells = [date.strftime(pattern) for date in dates]
    assert parse_compact_dates(np.array(cells, float)).tolist() == parse_cells(cells, pattern)


@no_deadline
@given(st.lists(datetimes), st.sampled_from(["%d%m%Y", "%m%d%Y"]))
def test_day_above_twelve_decides_year_last_layout(dates, pattern):
    cells = [date.strftime(pattern) for date in [*dates, datetime(2024, 3, 13), datetime(2024, 4, 1)]]
    assert parse_compact_dates(np.array(list(map(int, cells)))).tolist() == parse_cells(cells, pattern)


def test_undecidable_day_and_month_raise():
    with pytest.raises(InputError, match=r"01042024 is ambiguous.*DDMMYYYY and MMDDYYYY"):
        parse_compact_dates(np.array([3032024, 1042024, 2052024]))


@pytest.mark.parametrize("invalid", [0, -1, 20240230, 20241301, 20240100, 20240111.5, START, 1e30, np.nan])
def test_invalid_row_becomes_nan(invalid):
    actual = parse_compact_dates(np.array([20240229, invalid, 20240301]))
    np.testing.assert_array_equal(actual, [1_709_164_800, np.nan, 1_709_251_200])


@no_deadline
@given(st.lists(st.integers(631_152_000, 1_893_456_000)), st.sampled_from([1, 10**3, 10**6, 10**9]))
def test_unix_timestamps_are_not_compact_dates(seconds, scale):
    assert parse_compact_dates(np.array(seconds, float) * scale) is None


@pytest.mark.parametrize("step", [1, 60, 100, 3600, 90_000])
def test_unix_seconds_of_2034_are_not_compact_dates(step):
    assert parse_compact_dates(2_024_011_100 + step * np.arange(200)) is None


@no_deadline
@given(st.integers(0, 19_000_000) | st.integers(1_011_800, 1_012_100), st.integers(3, 2000))
def test_positions_are_not_compact_dates(first, count):
    assert parse_compact_dates(first + np.arange(count)) is None
