"""A run's result as text."""

from typing import Any

from tabulate import tabulate

_TIME_CONTEXTS = {
    "order": "the order of interactions only",
    "past": "gaps between past interactions",
    "request": "gaps up to the request, and at most its weekday, its hour and what was popular before it",
    "date": "the request's calendar date",
}
_SPLITS = {"LS": "leave one out", "US": "split by user", "TS": "split by time"}


def describe_protocol(protocol: dict[str, Any], mode: str) -> str:
    (split,) = protocol["split"]
    ties = "ties shuffled" if protocol["shuffle_ties"] else "ties in file order"
    candidates = "full sort" if mode == "full" else mode
    seen_items = "filtered" if protocol["exclude_seen"] else "kept"
    return f"{_SPLITS[split]}, {candidates}, seen items {seen_items}, {ties}"


def render_summary(result: dict[str, Any]) -> str:
    """Render the metrics as a table under their protocol."""
    protocol, names = result["protocol"], list(result["test_result"])
    rows = {"validation": result.get("best_valid_result"), "test": result["test_result"]}
    rows |= {f"test, {group['cases']} {name} targets": group for name, group in result["test_by_target"].items()}
    table = [[label, *(metrics[name] for name in names)] for label, metrics in rows.items() if metrics]
    attributes, context = (", ".join(protocol[key]) or "none" for key in ("attributes", "context_fields"))
    features = f"; ensemble features: {', '.join(protocol['evidence'])}" if protocol.get("evidence") else ""
    title, modes = f"{result['model']} on {result['dataset']}", protocol["candidates"]
    if "epochs" in result:
        title += f", epoch {result['best_epoch']} of {len(result['epochs'])}"
        title += ", stopped by max_train_minutes" * result["hit_time_limit"]
        title += f", validated under {modes['valid']}" * (modes["valid"] != modes["test"])
    lines = [
        title,
        f"Protocol: {describe_protocol(protocol, modes['test'])}",
        f"Time known: {_TIME_CONTEXTS[protocol['time_context']]} (time_context: {protocol['time_context']})",
        f"Attributes: {attributes}; context: {context}{features}",
        "",
        tabulate(table, ["", *names], floatfmt=".4f"),
    ]
    return "\n".join([*lines, "", f"Saved in {result['run_dir']}"] if "run_dir" in result else lines)
