"""The command, the summary, the filters, and the output directory."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_carca import InputError, convert_csv
from recbole_carca.convert.pipeline import Conversion
from tests.convert.exports import (
    INTERACTION_ROWS,
    ITEMS,
    LOG,
    OUTPUT_DIRECTORY,
    convert_log,
    read_column,
    read_output,
    write_file,
)
from tests.support import build_splits, load_synthetic_tables, read_ranks, run_command

CONVERT = ("convert", "csv", "log.csv", "--name", "shop", "--out", "out")


def read_directory():
    return {path.name: path.read_bytes() for path in OUTPUT_DIRECTORY.iterdir()}


def test_printed_train_command_trains_on_converted_export(capsys):
    interactions = load_synthetic_tables(20)[0].iloc[:, :3].set_axis(["Customer ID", "SKU", "Order Date"], axis=1)
    interactions["Order Date"] = pd.to_datetime(interactions["Order Date"], unit="s").dt.strftime("%d.%m.%Y %H:%M:%S")
    interactions.to_csv("log.csv", sep=";", index=False)
    items = pd.DataFrame({"SKU": interactions["SKU"].unique()})
    items.assign(Brand=items["SKU"].str[-1]).to_excel("items.xlsx", index=False)
    assert run_command(*CONVERT, "--items", "items.xlsx") == 0
    printed = shlex.split(capsys.readouterr().out.partition("Next: recbole-carca")[2])
    assert run_command(*printed, "--epochs=1", "--run_dir=run", "--use_gpu=false") == 0
    targets = read_ranks({"run_dir": "run"}).set_index("user_id")["item_id"]
    assert targets.to_dict() == interactions.groupby("Customer ID")["SKU"].last().to_dict()


def test_property_file_sets_dataset_and_time_unit(monkeypatch):
    log = pd.DataFrame({"user": "u", "item": list("abcde"), "time": range(1_700_000_000, 1_700_000_005)})
    convert_log(log, time_format="order")
    properties = (OUTPUT_DIRECTORY / "shop.yaml").resolve()
    monkeypatch.chdir("out/shop")
    test = build_splits(None, files=[str(properties)])[2]
    assert (test.dataset_name, test.data.time_unit, test.item_num) == ("shop", "order", 6)


def test_summary_counts_match_output():
    summary = convert_log(items=ITEMS)
    saved = json.loads((OUTPUT_DIRECTORY / "shop.summary.json").read_text())
    expected = {"events": 5, "users": 3, "items": 3, "repeats": 1, "tied_times": 1, "dropped": {}}
    expected |= {"first": "2023-12-31 12:00:00", "last": "2024-03-13 09:30:00"}
    assert saved == summary.as_dict() and {key: saved[key] for key in expected} == expected
    assert saved["item_columns"][-1] == {"name": "price", "source": "Price", "type": "number", "coverage": 2 / 3}
    assert "near-duplicate, and stay distinct: ['007', '7']" in str(summary)


def filter_reference(pairs, min_count, is_k_core):
    users, items = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    kept = [(user, item) for user, item in pairs if min(users[user], items[item]) >= min_count]
    return filter_reference(kept, min_count, is_k_core) if is_k_core and kept != pairs else kept


def convert_filtered(pairs, **options):
    convert_log(pd.DataFrame(pairs, columns=["user", "item"]), time_format="order", **options)
    return list(zip(read_column(0), read_column(1), strict=True))


CORE = [(user, item) for user in "XYZ" for item in "xyz"]


def test_single_pass_keeps_rows_that_k_core_removes():
    pairs = [*CORE, ("A", "x"), ("A", "rare")]
    assert (convert_filtered(pairs, single_pass=2), convert_filtered(pairs, k_core=2)) == (pairs[:-1], CORE)
    assert read_column(2, "dropped.tsv") == ["user with fewer than 2 events", "item with fewer than 2 events"]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from("ABCDEX"), st.sampled_from("abcdex")), min_size=8, max_size=20), st.booleans()
)
def test_filters_match_reference(pairs, is_k_core):
    pairs = [*pairs, *CORE]
    kept = convert_filtered(pairs, **{"k_core" if is_k_core else "single_pass": 3})
    assert kept == filter_reference(pairs, 3, is_k_core)
    assert len(kept) + len(read_column(1, "dropped.tsv")) == len(pairs)


def test_overwrite_replaces_only_conversion_outputs():
    convert_log(items=ITEMS)
    write_file(OUTPUT_DIRECTORY / "notes.txt", "mine")
    before = read_directory()
    with pytest.raises(InputError, match="--overwrite"):
        convert_log(overwrite=False)
    assert read_directory() == before
    convert_log()
    assert set(before) - set(read_directory()) == {"shop.item"}


def test_input_file_is_never_overwritten():
    convert_log()
    with pytest.raises(InputError, match="its own input"):
        convert_log(OUTPUT_DIRECTORY / "shop.inter")
    assert read_output() == INTERACTION_ROWS


def test_failure_or_interrupt_preserves_previous_output(monkeypatch):
    convert_log(items=ITEMS)
    before = read_directory()
    with pytest.raises(InputError, match="describes no item"):
        convert_log(LOG.replace("view", "look"), "SKU,Brand\nother,x\n")

    def interrupt(conversion):
        assert conversion.get_path("inter").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(Conversion, "write_metadata", interrupt)
    assert run_command(*CONVERT, "--overwrite") == 130
    assert read_directory() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--name ../shop", "plain name"),
        ("--out log.csv", "Cannot write in"),
        ("--items absent.csv", "no file absent.csv"),
        ("--user Customr", "nearest is 'Customer ID'"),
        ("--user SKU", "three different columns"),
        ("--types action", "COLUMN=TYPE"),
        ("--types action=text,action=skip", "a column twice"),
        ("--items_id SKU", "separate item table"),
        ("--items_encoding klingon", "Unknown --items_encoding"),
        ("--items log.csv#Items", "no file log.csv#Items"),
        ("--k_core 0", "1 or more"),
        ("--k_core 2 --single_pass 2", "Keep one"),
        ("--k_core 9", "No row of log.csv is left"),
        ("--encoding klingon", "Unknown --encoding"),
    ],
)
def test_invalid_flags_exit_with_error(capsys, flags, message):
    write_file("log.csv", LOG)
    assert run_command(*CONVERT, *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "option",
    [
        {"time_format": "dmy"},
        {"decimal": "comma"},
        {"encoding": "cp1252"},
        {"items_encoding": "cp1252"},
        {"literal_quotes": True},
    ],
    ids=str,
)
def test_option_without_effect_is_reported(option):
    summary = convert_log(pd.DataFrame({"user": ["u"], "item": ["a"], "time": ["2024-03-13"]}), **option)
    assert f"--{next(iter(option))} had no effect" in str(summary)


def test_options_with_effect_are_not_reported():
    items = "item;price;released\na;1,234;01022024\n"
    summary = convert_log(
        "user,item,time\nu,a,2024-03-13\n", items, time_format="dmy", decimal="comma", literal_quotes=True
    )
    assert read_output("item")[1] == ["a", "1.234", "1706745600.0"]
    assert "no effect" not in str(summary)


SLOW_CONVERSION = """
import signal, sys
from recbole_carca.cli.main import main
from recbole_carca.convert.pipeline import Conversion

def run_queries(conversion):
    print(flush=True)
    while True:  # DuckDB checks for signals between tasks, so each query must be finite
        conversion.reader.database.execute("CREATE OR REPLACE TABLE t AS SELECT max(hash(range)) FROM range(9999999)")

signal.signal(signal.SIGINT, signal.default_int_handler)
Conversion.write_metadata = run_queries
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def running_conversion():
    write_file("log.csv", LOG)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    arguments = [sys.executable, "-c", SLOW_CONVERSION, *CONVERT]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline()
        time.sleep(0.3)  # a query is running
        yield process
        process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_query_exits_without_traceback_or_output(running_conversion, signal_number):
    running_conversion.send_signal(signal_number)
    errors = running_conversion.communicate(timeout=30)[1]
    assert running_conversion.returncode == 130 and b"Traceback" not in errors
    assert not Path("out").exists()


def test_next_conversion_removes_staging_directory_only_after_kill(running_conversion):
    convert_csv("log.csv", "other", "out")
    assert len(list(Path("out").glob("*/.*"))) == 1
    running_conversion.kill()
    running_conversion.wait()
    convert_csv("log.csv", "other", "out", overwrite=True)
    assert not list(Path("out").glob("*/.*"))
