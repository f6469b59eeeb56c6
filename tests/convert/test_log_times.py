"""Each timestamp format gives the same Unix seconds, and an ambiguous one is rejected."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_carca import InputError
from tests.convert.exports import OUTPUT_DIRECTORY, convert_log, read_column

TIMESTAMP, MIDNIGHT = 1_710_365_400, 1_710_288_000  # 13 March 2024, at 21:30 and at 00:00 UTC


def convert_times(*cells, **options):
    convert_log("user\titem\ttime\n" + "".join(f"u\ti\t{cell}\n" for cell in cells), **options)
    return [float(cell) for cell in read_column(2)]


def test_mixed_timestamp_formats():
    cells = [
        *("1710365400", "1710365400.0", "1710365400000", "1710365400000000", "1710365400000000000"),
        *("2024-03-13T21:30:00Z", "2024-03-13 21:30", "2024-03-13T23:30:00+02:00", "2024-03-13 16:30:00-0500"),
        *("2024-03-13 21:30:00 UTC", "2024-03-13 22:30:00 +0100", "2024/03/13 21:30", "2024-3-13 9:30 PM"),
        *("13.03.2024 21:30", "13/3/2024 21:30:00", "13-Mar-2024 21:30", "13 March 2024, 9:30 p.m."),
        *(
            "Mar 13, 2024 at 9:30\u202fPM",
            "Wed, 13 Mar 2024 21:30:00 GMT",
            "March 13th, 2024 21:30",
            "2024年3月13日 21:30",
        ),
    ]
    assert dict(zip(cells, convert_times(*cells), strict=True)) == dict.fromkeys(cells, TIMESTAMP)


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        ("2024-03-13", None, MIDNIGHT),
        ("20240313", None, MIDNIGHT),
        ("20240313213000", None, TIMESTAMP),
        ("3/13/2024 12:00 AM", None, MIDNIGHT),
        ("3/13/2024 12:00 PM", None, MIDNIGHT + 43_200),
        ("13/Mar/2024:22:30:00 +0100", None, TIMESTAMP),
        ("1710365400123", None, TIMESTAMP + 0.123),
        ("2024-03-13T21:30:00.25Z", None, TIMESTAMP + 0.25),
        ("13/03/24", "dmy", MIDNIGHT),
        ("45364.5", "excel", MIDNIGHT + 43_200),
        ("86400000", "ms", 86_400),
        ("2024 day 073", "%Y day %j", MIDNIGHT),
    ],
)
def test_single_timestamp_format(cell, time_format, expected):
    assert convert_times(cell, time_format=time_format) == [expected]


def test_date_order_is_inferred_or_set_by_option():
    first_of_february, second_of_january = 1_706_745_600, 1_704_153_600
    assert (
        convert_times("01/02/2024", "13/03/2024")[0]
        == convert_times("01/02/2024", time_format="dmy")[0]
        == first_of_february
    )
    assert (
        convert_times("01/02/2024", "03/13/2024")[0]
        == convert_times("01/02/2024", time_format="mdy")[0]
        == second_of_january
    )


@pytest.mark.parametrize(
    ("cells", "time_format", "message"),
    [
        (["01/01/2024", "01/02/2024"], None, r"'01/02/2024' on line 3 are ambiguous.*dmy.*mdy"),
        (["13/03/24"], None, "ambiguous.*dmy.*ymd"),
        (["13/03/2024", "03/14/2024"], None, "mixes orders of day and month"),
        (["03/13/2024"], "dmy", "line 2: an unreadable time"),
        (["2024-03-13", "2024-02-30"], None, "line 3: an unreadable time"),
        (["2024-03-13 21:30 CET"], None, "line 2: an unreadable time"),
        (["1710365400", "1710365500", "17"], None, "line 4: an unreadable time"),
        (["01022024", "03042024"], None, "ambiguous.*--time_format dmy"),
        (["45364", "45365", "999999"], None, "--time_format excel"),
        (["45364", "45365"], None, "--time_format excel"),
        (["1.71037E+12"], None, "a spreadsheet rounded"),
        (["1710365400000"], "s", "line 2: an unreadable time"),
        (["1"], "days", "Unknown --time_format"),
        (["1"], "%Q", "not a strptime pattern"),
    ],
)
def test_ambiguous_or_invalid_timestamps_are_rejected(cells, time_format, message):
    with pytest.raises(InputError, match=message):
        convert_times(*cells, time_format=time_format)


def test_date_and_time_columns_are_joined():
    convert_log("User,Item,Date,Time\nu,i,13.03.2024,21:30\n")
    assert read_column(2) == [str(TIMESTAMP)]


def test_ordinals_and_row_order():
    assert convert_times(3, 1, 2) == [3, 1, 2]
    assert yaml.safe_load((OUTPUT_DIRECTORY / "shop.yaml").read_text())["time_unit"] == "order"
    assert convert_log("user,item\nu,b\nu,a\n", time_format="order").first is None
    assert read_column(2) == ["1", "2"]


PATTERNS = ["%Y-%m-%dT%H:%M:%S%z", "%d.%m.%Y %H:%M:%S %z", "%m/%d/%Y %I:%M:%S %p %z", "%a, %d %b %Y %H:%M:%S %z"]


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 4 * 10**9), st.integers(-48, 56)), max_size=8), st.sampled_from(PATTERNS))
def test_timestamps_round_trip_in_any_utc_offset(timestamps, pattern):
    timestamps = [(TIMESTAMP, 0), *timestamps]  # the 13th shows which part is the day
    local = (datetime.fromtimestamp(time, timezone(timedelta(minutes=15 * quarters))) for time, quarters in timestamps)
    assert convert_times(*(time.strftime(pattern) for time in local)) == [time for time, _ in timestamps]


@pytest.mark.parametrize(
    ("cells", "time_format", "expected"),
    [
        (["13032024", "01042024", "25012025"], None, ["2024-03-13", "2024-04-01", "2025-01-25"]),
        (["3132024", "4012024"], None, ["2024-03-13", "2024-04-01"]),
        (["01022024", "03042024"], "dmy", ["2024-02-01", "2024-04-03"]),
        (["01022024", "03042024"], "mdy", ["2024-01-02", "2024-03-04"]),
        (["2024011106"], None, ["2024-01-11 06:00"]),
        (["1710365400123456"], None, ["2024-03-13 21:30:00.123456"]),
        (["13032024 21:30"], None, ["2024-03-13 21:30"]),
        (["20240313T213000Z", "20240313T213000"], None, ["2024-03-13 21:30"] * 2),
        (["Wed Mar  6 21:30:00 2024", "Wed Mar 06 22:30:00 +0100 2024"], None, ["2024-03-06 21:30"] * 2),
    ],
)
def test_compact_and_fixed_formats(cells, time_format, expected):
    expected_seconds = [datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for text in expected]
    assert convert_times(*cells, time_format=time_format) == expected_seconds


@pytest.mark.parametrize(
    ("header", "time"),
    [
        ("Order Date,Order Time", None),
        ("event_date,event_time", None),
        ("Order Date,Order Time", "Order Time"),
        ("Visit Date,Visit Time", "Visit Date"),
    ],
)
def test_prefixed_date_and_time_columns_are_joined(header, time):
    rows = "u,a,2024-03-13,18:00:00\nu,b,2024-03-13,09:00:00\nu,c,2024-03-13 21:30,\n"
    summary = convert_log(f"user_id,item_id,{header}\n{rows}", time=time)
    assert read_column(2) == [str(MIDNIGHT + 18 * 3_600), str(MIDNIGHT + 9 * 3_600), str(TIMESTAMP)]
    assert len(summary.event_columns) == 3


def test_date_and_time_columns_that_cannot_be_joined_are_ambiguous():
    with pytest.raises(InputError, match="could each be the time column"):
        convert_log("user,item,Order Date,Order Time\nu,a,2024-03-13,2024-03-14 09:00\n")
