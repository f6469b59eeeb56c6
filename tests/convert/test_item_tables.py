"""Column type inference, cell normalization, and the join of the item table with the log."""

import numpy as np
import pandas as pd
import pytest

from recbole_carca import InputError
from tests.convert.exports import ITEM_ROWS, ITEMS, LOG, convert_log, read_column, read_output

COLUMNS = {
    "Colour": ("category", ["Red", "dark blue", "RED", "Red"], ["Red", "dark blue", "Red", "Red"]),
    "Maker": ("category", ["Acme, Inc.", "Birk", "Birk", "Acme, Inc."], ["Acme, Inc.", "Birk", "Birk", "Acme, Inc."]),
    "Shelf": ("category", ["01", "02", "10", "01"], ["01", "02", "10", "01"]),
    "Supplier ID": ("category", ["1", "2", "3", "4"], ["1", "2", "3", "4"]),
    "Uses": ("tags", ["a|b c", "a", "", "d"], ["a b_c", "a", "", "d"]),
    "Moods": ("tags", ["sad, warm", "warm, wild", "wild,sad", "sad"], ["sad warm", "warm wild", "wild sad", "sad"]),
    "Rooms": ("tags", ["['hall', 'bed room']", '["hall"]', "[]", "['den']"], ["hall bed_room", "hall", "", "den"]),
    "Weight (kg)": ("number", ["1.5", "-2", "n/a", "1e3"], ["1.5", "-2", "", "1e3"]),
    "Price": ("number", ["$1,234.50", "20 USD", "3", "$.5"], ["1234.50", "20", "3", ".5"]),
    "Preis": ("number", ["1.234,50 €", "2,5", "1 000", "7"], ["1234.50", "2.5", "1000", "7"]),
    "Blurb": ("text", ["A <b>big</b>\ttent", "Two\nlines", "=1 + 1", ""], ["A big tent", "Two lines", "=1 + 1", ""]),
    "Released": ("date", ["2024-03-13", "", "1970-01-02", "1970-01-01"], ["1710288000.0", "", "86400.0", "0.0"]),
    "Look": ("vector", ["[0.5, 1]", "1.5 -2", "", "0.1,3e-2"], ["0.5 1", "1.5 -2", "", "0.1 3e-2"]),
}
IDS = ["NA", "b2", "010", "unsold"]


def test_column_types_are_inferred_and_cells_normalized():
    table = pd.DataFrame({"SKU": IDS} | {name: cells for name, (_, cells, _) in COLUMNS.items()})
    summary = convert_log(items=table.to_csv(index=False))
    actual = {
        output_column.source: (output_column.type, read_column(n, "item"))
        for n, output_column in enumerate(summary.item_columns)
        if n
    }
    assert actual == {name: (column_type, cells) for name, (column_type, _, cells) in COLUMNS.items()}
    assert "'RED' with 'Red'" in str(summary)


def test_data_frame_list_and_array_cells():
    convert_log(items=pd.DataFrame({"id": IDS[:2], "uses": [["a b", "c"], None], "look": list(np.eye(2) / 2)}))
    assert read_output("item")[1:] == [["NA", "a_b c", "0.5 0.0"], ["b2", "", "0.0 0.5"]]


def test_types_option_overrides_inference():
    convert_log(items=ITEMS, types={"price": "category", "TITLE": "skip", "action": "skip"})
    assert read_output("item")[0] == ["item_id:token", "brand:token", "tags:token_seq", "price:token"]
    assert len(read_output()[0]) == 3


def test_ambiguous_number_requires_decimal_option():
    items = 'SKU,Price\nNA,"1,234"\nb2,20\n'
    with pytest.raises(InputError, match=r"line 2: '1,234' .* ambiguous.*--decimal"):
        convert_log(items=items)
    for decimal, expected in (("point", "1234"), ("comma", "1.234")):
        convert_log(items=items, decimal=decimal)
        assert read_column(1, "item") == [expected, "20"]


def test_summary_reports_invalid_cells_unlisted_items_and_leakage():
    summary = convert_log(items="SKU,Price,Average Rating\nNA,1,4.5\nb2,ask,3\nx,2,1\ny,3,2\n")
    assert [output_column.coverage for output_column in summary.item_columns] == pytest.approx([2 / 3, 1 / 3])
    for note in ("'ask' (items.csv, line 3)", "1 items of the log are not in", "Skipped average_rating"):
        assert note in str(summary)


def test_repeated_rows_and_totals_are_dropped():
    summary = convert_log(items=ITEMS + ITEMS.splitlines(True)[1] + "Total,,,,1254.5\n")
    assert read_output("item") == ITEM_ROWS
    assert summary.dropped == {"items": {"totals": 1, "repeats an earlier row": 1}}


def test_duplicate_column_name_is_prefixed_in_item_table():
    convert_log(LOG.replace("Action", "Brand"), ITEMS)
    assert (read_output()[0][3], read_output("item")[0][2]) == ("brand:token", "item_brand:token")


def test_item_attributes_are_extracted_from_log():
    log = pd.DataFrame(
        {"user": "u", "item": list("babab"), "time": range(5), "brand": list("yxyxy"), "count": range(5)}
    )
    convert_log(log, log)
    assert read_output("item") == [["item_id:token", "brand:token"], ["b", "y"], ["a", "x"]]
    assert read_output()[0][3:] == ["count:float"]


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        (ITEMS + "b2,Other,,,\n", {}, "line 5: an item listed again with other values"),
        ("SKU,Brand\n10,Acme\n", {}, "describes no item of the log"),
        (ITEMS.replace("SKU", "Ref"), {}, "no item id column.*--items_id"),
        ("SKU,Look\nNA,0.5 1\nb2,0.5 2\n010,0.5 1 2\n", {}, "line 4: an unreadable vector"),
        (ITEMS, {"types": {"prise": "number"}}, "nearest is 'price'"),
        (ITEMS, {"types": {"price": "numeric"}}, "nearest is 'number'"),
    ],
    ids=["conflict", "other ids", "no id", "ragged vectors", "unknown column", "unknown type"],
)
def test_invalid_item_table_is_rejected(items, options, message):
    with pytest.raises(InputError, match=message):
        convert_log(items=items, **options)
