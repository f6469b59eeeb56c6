"""Taobao UserBehavior (Alibaba)."""

from pathlib import Path
from typing import Any

from recbole_carca.convert.pipeline import open_conversion
from recbole_carca.convert.schema_inference.item_attributes import extract_item_table
from recbole_carca.convert.sources.common import read_headerless_log
from recbole_carca.convert.summary import Summary


def convert_taobao(log: str | Path, name: str, out: str | Path, **options: Any) -> Summary:
    """Convert UserBehavior.csv. Each interaction keeps its action, and each item its first category."""
    with open_conversion(name, out, options, log) as conversion:
        table = read_headerless_log(conversion, log, [5], "user,item,category,action,time", ",")
        conversion.write_interactions(table, (0, 1, 4), {3: ("action", "category")}, "s")
        conversion.write_items(extract_item_table(table, 1, [2]), 0, {1: ("category", "category")})
    return conversion.summary
