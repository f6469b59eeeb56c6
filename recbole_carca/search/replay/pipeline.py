"""Run the paper's experiments on recorded ratings, and write their results."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_carca.artifacts.run_directory import RunDirectory
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.evaluation.results import get_versions
from recbole_carca.reporting.search_page import render_generations_page
from recbole_carca.search.config import PropertyFiles, load_search_config
from recbole_carca.search.data.loading import load_ratings
from recbole_carca.search.methods import COMPARED_METHODS, PRIMARY_METHOD, Method, get_method, validate_method_name
from recbole_carca.search.models.baselines import Oracle
from recbole_carca.search.replay.base import ReplayProtocol
from recbole_carca.search.replay.protocols import PROTOCOLS, ClosedProtocol, StaticProtocol
from recbole_carca.search.unused_keys import warn_unused_keys
from recbole_carca.utils.statistics import compute_rank_tests
from recbole_carca.utils.text import escape_cell

RESULT_FORMAT = 1  # of a replay's result.json; independent of the format of training runs
# Best first, as the paper claims. Its static experiment compares the first three.
_PAPER_ORDER = ("AtRBM-MsH", "RBM-MsH", "RBMAEDA", "RBMIGA", "IEDA")
# These differ from other methods only in candidate generation, which the static protocol skips.
_LOOP_ONLY = ("RBMIGA", "IEDA")

logger = getLogger(__name__)


def replay_search(
    protocol: str,
    dataset: str | None = None,
    config_file_list: PropertyFiles = None,
    config_dict: Mapping[str, Any] | None = None,
    run_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Evaluate search methods on every user with at least `min_history` ratings.

    Args:
        protocol: `static`, `interactive` or `closed`.
        dataset: the name of a directory of atomic files with ratings.
        config_file_list: property files, by path or shipped name. Later files override earlier ones.
        config_dict: config values that override the files.
        run_dir: a new output directory. By default one is created under `checkpoint_dir`.

    Returns:
        The content of `result.json`, and `run_dir`. `methods` maps each name to its means over users.

    Raises:
        InputError: if a file or a config value is invalid.
    """
    started = time.perf_counter()
    if protocol not in PROTOCOLS:
        raise make_unknown_name_error("protocol", protocol, PROTOCOLS)
    config = load_search_config(dataset, config_file_list, config_dict)
    for name in config.methods:
        validate_method_name(name, "methods")
        if protocol == "static" and name in _LOOP_ONLY:
            raise InputError(f"The static replay skips {name}'s candidate generation. Remove it from methods.")
    run_directory = RunDirectory(run_dir, config.checkpoint_dir, f"replay-{protocol}-{config.dataset}")
    with run_directory.capture_log(config.state):
        replay = PROTOCOLS[protocol](config, *load_ratings(config))
        methods = _select_methods(replay)
        warn_unused_keys(config, protocol, methods, has_run_dir=run_dir is not None)
        run_directory.create()
        run_directory.write_config(config.export_config())
        summaries, by_user = {}, {}
        for name, method in methods.items():
            summaries[name], by_user[name] = _evaluate_method(replay, method)
            logger.info("%s: %d users in %.1f s a run", name, len(replay.users), summaries[name]["seconds"])

    result = {
        "format": RESULT_FORMAT,
        "dataset": config.dataset,
        "protocol": {
            "replay": protocol,
            "users": len(replay.users),
            "main_measure": replay.main_metric,
            "text": bool(replay.features.text),
            **config.model_dump(include={"min_history", "runs", "inner_split"}),
            **asdict(replay.features.scale),
        },
        "versions": get_versions(),
        "methods": summaries,
        "comparisons": _compare_methods(by_user, replay.main_metric),
        "seconds": round(time.perf_counter() - started, 2),
    }
    users_table = pd.concat(by_user, names=["method", "user_id"])
    run_directory.write_text("users.tsv", users_table.to_csv(sep="\t", float_format="%.6f", lineterminator="\n"))
    if protocol != "static":
        run_directory.write_text("generations.html", render_generations_page(result, PRIMARY_METHOD))
    run_directory.write_json("result.json", result)
    return result | {"run_dir": str(run_directory.path)}


def _select_methods(replay: ReplayProtocol) -> dict[str, Method]:
    names = list(replay.config.methods)
    if not names:
        names = [name for name in COMPARED_METHODS if not (isinstance(replay, StaticProtocol) and name in _LOOP_ONLY)]
        if skipped := [name for name in names if not COMPARED_METHODS[name].has_required_features(replay.features)]:
            logger.warning("The items have no categories, so these methods are skipped: %s", ", ".join(skipped))
        names = [name for name in names if name not in skipped]
    methods = {name: get_method(name, replay.features) for name in names}
    if isinstance(replay, ClosedProtocol):
        methods["Oracle"] = Method(partial(Oracle, rating_log=replay.rating_log))
    return methods


def _compare_methods(by_user: dict[str, pd.DataFrame], metric: str) -> list[dict[str, str | float]]:
    """Test `PRIMARY_METHOD` against each other method, and each adjacent pair of `_PAPER_ORDER`."""
    values = {name: table[metric].to_numpy() for name, table in by_user.items()}
    pairs = [*((PRIMARY_METHOD, name) for name in values if name != PRIMARY_METHOD), *pairwise(_PAPER_ORDER)]
    return [
        {"method": method, "against": baseline, **compute_rank_tests(values[method], values[baseline])}
        for method, baseline in pairs
        if method in values and baseline in values
    ]


def _evaluate_method(replay: ReplayProtocol, method: Method) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the means over users, and the per-user metrics."""
    started = time.perf_counter()
    metrics = replay.run_replay(method)
    seconds = (time.perf_counter() - started) / replay.config.runs
    by_user = {name: replay.reduce_generations(values) for name, values in metrics.items()}
    summary = {
        **{name: _compute_mean(values) for name, values in by_user.items()},
        "seconds": round(seconds, 2),
        "by_generation": {name: [_compute_mean(row) for row in values] for name, values in metrics.items()},
    }
    return summary, pd.DataFrame(by_user, index=replay.rating_log.user_ids[replay.users].map(escape_cell))


def _compute_mean(values: np.ndarray) -> float | None:
    """Average over the users for whom the metric is defined."""
    defined = values[~np.isnan(values)]
    return round(float(defined.mean()), 6) if len(defined) else None
