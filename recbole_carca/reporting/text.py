"""Tables for terminals."""

import pandas as pd
from tabulate import tabulate

from recbole_carca.utils.text import sanitize_text, truncate_text

_MAX_TITLE_LENGTH = 70


def render_table(table: pd.DataFrame) -> str:
    """Only numeric columns are formatted as numbers: the id 007 stays 007."""
    cells = {
        name: column.map("{:.4f}".format if column.dtype.kind == "f" else str).map(sanitize_text)
        for name, column in table.items()
    }
    if "title" in cells:
        cells["title"] = cells["title"].map(lambda title: truncate_text(title, _MAX_TITLE_LENGTH))
    alignments = ["right" if column.dtype.kind in "fi" else "left" for _, column in table.items()]
    headers = [sanitize_text(str(name)) for name in cells]
    rows = zip(*cells.values(), strict=True)
    return tabulate(rows, headers, disable_numparse=True, colalign=alignments if len(table) else None)
