"""The content of result.json and ranks.tsv."""

import sys
from importlib.metadata import PackageNotFoundError, version
from logging import getLogger
from typing import Any

import psutil

from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.evaluation.metrics import compute_metrics, compute_metrics_by_repetition
from recbole_carca.evaluation.ranking import Ranking
from recbole_carca.utils.text import escape_cell

logger = getLogger(__name__)


def build_result(config: RunConfig, model: Any, test: InteractionDataset, ranking: Ranking) -> dict[str, Any]:
    """Return the part of result.json that every evaluation has."""
    if filtered_count := int((ranking.ranks == 0).sum()):
        logger.info("%d test targets are filtered by exclude_seen, and count as misses", filtered_count)
    return {
        "model": config.spec.name,
        "dataset": config.data.dataset,
        "protocol": get_protocol(config, model),
        "data_hash": test.data.digest,
        "cases_hash": ranking.digest,
        "data_files": dict(test.data.file_digests),
        "versions": get_versions(),
        "test_result": compute_metrics(test.config, test.data.interactions, ranking),
        "test_by_target": compute_metrics_by_repetition(test.config, test.data.interactions, ranking),
    }


def get_protocol(config: RunConfig, model: Any) -> dict[str, Any]:
    """State what was ranked, and which inputs the model had. Built-in models use the order of interactions at most."""
    evaluation, is_native = config.evaluation, config.spec.is_native
    return {
        "split": evaluation.eval_args.split.to_dict(),
        "candidates": evaluation.eval_args.mode.to_dict(),
        "exclude_seen": evaluation.exclude_seen,
        "min_history": evaluation.min_history,
        "eval_seed": evaluation.eval_seed,
        "shuffle_ties": config.data.shuffle_ties,
        "ties": "random",
        "time_unit": config.data.time_unit,
        "time_context": model.time_context if is_native else "order",
        "attributes": getattr(model, "attribute_names", []),
        "context_fields": model.history_fields if is_native else [],
        "request_fields": model.request_fields if is_native else [],
        "evidence": model.ensemble.list_active_features() if is_native else [],
    }


def get_versions() -> dict[str, str]:
    versions = {"python": sys.version.split()[0]}
    for package in ("recbole-carca", "recbole", "torch", "numpy"):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = "not installed"
    return versions


def measure_peak_memory_mb() -> float:
    if sys.platform == "win32":
        return round(psutil.Process().memory_info().peak_wset / 2**20, 1)
    import resource

    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), 1)


def render_ranks(data: PreparedData, ranking: Ranking) -> str:
    users = data.user_tokens[data.interactions.users[ranking.targets]]
    items = data.item_tokens[data.interactions.items[ranking.targets]]
    rows = (
        f"{escape_cell(user)}\t{escape_cell(item)}\t{rank or ''}\n"
        for user, item, rank in zip(users, items, ranking.ranks.tolist(), strict=True)
    )
    return "user_id\titem_id\trank\n" + "".join(rows)
