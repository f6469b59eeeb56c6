"""The unit of the timestamp column is detected, and the values become seconds."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from recbole_carca import InputError
from recbole_carca.data.atomic_file import AtomicFile
from recbole_carca.data.time_units import read_timestamps
from recbole_carca.utils.timestamps import find_outlier_timestamps
from tests.support import INPUTS, SMALL, TIME, read_ranks, run_training, write_dataset

SECONDS = [1_704_952_800 + 90_000 * step for step in range(30)]  # from 2024-01-11 06:00
CELLS = {
    "s": SECONDS,
    "ms": [value * 10**3 for value in SECONDS],
    "us": [value * 10**6 for value in SECONDS],
    "ns": [value * 10**9 for value in SECONDS],
    "digits": [datetime.fromtimestamp(value, UTC).strftime("%Y%m%d%H") for value in SECONDS],
}


def read_cells(cells, unit="auto"):
    path = Path("toy.inter")
    path.write_text("id:token\ttime:float\n" + "".join(f"a\t{cell}\n" for cell in cells))
    file = AtomicFile(path)
    seconds, unit = read_timestamps(file.read_columns(["time"], ["time"])["time"], unit, file)
    assert seconds.dtype == np.float64
    return seconds.tolist(), unit


@pytest.mark.parametrize("unit", CELLS)
def test_detected_and_explicit_units_give_same_seconds(unit):
    assert read_cells(CELLS[unit]) == read_cells(CELLS[unit], unit) == (SECONDS, unit)


def test_day_first_digits():
    assert read_cells(["13032024", "01042024"]) == ([1_710_288_000, 1_711_929_600], "digits")


def test_explicit_unit_overrides_detection():
    assert read_cells([2024011106], "s") == ([2024011106], "s")
    assert read_cells([20240111], "order") == ([20240111], "order")
    assert read_cells([2], "days") == ([172_800], "days")


@pytest.mark.parametrize("unit", CELLS)
@pytest.mark.parametrize("stray", [0, -1, 2099010100, 9999123123, 253_402_300_799, 2**63 - 1, 10**25])
def test_stray_row_keeps_unit_and_is_outlier(unit, stray):
    if stray == 2099010100 and unit in ("ms", "us", "ns"):
        stray = 4_070_908_800 * CELLS[unit][0] // SECONDS[0]
    seconds, actual_unit = read_cells([stray, *CELLS[unit]])
    assert (seconds[1:], actual_unit) == (SECONDS, unit)
    assert np.flatnonzero(find_outlier_timestamps(np.array(seconds))).tolist() == [0]


@pytest.mark.parametrize("stray", [SECONDS[0], 20240111])
def test_stray_date_keeps_order(stray):
    assert read_cells([*range(30), stray]) == ([*range(30), stray], "order")


@pytest.mark.parametrize(
    ("cells", "unit", "message"),
    [
        (["01042024", "02052024"], "auto", r"toy.inter: .*01042024 is ambiguous.* Write time as YYYYMMDD"),
        (SECONDS, "digits", "time_unit is digits, but time does not hold dates"),
        ([20240228, 20240230, 20240301], "auto", "line 3: 20240230 is not a date"),
        (CELLS["us"], "s", "line 2: 1704952800000000 is not a date in Unix seconds"),
        (CELLS["ns"], "order", "line 2: time has more digits"),
        (CELLS["us"] + CELLS["ns"][:9], "auto", "line 32: this time is in Unix nanoseconds"),
    ],
)
def test_invalid_timestamps_are_rejected(cells, unit, message):
    with pytest.raises(InputError, match=message):
        read_cells(cells, unit)


def test_microseconds_give_same_result_as_seconds():
    rows = pd.read_csv(INPUTS / "logs/microseconds/toy/toy.inter", sep="\t")
    expected = run_training("CARCA", write_dataset(rows.assign(**{TIME: rows[TIME] // 10**6})), epochs=1, **SMALL)
    actual = run_training("CARCA", "toy", data_path=INPUTS / "logs/microseconds", epochs=1, **SMALL)
    assert actual["protocol"] == expected["protocol"] | {"time_unit": "us"}
    assert actual["data_hash"] == expected["data_hash"] and read_ranks(actual).equals(read_ranks(expected))


def test_compact_hours_are_stored_as_dates():
    result = run_training("CARCA", "toy", data_path=INPUTS / "logs/compact-hours", epochs=1, **SMALL)
    times = load_file(f"{result['run_dir']}/data.safetensors")["events/timestamp"]
    assert result["protocol"]["time_unit"] == "digits"
    assert times[0] == datetime(2024, 1, 11, 19, tzinfo=UTC).timestamp()
