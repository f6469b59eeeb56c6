"""An explanation as an HTML page of bar charts."""

import pandas as pd
from plotly.graph_objects import Bar
from plotly.subplots import make_subplots

from recbole_carca.reporting.html import escape_label, render_figure, render_page, render_tag
from recbole_carca.utils.text import truncate_text

_MAX_LABEL_LENGTH = 28


def render_explanation_page(heading: str, components: pd.Series, history: pd.DataFrame, features: pd.Series) -> str:
    """`history` has a column for each attention measure, and is indexed by each interaction's label."""
    sections = [
        render_tag("h2", "Parts of the score"),
        _render_bars(components.to_frame("score")),
        render_tag("h2", "Attention over the history"),
        render_tag("p", "The latest interaction is on top."),
        _render_bars(history[::-1]),
    ]
    if len(features):
        sections += [render_tag("h2", "Attention over features"), _render_bars(features.to_frame("weight"))]
    return render_page(heading, sections)


def _render_bars(table: pd.DataFrame) -> str:
    figure = make_subplots(cols=len(table.columns), shared_yaxes=True, subplot_titles=list(table.columns))
    rows, names = list(range(len(table))), list(map(str, table.index))
    for column, (_, values) in enumerate(table.items(), start=1):
        colors = ["#2f6fb0" if value >= 0 else "#c8553d" for value in values]
        hover_texts = list(map(escape_label, names))
        bars = Bar(x=values, y=rows, orientation="h", marker_color=colors, hovertext=hover_texts, name="")
        figure.add_trace(bars, row=1, col=column)
    labels = [escape_label(truncate_text(name, _MAX_LABEL_LENGTH)) for name in names]
    figure.update_yaxes(tickvals=rows, ticktext=labels, autorange="reversed").update_layout(showlegend=False)
    return render_figure(figure, height=100 + 24 * len(table))
