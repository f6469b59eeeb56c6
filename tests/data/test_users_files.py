"""Atomic files as people save them give the clean file's result, or a message that names the cause."""

import math
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recbole_carca import InputError
from recbole_carca.data import atomic_file as atomic_file
from recbole_carca.data.atomic_file import AtomicFile
from tests.support import INPUTS, build_splits, read_ranks, run_training

CLEAN = (INPUTS / "clean" / "clean.inter").read_text()
ITEMS = "item_id:token\ttags:token_seq\tprice:float\tvector:float_seq\n" + "".join(
    f"i{number}\tred tag{number % 2}\t{number}.5\t1 {number}\n" for number in range(6)
)
TARGETS = ["i4", "i5", "i0"]


def load_test_split(interactions=CLEAN, items=ITEMS, **overrides):
    Path("shop").mkdir(exist_ok=True)
    for suffix, content in (("inter", interactions), ("item", items)):
        Path(f"shop/shop.{suffix}").write_bytes(content if isinstance(content, bytes) else content.encode())
    return build_splits("shop", data_path=".", **overrides)[2]


def extract_content(split):
    return split.data.digest, [
        (feature.tokens.toarray().tolist(), feature.dense_features.tolist())
        for feature in split.data.attributes.values()
    ]


@pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM", "SASRec", "BPR", "Pop"])
@pytest.mark.parametrize("name", ["clean", "close-times", "windows-saved", "na-ids", "number-attributes"])
def test_targets_are_correct_with_fewer_items_than_topk(model, name):
    result = run_training(model, name, data_path=INPUTS, epochs=1)
    users = ["NA", "null", "None"] if name == "na-ids" else ["u1", "u2", "u3"]
    assert read_ranks(result).set_index("user_id")["item_id"].to_dict() == dict(zip(users, TARGETS, strict=True))
    assert result["test_result"]["hit@10"] == 1 and math.isfinite(result["test_result"]["ndcg@10"])


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_empty_rows_are_skipped_with_any_line_ending(ending):
    spaced = CLEAN.replace("\n", "\n\n", 3)
    assert extract_content(load_test_split(spaced.replace("\n", ending))) == extract_content(load_test_split())


def test_unlisted_item_keeps_interactions(log_text):
    split = build_splits("unlisted-item", data_path=INPUTS)[2]
    assert len(split.data.interactions.items) == 15
    assert "1 items have no row in the .item file, so no attributes: i5" in log_text()


def test_unbalanced_quotes_merge_no_rows(log_text):
    split = build_splits("stray-quotes", data_path=INPUTS)[2]
    assert (split.item_num - 1, len(split.data.interactions.items)) == (6, 15)
    assert "no row" not in log_text()


@pytest.mark.parametrize("other", ["CAFÉ NOIR", "Café noir.", "Cafe\u0301 noir", "Café\xa0noir"])
def test_spelling_variants_stay_distinct_and_are_reported(other, log_text):
    items = "item_id:token\tbrand:token\ni0\tCafé noir\ni1\t{}\n"
    load_test_split(items=items.format("Café noir "))
    assert "kept apart" not in log_text()
    assert (
        len(load_test_split(items=items.format(other), min_token_count=1).data.attributes["brand"].state["vocabulary"])
        == 2
    )
    assert f"brand has 'Caf\\xe9 noir' and {other!a}, kept apart" in log_text()


@pytest.mark.parametrize("encoding", ["binned", "continuous"])
def test_missing_price_gets_missing_token(encoding):
    split = build_splits("number-attributes", data_path=INPUTS, number_encoding=encoding)[2]
    assert split.data.attributes["price"].tokens[:, 1].sum() == 1


@pytest.mark.parametrize(("name", "line"), [("extra-field", 2), ("empty-time", 5)])
def test_malformed_row_error_names_file_and_line(name, line):
    with pytest.raises(InputError, match=rf"{name}\.inter, line {line}:"):
        run_training("CARCA", name, data_path=INPUTS)
    assert not Path("saved").exists()


def transform_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


