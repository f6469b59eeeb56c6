"""Aggregate finished runs into one row for each entry and candidate mode."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_carca.artifacts.run_directory import read_json, wrap_read_errors
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.errors import InputError
from recbole_carca.utils import statistics

_HISTORY_BUCKET_EDGES = (1, 3, 5, 10, 20, 50, 100)
_POPULARITY_BUCKET_EDGES = (0, 1, 5, 20, 100, 500)


@dataclass(frozen=True, eq=False)
class Run:
    """One entry with one seed. `directories` has the test result of each candidate mode; the first is `path`."""

    label: str
    config: RunConfig
    path: Path
    directories: dict[str, Path]

    @property
    def is_baseline(self) -> bool:
        return not self.config.spec.is_native or getattr(self.config.model, "architecture", None) == "sasrec"

    def read_result(self, mode: str | None = None) -> dict[str, Any]:
        return read_json((self.directories[mode] if mode else self.path) / "result.json")

    def read_ranks(self, mode: str, sample_count: int) -> np.ndarray:
        with wrap_read_errors(self.directories[mode] / "ranks.tsv") as path:
            cells = (line.rpartition("\t")[2] for line in path.read_text("utf-8").split("\n")[1:-1])
            return np.array([int(cell or 0) for cell in cells]).reshape(sample_count)


def summarize_runs(runs: list[Run], test: InteractionDataset, baseline: str | None) -> dict[str, Any]:
    """Return the content of results.json, except `failures`."""
    config, first_result = runs[0].config, runs[0].read_result()
    runs_by_label: dict[str, list[Run]] = {}
    for run in runs:
        runs_by_label.setdefault(run.label, []).append(run)
    models = {label: _summarize_training(group) for label, group in runs_by_label.items()}
    missing_baseline = None if baseline in models else baseline
    if baseline is None or missing_baseline:  # selected on validation, so that no test result leaks into the choice
        sign = 1 if config.maximizes_valid_metric else -1
        scores = {run.label: sign * (models[run.label]["valid_score"] or 0) for run in runs if run.is_baseline}
        baseline = max(scores, key=scores.__getitem__, default=runs[0].label)
    metric = config.evaluation.valid_metric.lower()
    tested_metric = metric if statistics.is_per_sample_metric(metric) else f"ndcg@{config.evaluation.topk[0]}"
    protocol = first_result["protocol"]
    return {
        **{key: first_result[key] for key in ("format", "dataset", "data_hash", "versions")},
        "protocol": {key: protocol[key] for key in ("split", "exclude_seen", "shuffle_ties", "min_history")},
        "n_cases": len(test),
        "n_users": len(np.unique(test.data.interactions.users[test.targets])),
        "valid_metric": metric,
        "tested_metric": tested_metric,
        "baseline": baseline,
        "missing_baseline": missing_baseline,
        "models": models,
        "tables": {
            mode: _build_table(runs_by_label, mode, test, tested_metric, baseline) for mode in runs[0].directories
        },
    }


def _summarize_training(runs: list[Run]) -> dict[str, Any]:
    results = [run.read_result() for run in runs]
    first, metric = results[0], results[0]["valid_metric"]
    elapsed = np.cumsum([epoch["train_seconds"] for epoch in first["epochs"]])
    times = (elapsed + first["seconds"]["train"] - elapsed[-1]).round(3).tolist()  # including any pretraining
    scores = [result["best_valid_result"][metric] for result in results if result["best_valid_result"]]
    return {
        "model": first["model"],
        "seeds": [run.config.training.seed for run in runs],
        **{key: first["protocol"][key] for key in ("time_context", "attributes", "context_fields")},
        "valid_score": float(np.mean(scores)) if scores else None,
        "epochs": float(np.mean([len(result["epochs"]) for result in results])),
        "train_seconds": float(np.mean([result["seconds"]["train"] for result in results])),
        "hit_time_limit": any(result["hit_time_limit"] for result in results),
        "curve": [
            [time, epoch["valid"][metric]] for time, epoch in zip(times, first["epochs"], strict=True) if epoch["valid"]
        ],
    }


def _build_table(
    runs_by_label: dict[str, list[Run]], mode: str, test: InteractionDataset, metric: str, baseline: str
) -> dict[str, Any]:
    interactions, targets = test.data.interactions, test.targets
    users = interactions.users[targets]
    results = {label: [run.read_result(mode) for run in runs] for label, runs in runs_by_label.items()}
    hashes = {result["cases_hash"]: label for label in results for result in results[label]}
    if len(hashes) > 1:
        raise InputError(f"{' and '.join(hashes.values())} have different test samples. Give them the same data.")
    seed_values = {  # [seeds, samples]
        label: np.array([statistics.compute_sample_metrics(metric, run.read_ranks(mode, len(test))) for run in runs])
        for label, runs in runs_by_label.items()
    }
    values = {label: seed_values[label].mean(axis=0) for label in seed_values}
    others = [label for label in values if label != baseline]
    raw_p_values = [statistics.compute_paired_p_value(values[label], values[baseline], users) for label in others]
    p_values = dict(zip(others, statistics.adjust_p_values(raw_p_values), strict=True))
    groupings = {
        "by_history": _bucket_samples(interactions.positions[targets], _HISTORY_BUCKET_EDGES),
        "by_popularity": _bucket_samples(
            interactions.training_counts[interactions.items[targets]], _POPULARITY_BUCKET_EDGES
        ),
    }
    rows = {}
    for label in values:
        by_seed = pd.DataFrame([result["test_result"] for result in results[label]])
        if metric not in by_seed:  # the NDCG that replaces a valid_metric without per-sample values
            by_seed[metric] = seed_values[label].mean(axis=1).round(test.config["metric_decimal_place"])
        rows[label] = {
            "by_seed": by_seed.to_dict("records"),
            "mean": by_seed.mean().to_dict(),
            "spread": by_seed.std().to_dict() if len(by_seed) > 1 else None,
            "interval": statistics.compute_confidence_interval(values[label], users),
            "difference": float((values[label] - values[baseline]).mean()),
            "p_value": p_values.get(label),
        }
        for name, buckets in groupings.items():
            rows[label][name] = {bucket: float(values[label][samples].mean()) for bucket, samples in buckets.items()}
    sizes = {name: {bucket: len(samples) for bucket, samples in buckets.items()} for name, buckets in groupings.items()}
    return {"cases_hash": next(iter(hashes)), "group_sizes": sizes, "rows": rows}


def _bucket_samples(counts: np.ndarray, edges: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Map the name of each non-empty bucket to the indices of its samples."""
    names = [str(low) if high == low + 1 else f"{low}–{high - 1}" for low, high in pairwise(edges)] + [f"{edges[-1]}+"]
    bucket_indices = np.digitize(counts, edges) - 1
    return {names[index]: np.flatnonzero(bucket_indices == index) for index in np.unique(bucket_indices)}
