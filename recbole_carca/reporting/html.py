"""A self-contained HTML page with plotly figures."""

from collections.abc import Iterable
from html import escape

import pandas as pd
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 84rem; margin: 0 auto; padding: 1rem; color: #1c2230; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.2rem; margin-top: 2rem; }
h1, p, li { overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .9rem; }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #d8dce4; text-align: left; }
td { white-space: nowrap; }
"""


def escape_label(text: object) -> str:
    """plotly interprets tags in labels, and decodes only &amp;, &lt; and &gt;."""
    return escape(str(text), quote=False)


def render_tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def render_html_table(table: pd.DataFrame) -> str:
    rows = [
        [render_tag("th", str(name)) for name in table],
        *([render_tag("td", str(cell)) for cell in row] for row in table.values),
    ]
    return f'<div class="wide"><table>{"".join(f"<tr>{'\n'.join(row)}</tr>" for row in rows)}</table></div>'


def render_figure(figure: Figure, height: int = 420) -> str:
    figure.update_layout(template="plotly_white", height=height, margin={"l": 10, "r": 10, "t": 30, "b": 10})
    figure.update_xaxes(automargin=True).update_yaxes(automargin=True)
    return figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False, "responsive": True})


def render_page(title: str, sections: Iterable[str]) -> str:
    """`sections` are HTML, and are not escaped."""
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    head += f"{render_tag('title', title)}<style>{_STYLE}</style><script>{get_plotlyjs()}</script>"
    body = "\n".join([render_tag("h1", title), *sections])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>{body}</body></html>\n'