EQUIVALENT_FORMATS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "empty rows": lambda text: text.replace("\n", "\n\t\t\n"),
    "a title": lambda text: 'Export of "shop\t\t\n\n' + text,
    "trailing tabs": lambda text: text.replace("\n", "\t\n"),
    "spaces around cells": lambda text: text.replace("\t", " \t "),
    "upper-case header": transform_header(str.upper),
    "decimal times": lambda text: text.replace("00\n", "00.0\n"),
    "milliseconds": lambda text: text.replace("00\n", "00000\n"),
    "tags with bars": lambda text: text.replace("red ", "red|"),
    "tags in other case": lambda text: text.replace("red tag1", "Red TAG1"),
    "a repeated item row": lambda text: text + text.splitlines(True)[-1] * ("tags" in text),
}


@pytest.mark.parametrize("change", EQUIVALENT_FORMATS)
def test_equivalent_format_gives_same_content(change):
    assert extract_content(
        load_test_split(EQUIVALENT_FORMATS[change](CLEAN), EQUIVALENT_FORMATS[change](ITEMS))
    ) == extract_content(load_test_split())


def test_explicit_separator_and_encoding():
    clean = extract_content(load_test_split())
    assert (
        extract_content(load_test_split(CLEAN.replace("\t", ";"), ITEMS.replace("\t", ";"), field_separator=";"))
        == clean
    )
    assert extract_content(load_test_split(CLEAN.encode("utf-16"), ITEMS.encode("utf-16"), encoding="utf-16")) == clean


@pytest.mark.parametrize(
    ("interactions", "message"),
    [
        ("", "has no header"),
        (CLEAN.replace(":token", "").replace(":float", ""), "has no header"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("\t", ","), "--field_separator=','"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.replace(":float", ":int"), "line 1: write 'timestamp:int'"),
        (CLEAN.replace(":float", ":token"), "must be timestamp:float"),
        (CLEAN.replace("timestamp", "time_stamp"), "nearest is 'time_stamp'"),
        (CLEAN.replace("1700086400", "2023-11-15"), "line 3: timestamp '2023-11-15' is not a number"),
        (CLEAN.replace("1700086400", "1.70009E+09"), "line 3: .* rounded by a spreadsheet"),
        (CLEAN.replace("1700086400", "1700086400000"), "line 3: this time is in Unix milliseconds"),
        (CLEAN.replace("1700086400", "inf"), "line 3: .* infinite"),
        (CLEAN.replace("1700086400", "NA"), "line 3: .* missing"),
        (CLEAN.replace("u2\ti1", "\ti1"), "line 7: user_id '' is missing"),
        (CLEAN.replace("i0", "[PAD]"), "line 2: .* padding token"),
        (CLEAN.replace("\ti2\t", "\t"), "line 4: 2 fields"),
        (CLEAN + CLEAN, "line 17: .* repeats the header"),
        (CLEAN.replace("\ti", "\tI"), "describes no item"),
        ("".join(CLEAN.splitlines(True)[:3]), "no validation sample"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_interactions_are_rejected(interactions, message):
    with pytest.raises(InputError, match=message):
        load_test_split(interactions)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5", "2,5", "line 4: price '2,5' is not a number"),
        ("2.5", "$2.50", "line 4: price"),
        ("1 2\n", "1 2 3\n", "line 4: vector has 3 numbers"),
        ("1 2\n", "1 nan\n", "line 4: vector holds NaN"),
        ("i3", "i2", "line 5: item 'i2' is listed again"),
        ("price", "timestamp", "have a column 'timestamp'"),
        ("price", "Tags", "two columns named"),
    ],
)
def test_invalid_items_are_rejected(old, new, message):
    with pytest.raises(InputError, match=message):
        load_test_split(items=ITEMS.replace(old, new))


IDS = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6) | st.sampled_from(
    ["NA", "nan", "007", "7.0", '"', '"a"', "#", "\\"]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(IDS, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=8))
def test_ids_and_numbers_round_trip(rows):
    path = Path("any.inter")
    path.write_text("id:token\tx:float\n" + "".join(f"{name}\t{number!r}\n" for name, number in rows), encoding="utf-8")
    assert list(AtomicFile(path).read_columns(["id", "x"]).itertuples(index=False, name=None)) == rows


