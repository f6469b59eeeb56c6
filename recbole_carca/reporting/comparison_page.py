"""A comparison as one HTML page."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from plotly.colors import qualitative
from plotly.graph_objects import Bar, Figure, Scatter

from recbole_carca.reporting.comparison_tables import build_table, list_notes, render_caption
from recbole_carca.reporting.html import escape_label, render_figure, render_html_table, render_page, render_tag

_MIN_SECONDS = 0.1  # count baselines train in 0 s, which a logarithmic axis cannot show


def render_comparison_page(result: dict[str, Any]) -> str:
    models, metric = result["models"], result["tested_metric"]
    table = next(iter(result["tables"].values()))
    rows = table["rows"]
    sections = []
    for mode in result["tables"]:
        sections += [render_tag("p", render_caption(result, mode)), render_html_table(build_table(result, mode))]
    sections += [render_tag("p", note) for note in list_notes(result)]

    curves = {name: [(max(time, _MIN_SECONDS), score) for time, score in models[name]["curve"]] for name in models}
    sections += [render_tag("h2", "Learning curves"), render_tag("p", "The first seed of each model.")]
    sections.append(_render_line_plot(curves, "training seconds", f"validation {result['valid_metric']}", "log"))
    costs = {name: [(max(models[name]["train_seconds"], _MIN_SECONDS), rows[name]["mean"][metric])] for name in models}
    sections += [
        render_tag("h2", "Accuracy against cost"),
        _render_line_plot(costs, "training seconds", f"test {metric}", "log"),
    ]
    for key, title, axis in (
        ("by_history", "Accuracy by history length", "interactions before the target (samples)"),
        ("by_popularity", "Accuracy by item popularity", "training interactions of the target (samples)"),
    ):
        sizes = table["group_sizes"][key]
        points = {name: [(f"{group} ({sizes[group]})", rows[name][key][group]) for group in sizes] for name in rows}
        sections += [render_tag("h2", title), _render_line_plot(points, axis, f"test {metric}", "category")]
    coverage = next(name for name in rows[result["baseline"]]["mean"] if name.startswith("itemcoverage"))
    sections += [
        render_tag("h2", "Coverage"),
        render_tag("p", "The fraction of the catalog that is recommended to any user."),
    ]
    sections.append(_render_bar_plot({name: rows[name]["mean"][coverage] for name in rows}, coverage))

    sections.append(render_tag("h2", "Inputs of each model"))
    for name, model in models.items():
        attributes, context = (", ".join(model[key]) or "none" for key in ("attributes", "context_fields"))
        sections.append(
            render_tag("p", f"{name}: time {model['time_context']}; attributes {attributes}; context {context}.")
        )
    versions = ", ".join(f"{package} {version}" for package, version in result["versions"].items())
    sections += [render_tag("h2", "Provenance"), render_tag("p", f"Data hash {result['data_hash']}. {versions}.")]
    return render_page(f"Comparison on {result['dataset']}", sections)


def _render_line_plot(
    points: Mapping[str, Sequence[tuple[Any, float]]], x_title: str, y_title: str, x_type: str
) -> str:
    figure = Figure()
    symbols = (symbol for symbol in cycle(("circle", "diamond", "square")) for _ in qualitative.D3)
    for (name, pairs), color, symbol in zip(points.items(), cycle(qualitative.D3), symbols, strict=False):
        x, y = zip(*pairs, strict=True) if pairs else ((), ())
        marker = {"color": color, "symbol": symbol, "size": 8}
        figure.add_trace(Scatter(x=x, y=y, name=escape_label(name), mode="lines+markers", marker=marker))
    figure.update_xaxes(title=x_title, type=x_type).update_yaxes(title=escape_label(y_title), rangemode="tozero")
    if x_type == "log":
        figure.update_xaxes(tickvals=[step * 10**power for power in range(-1, 7) for step in (1, 2, 5)])
    figure.update_layout(showlegend=True, legend={"orientation": "h", "yanchor": "bottom", "y": 1.02})
    return render_figure(figure, height=400 + 8 * len(points))


def _render_bar_plot(values: Mapping[str, float], title: str) -> str:
    colors = [color for color, _ in zip(cycle(qualitative.D3), values, strict=False)]
    figure = Figure(
        Bar(x=list(values.values()), y=list(map(escape_label, values)), orientation="h", marker_color=colors)
    )
    figure.update_xaxes(title=title, rangemode="tozero").update_yaxes(type="category", autorange="reversed")
    return render_figure(figure, height=110 + 26 * len(values))
