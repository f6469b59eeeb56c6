"""A search replay's result, as tables for a terminal."""

from typing import Any

import pandas as pd

from recbole_carca.reporting.text import render_table

_SIGNIFICANCE_LEVEL = 0.05
_TEXT_CLAIM = ("RBM-MsH", "RBMAEDA")  # without review text, these two methods are identical
_P_VALUE_COLUMNS = {"Mann-Whitney p": "mann_whitney_p", "Wilcoxon p": "wilcoxon_p"}


def render_replay_summary(result: dict[str, Any], primary_method: str) -> str:
    """`result` is from `replay_search`. `primary_method` is the one that the others are tested against."""
    protocol = result["protocol"]
    tests = {(test["method"], test["against"]): test for test in result["comparisons"]}
    method_rows = [
        {
            "": name,
            **{key: "-" if method[key] is None else f"{method[key]:.4f}" for key in method["by_generation"]},
            "seconds": f"{method['seconds']:.1f}",
            **_format_p_values(tests.get((primary_method, name))),
        }
        for name, method in result["methods"].items()
    ]
    claim_rows = [
        {
            "The paper's claim": " > ".join(pair),
            "difference": f"{test['difference']:+.4f}",
            **_format_p_values(test),
            "by Wilcoxon": _describe_outcome(test, is_testable=protocol["text"] or pair != _TEXT_CLAIM),
        }
        for pair, test in tests.items()
        if pair[0] != primary_method
    ]
    lines = [
        f"{protocol['replay'].capitalize()} replay on {'the inner split of ' * protocol['inner_split']}"
        f"{result['dataset']}: {protocol['users']} users, ratings of {protocol['liked_rating']:g} or more are positive",
        "",
        render_table(pd.DataFrame(method_rows)),
        f"The p-values compare each method's {protocol['main_measure']} with {primary_method}'s, over users.",
    ]
    if claim_rows:
        lines += ["", render_table(pd.DataFrame(claim_rows))]
    return "\n".join([*lines, "", f"Saved in {result['run_dir']}"])


def _format_p_values(test: dict[str, Any] | None) -> dict[str, str]:
    return {column: f"{test[key]:.2g}" if test else "-" for column, key in _P_VALUE_COLUMNS.items()}


def _describe_outcome(test: dict[str, Any], is_testable: bool) -> str:
    if not is_testable:
        return "not tested: no review text"
    if test["wilcoxon_p"] >= _SIGNIFICANCE_LEVEL:
        return "not significant"
    return "holds" if test["difference"] > 0 else "reversed"
