"""Each file format gives the same output as the reference CSV, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
from datetime import datetime
from pathlib import Path

import duckdb
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_carca import InputError
from recbole_carca.convert.io import files
from recbole_carca.utils.text import MISSING_VALUE_MARKERS
from tests.convert.exports import (
    INTERACTION_ROWS,
    ITEM_ROWS,
    ITEMS,
    LOG,
    convert_log,
    read_column,
    read_output,
    write_file,
)

HEADER, *ROWS = (line.split(",") for line in LOG.splitlines())


def rewrite_csv(text, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows(csv.reader(text.splitlines()))
    return stream.getvalue()


EQUIVALENT_FORMATS = {
    "as it is": str,
    "semicolons": lambda text: rewrite_csv(text, delimiter=";"),
    "tabs": lambda text: rewrite_csv(text, delimiter="\t"),
    "bars": lambda text: rewrite_csv(text, delimiter="|"),
    "all quoted": lambda text: rewrite_csv(text, quoting=csv.QUOTE_ALL),
    "a separator hint": lambda text: "sep=;\n" + rewrite_csv(text, delimiter=";"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "no final newline": str.rstrip,
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "empty rows": lambda text: text.replace("\n", "\n,,,\n"),
    "a title": lambda text: "Sales, by customer\nProduct: all,,,\n\n" + text,
    "a title above semicolons": lambda text: "Sales, 2024\n" + rewrite_csv(text, delimiter=";"),
    "an empty last column": lambda text: text.replace("\n", ",\n"),
    "spaces after commas": lambda text: re.sub(r",(?! )", ", ", text),
    "a header in another case": lambda text: text.replace("Customer ID,SKU", " CUSTOMER_id , sku").replace(
        "Tags", "TAGS"
    ),
    "a repeated header": lambda text: text + text.splitlines(True)[0],
}


@pytest.mark.parametrize("variant", EQUIVALENT_FORMATS)
def test_equivalent_csv_dialects(variant):
    convert_log(EQUIVALENT_FORMATS[variant](LOG), EQUIVALENT_FORMATS[variant](ITEMS))
    assert (read_output(), read_output("item")) == (INTERACTION_ROWS, ITEM_ROWS)


def build_zip(content, names=("log.csv",)):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return stream.getvalue()


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FILES = {
    "log.csv.gz": gzip.compress(LOG.encode()),
    "log.CSV.BZ2": bz2.compress(LOG.encode()),
    "log.txt.xz": lzma.compress(LOG.encode()),
    "log.zip": build_zip(LOG),
    "log [1]*'.csv": LOG,
    "log.jsonl": JSON_LINES,
    "log.json": json.dumps(RECORDS, indent=1),
    "log.ndjson.gz": gzip.compress(JSON_LINES.replace("\n", "\r\n\r\n").encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_compressed_and_json_formats(name):
    convert_log(Path(write_file(name, FILES[name])))
    assert read_output() == INTERACTION_ROWS


def test_typed_parquet_and_data_frame_inputs():
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"Order Date": "datetime64[ns]", "Action": "category"})
    duckdb.from_df(frame).write_parquet("log.parquet")
    in_tokyo = frame.assign(**{"Order Date": frame["Order Date"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")})
    for source in (Path("log.parquet"), frame, in_tokyo.set_index("Customer ID"), frame.set_axis([9, 3, 3, 1, 0])):
        convert_log(source)
        assert read_output() == INTERACTION_ROWS


def test_float_ids_become_integers_unless_precision_was_lost():
    frame = pd.DataFrame({"user": [1, None, 2**40], "item": [5, 6, 7], "time": [1, 2, 3]})
    assert convert_log(frame).dropped == {"events": {"no user": 1}}
    assert read_column(0) == ["1", str(2**40)]
    with pytest.raises(InputError, match="row 3: an id that was rounded"):
        convert_log(frame.assign(user=[1, None, 2**60 + 1]))


def test_unsupported_input_type_is_rejected():
    with pytest.raises(InputError, match="a path or a pandas DataFrame, not a list"):
        convert_log(RECORDS)


def write_workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("shop.xlsx")
    return Path("shop.xlsx")


def test_workbook_with_interaction_and_item_sheets():
    orders = [[7 if user == "7" else user, item, datetime.fromisoformat(time), act] for user, item, time, act in ROWS]
    path = write_workbook(Orders=[["Spring sales"], [], HEADER, [], *orders], Products=csv.reader(ITEMS.splitlines()))
    convert_log(path, path)
    assert (read_output(), read_output("item")) == (INTERACTION_ROWS, ITEM_ROWS)
    assert read_output("dropped.tsv")[1:] == [["events", "4", "empty row"]]


def test_ambiguous_sheets_require_sheet_name():
    path = write_workbook(Old=[HEADER, ROWS[0]], New=[HEADER, *ROWS])
    with pytest.raises(InputError, match=r"'shop\.xlsx#Old'"):
        convert_log(path)
    convert_log(Path("shop.xlsx#New"))
    assert read_output() == INTERACTION_ROWS


def test_non_utf8_input_requires_encoding_option():
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match="--encoding"):
            convert_log(LOG.encode(encoding))
        convert_log(LOG.encode(encoding), encoding=encoding)
        assert read_output() == INTERACTION_ROWS


def test_flags_choose_columns_by_name_or_position():
    convert_log(LOG.replace("Customer ID,SKU,Order Date", "Kunde,Ware,Tag"), user="kunde", item="WARE", time="Tag")
    assert read_output() == INTERACTION_ROWS
    convert_log(LOG.partition("\n")[2], user=1, item=2, time=3)
    assert read_output() == [[*INTERACTION_ROWS[0][:3], "column_4:token"], *INTERACTION_ROWS[1:]]


def test_id_equal_to_column_position_is_not_a_header():
    convert_log("1,2,5\n2,1,6\n", "1,tent\n2,stove\n", user=1, item=2, time=3, items_id=1)
    assert (read_column(1), read_column(0, "item")) == (["2", "1"], ["1", "2"])


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("", "is empty"),
        (LOG.splitlines()[0], "a header but no rows"),
        (LOG.replace("Customer ID", "Who"), r"no user column .*'Who'.* --user"),
        (LOG.replace("Action", "Client ID"), "'Customer ID' and 'Client ID' could each be the user column"),
        (LOG.replace("Order Date", "Stage"), "--time_format order"),
        (LOG.replace("buy\n", "buy,now\n", 1), "line 3: there is a row with too many cells"),
        (LOG.replace(",buy\n", "\n", 1), "line 3: there is a row with too few cells"),
        (LOG.replace("b2", '"b2'), "line 3: a quote is not closed"),
        (LOG.replace("b2", '"b\t2"'), "line 3: an id with a tab"),
        (LOG.replace("b2", "4.00638E+12"), "line 3: an id that was rounded"),
        (LOG.replace("b2", "[PAD]"), "line 3: an id that RecBole uses"),
        ("Title\n\n" + LOG.replace("view", '"two\nlines"', 1).replace("2023-12-31", "soon"), "line 8: an unreadable"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_invalid_log_leaves_no_output(log, message):
    with pytest.raises(InputError, match=message):
        convert_log(log)
    assert not Path("out").exists()


BAD_FILES = {
    "cut.csv.gz": (FILES["log.csv.gz"][:-20], "Cannot decompress"),
    "cut.csv.xz": (FILES["log.txt.xz"][:-20], "Cannot decompress"),
    "text.csv.bz2": (LOG, "Cannot decompress"),
    "log.csv.zst": (LOG, "Decompress it first"),
    "two.zip": (build_zip(LOG, ["a.csv", "b.csv"]), "name one file"),
    "text.parquet": (LOG, "Cannot read text.parquet"),
    "text.xlsx": (LOG, "as a workbook"),
    "text.json": (LOG, "no JSON records"),
    "cut.jsonl": (JSON_LINES[:-9], "line 5: .* no valid JSON"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_corrupt_file_is_rejected(name):
    content, message = BAD_FILES[name]
    with pytest.raises(InputError, match=message):
        convert_log(Path(write_file(name, content)))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_size_limits(monkeypatch, limit):
    monkeypatch.setattr(files, limit, 3)
    with pytest.raises(InputError, match="the limit of"):
        convert_log()


def test_dropped_rows_are_listed_with_line_numbers():
    bad = ",b2,2024-01-01,view\n\n7,,2024-01-01,view\n7,b2,,view\n7,b2,never,view\n7,b2\n,,,\n"
    summary = convert_log("Title\n" + LOG + bad, skip_bad_rows=True)
    reasons = {
        8: "no user",
        10: "no item",
        11: "no time",
        12: "an unreadable time",
        13: "too few cells",
        14: "empty row",
    }
    assert read_output() == INTERACTION_ROWS
    assert read_output("dropped.tsv")[1:] == [["events", str(line), reason] for line, reason in reasons.items()]
    assert summary.dropped == {"events": dict.fromkeys(reasons.values(), 1)}


def test_literal_quotes_option():
    convert_log(LOG.replace("b2", '"b2'), literal_quotes=True)
    assert read_column(1) == ["NA", '"b2', "010", "NA", "NA"]


IDS = st.text(st.characters(categories=["L", "N", "P", "S"], max_codepoint=0x3000), min_size=1, max_size=6)
IDS = IDS.filter(lambda text: text.lower() not in {*MISSING_VALUE_MARKERS, "guest", "(null)", "<na>"})
IDS |= st.sampled_from(["NA", "007", "7.0", "1e5", '"', "a,b", "a;b", "#", "\\", "'); DROP TABLE events; --"])


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(IDS, IDS, st.integers(10**9, 2 * 10**9).map(str)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_ids_preserve_text_and_order(rows, separator):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([("user_id", "item_id", "timestamp"), *rows])
    convert_log(stream.getvalue())
    assert read_output()[1:] == list(map(list, rows))


@pytest.mark.parametrize(
    ("log_encoding", "items_encoding", "options"),
    [
        ("cp1252", "utf-8", {"encoding": "cp1252"}),
        ("cp1252", "cp1252", {"encoding": "cp1252"}),
        ("utf-8", "cp1252", {"encoding": "cp1252"}),
        ("utf-8", "cp1252", {"items_encoding": "cp1252"}),
        ("utf-16", "utf-8", {"encoding": "utf-16"}),
        ("utf-16-le", "mac_roman", {"encoding": "utf-16-le", "items_encoding": "mac_roman"}),
        ("utf-8-sig", "utf-8-sig", {"encoding": "utf-8", "items_encoding": "UTF8"}),
    ],
)
def test_log_and_item_table_have_separate_encodings(log_encoding, items_encoding, options):
    log = rewrite_csv(LOG, quoting=csv.QUOTE_ALL).encode(log_encoding)
    summary = convert_log(log, ITEMS.replace("Birk", "Café").encode(items_encoding), **options)
    assert (read_output(), read_column(2, "item")) == (INTERACTION_ROWS, ["Acme", "Café", "Acme"])
    assert "no effect" not in str(summary)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_decoding_error_names_flag_and_encoding(encoding):
    with pytest.raises(InputError, match=rf"--encoding {encoding}\."):
        convert_log(LOG.encode(encoding))
    with pytest.raises(InputError, match=rf"--items_encoding {encoding}\."):
        convert_log(items=ITEMS.replace("Birk", "Café").encode(encoding))
