"""A search replay's metrics by generation, as an HTML page."""

from typing import Any

import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from recbole_carca.reporting.html import render_figure, render_page


def render_generations_page(result: dict[str, Any], primary_method: str) -> str:
    """`result` is the content of a replay's result.json. The line of `primary_method` is emphasized."""
    metrics = list(next(iter(result["methods"].values()))["by_generation"])
    figure = make_subplots(rows=1, cols=len(metrics), subplot_titles=metrics).update_xaxes(title_text="generation")
    for (name, method), color in zip(result["methods"].items(), qualitative.Dark24, strict=False):
        for column, metric in enumerate(metrics, start=1):
            values = method["by_generation"][metric]
            line = {"color": color, "width": 4 if name == primary_method else 1.5}
            trace = go.Scatter(x0=1, y=values, name=name, legendgroup=name, showlegend=column == 1, line=line)
            figure.add_trace(trace, row=1, col=column)
    protocol = result["protocol"]
    title = f"{protocol['replay'].capitalize()} replay: means over {protocol['users']} users"
    return render_page(title, [render_figure(figure, height=560)])