@given(
    st.lists(st.sampled_from(["a\t1", " a \t2", "é😀\t3", "", " ", "\t", "\xa0\t\t"]), max_size=30), st.integers(1, 40)
)
def test_values_and_line_numbers_are_independent_of_chunk_size(rows, size):
    rows, path = [*rows, "z\t9"], Path("cut.inter")
    path.write_text("\n".join(["id:token\tx:float", *rows]), "utf-8")
    cells = {line: row.split("\t") for line, row in enumerate(rows, start=2) if row.strip()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(atomic_file, "_CHUNK_BYTES", size)
        actual = AtomicFile(path).read_columns(["id", "x"], ["id"], categorical_ids=True)
        assert list(actual.itertuples(name=None)) == [(line, a.strip(), float(b)) for line, (a, b) in cells.items()]
        path.write_text("\n".join(["id:token\tx:float", *rows, "short", "a\t1"]), "utf-8")
        with pytest.raises(InputError, match=f"line {len(rows) + 2}: 1 fields"):
            AtomicFile(path).read_columns(["id"])


@pytest.mark.parametrize(
    ("limit", "allowed", "message"),
    [
        ("atomic_file.MAX_ROWS", 15, "more than the limit of 14 rows"),
        ("preparation.MAX_ITEMS", 6, "has 6 items; the limit is 5"),
        ("atomic_file.MAX_FILE_BYTES", len(CLEAN.encode()), "larger than the limit"),
    ],
)
def test_size_limit_is_inclusive(limit, allowed, message, monkeypatch):
    monkeypatch.setattr(f"recbole_carca.data.{limit}", allowed)
    build_splits("clean", data_path=INPUTS)
    monkeypatch.setattr(f"recbole_carca.data.{limit}", allowed - 1)
    with pytest.raises(InputError, match=message):
        build_splits("clean", data_path=INPUTS)


@pytest.mark.filterwarnings("ignore::pandas.errors.ParserWarning")
def test_non_ascii_separator():
    Path("wide.inter").write_text("id:token¦x:float\n\n007¦1.5\n", "utf-8")
    assert AtomicFile(Path("wide.inter"), "¦").read_columns(["id", "x"], ["id"]).values.tolist() == [["007", 1.5]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_byte_order_mark_hides_no_column(encoding):
    Path("bom.inter").write_text("\ufeff" + CLEAN, encoding)
    assert list(AtomicFile(Path("bom.inter"), encoding=encoding).types) == ["user_id", "item_id", "timestamp"]


@pytest.mark.parametrize(
    ("prefix", "encoding", "expected"),
    [("\ufeff", "utf-16-le", "utf-16"), ("\ufeff", "utf-16-be", "utf-16"), ("", "cp1252", "cp1252")],
)
def test_decode_error_suggests_working_encoding(prefix, encoding, expected):
    path = Path("encoded.item")
    path.write_text(prefix + "id:token\ncafé\n", encoding)
    with pytest.raises(InputError, match=rf"such as --encoding={expected}\.$"):
        AtomicFile(path).read_columns(["id"])
    assert AtomicFile(path, encoding=expected).read_columns(["id"])["id"].tolist() == ["café"]


@pytest.mark.parametrize("marker", ["", " NULL ", "-", "\\N", "#N/A"])
def test_missing_value_marker_is_missing_number_and_valid_token(marker):
    Path("marker.item").write_text(f"id:token\tx:token\tprice:float\n007\t{marker}\t{marker}\n7\ta\t2\n")
    actual = AtomicFile(Path("marker.item")).read_columns(["id", "x", "price"], ["id"], categorical_ids=True)
    assert actual.fillna({"price": -1}).to_numpy().tolist() == [["007", marker.strip(), -1], ["7", "a", 2]]


def test_booleans_are_not_numbers():
    Path("flags.item").write_text("id:token\tx:float\na\tTrue\nb\tFalse\n")
    with pytest.raises(InputError, match="line 2: x 'True' is not a number"):
        AtomicFile(Path("flags.item")).read_columns(["x"])
