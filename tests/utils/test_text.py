import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_carca.utils.text import escape_cell, sanitize_text


@pytest.mark.parametrize("text", ["i1", "", "-5", "-1.5e-05", "O'Neil", "'tis", '12" pan', "a=b", r"HOST\tom"])
def test_escape_cell_keeps_ordinary_text(text):
    assert escape_cell(text) == text


@pytest.mark.parametrize("text", ["=2+2", "+1", "-1+1", "@A1", " =A1", '"=A1"', "'=A1"])
def test_escape_cell_prefixes_formula(text):
    assert escape_cell(text) == f"'{text}"


@given(st.text("=-'\" 1a\t\r\n\x85\u2028"))
def test_escaped_cell_has_no_separator(text):
    assert escape_cell(text).isprintable()


def test_sanitize_text_removes_format_characters_but_keeps_joiners():
    assert sanitize_text("a\x1b\u2028b\u202ec\xadd") == "a  bcd"
    assert sanitize_text(text := "می\u200cخواهم 👩\u200d🔬") == text
