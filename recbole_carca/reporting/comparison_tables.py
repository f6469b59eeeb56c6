"""A comparison as tables: for the terminal, spreadsheets, Markdown and LaTeX."""

import re
from typing import Any

import pandas as pd
from tabulate import LATEX_ESCAPE_RULES, tabulate

from recbole_carca.reporting.run_summary import describe_protocol
from recbole_carca.utils.text import escape_cell, sanitize_text

_LATEX_ESCAPES = {
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "–": "--",
    "Δ": r"$\Delta$",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
}


def build_table(result: dict[str, Any], mode: str) -> pd.DataFrame:
    """Format the results of one candidate mode, a row for each model."""
    tested_metric, rows = result["tested_metric"], result["tables"][mode]["rows"]
    names = list(next(iter(rows.values()))["mean"])
    # With one target per sample, recall equals hit, and precision is hit / k.
    redundant_names = {
        f"{name}@{hit[4:]}" for hit in names if hit.startswith("hit@") for name in ("recall", "precision")
    }
    lines = []
    for label, row in rows.items():
        model, p_value = result["models"][label], row["p_value"]
        line = {"model": label + " †" * model["hit_time_limit"], "seeds": str(len(model["seeds"]))}
        test_columns = {
            "Δ": "baseline" if p_value is None else f"{row['difference']:+.4f}",
            "p": "" if p_value is None else "< 0.001" if p_value < 0.001 else f"{p_value:.3f}",
            f"95% interval of {tested_metric}": "{:.4f} to {:.4f}".format(*row["interval"]) if row["interval"] else "",
        }
        for name in (name for name in names if name == tested_metric or name not in redundant_names):
            line[name] = f"{row['mean'][name]:.4f}" + (f" ± {row['spread'][name]:.4f}" if row["spread"] else "")
            if name == tested_metric:  # beside its metric, where a narrow page still shows it
                line |= test_columns
        line["attributes"] = "yes" if model["attributes"] else "no"
        line["time known"] = model["time_context"]
        lines.append(line | {"training s": f"{model['train_seconds']:.0f}"})
    return pd.DataFrame(lines)


def render_caption(result: dict[str, Any], mode: str) -> str:
    protocol = describe_protocol(result["protocol"], mode)
    samples = f"{result['n_cases']} test samples of {result['n_users']} users"
    return (
        f"{result['dataset']}: {protocol}. {samples}, hash {result['tables'][mode]['cases_hash'][:12]} for every run."
    )


def list_notes(result: dict[str, Any]) -> list[str]:
    notes = [
        "Values are means ± standard deviations over seeds. Intervals and tests are over users, with seeds averaged.",
        f"Δ is {result['tested_metric']} minus that of {result['baseline']}; p is from a two-sided paired t-test, "
        "with Holm's correction for the table's rows.",
        "With time known as request or date, a model gets the timestamp of the test interaction.",
    ]
    if missing := result["missing_baseline"]:
        notes.append(f"The requested baseline, {missing}, has no run here.")
    notes += ["† Stopped by max_train_minutes."] * any(model["hit_time_limit"] for model in result["models"].values())
    return notes + [f"{name} failed: {error}" for name, error in result["failures"].items()]


def render_tables(result: dict[str, Any], table_format: str) -> str:
    """`table_format` is terminal, markdown or latex."""
    escape = {"terminal": sanitize_text, "markdown": _escape_markdown, "latex": _escape_latex}[table_format]
    style = {"terminal": "simple", "markdown": "github", "latex": "latex_raw"}[table_format]
    blocks = []
    for mode in result["tables"]:
        table = build_table(result, mode)
        cells = [[escape(cell) for cell in row] for row in table.values]
        blocks += [
            escape(render_caption(result, mode)),
            tabulate(cells, list(map(escape, table)), style, disable_numparse=True),
        ]
    return "\n\n".join([*blocks, "\n".join(map(escape, list_notes(result)))]) + "\n"


def render_csv(result: dict[str, Any]) -> str:
    """A row for each model and seed. Metrics under further candidate modes are named like "uni100 hit@10"."""
    first_mode, rows = next(iter(result["tables"])), []
    for label, model in result["models"].items():
        for seed_index, seed in enumerate(model["seeds"]):
            row = {"model": escape_cell(label), "seed": seed}
            for mode, table in result["tables"].items():
                metrics = table["rows"][label]["by_seed"][seed_index]
                row |= {name if mode == first_mode else f"{mode} {name}": value for name, value in metrics.items()}
            rows.append(row)
    return pd.DataFrame(rows).to_csv(index=False, lineterminator="\n")


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*|\[\]<>&~]|(?<!\w)_|_(?!\w))", r"\\\1", sanitize_text(text))


def _escape_latex(text: str) -> str:
    rules = LATEX_ESCAPE_RULES | _LATEX_ESCAPES
    return "".join(rules.get(character, character) for character in sanitize_text(text))
