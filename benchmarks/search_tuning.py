"""Vary one hyperparameter at a time on the inner split, for AttentionRBM and the baselines.

    python benchmarks/search_tuning.py --data_path DIR [--only NAME ...]

The inner split drops the second half of each evaluated user's ratings, which contains all three protocols' test sets.
An upper-case name is a constant of the named module. The other names are config keys.
"""

from contextlib import nullcontext
from importlib import import_module
from unittest.mock import patch

import numpy as np
from common import create_parser

from recbole_carca.search.config import load_search_config
from recbole_carca.search.data.catalog import SearchCatalog
from recbole_carca.search.data.loading import load_ratings
from recbole_carca.search.data.ratings import RatingLog
from recbole_carca.search.methods import METHODS, PRIMARY_METHOD
from recbole_carca.search.replay.protocols import PROTOCOLS

# Two splits of the same interactions, because top-10 metrics on one small candidate set are noisy.
RANKING = [("static", {"train_share": fraction}) for fraction in (0.5, 0.7)]
COLD_START = [("static", {"train_share": 0.05})]
# Sampling matters only if `population` is much smaller than the candidate set, as in a real catalog.
SAMPLING = [("interactive", {"population": 10, "generations": 2})]

HYPERPARAMETERS = [
    ("ItemMean", "item_mean_shrinkage", [5, 10, 20, 40, 80, 160], RANKING),
    ("UserItemBias", "data.rating_statistics.ITEM_BIAS_SHRINKAGE", [1, 2, 3, 5, 10, 20], RANKING),
    ("UserItemBias", "data.rating_statistics.USER_BIAS_SHRINKAGE", [1, 5, 10, 20], RANKING),
    ("AtRBM-MsH", "epochs", [10, 50], RANKING),
    ("RBMAEDA", "epochs", [10, 50], RANKING),
    ("DRBM", "epochs", [10, 50], RANKING),
    ("AtRBM-MsH", "rating_map", ["line", "range"], RANKING),
    (PRIMARY_METHOD, "epochs", [0, 3, 10, 50], RANKING),
    (PRIMARY_METHOD, "hidden_size", [8, 32, 64], RANKING),
    (PRIMARY_METHOD, "learning_rate", [0.02, 0.05, 0.1], RANKING),
    (PRIMARY_METHOD, "prior_examples", [4, 24, 64], RANKING),
    (PRIMARY_METHOD, "data.rating_statistics.OFFSET_SHRINKAGE", [5, 10, 20], RANKING),
    (PRIMARY_METHOD, "models.co_raters.RIDGE", [1, 2, 4], RANKING),
    (PRIMARY_METHOD, "models.co_raters.KERNEL_DAMPING", [1, 5, 15], RANKING),
    (PRIMARY_METHOD, "models.visible_layer.OFFSET_UNITS", [6, 12, 24], RANKING),
    (PRIMARY_METHOD, "models.preference.PSEUDO_RATING_WEIGHT", [1, 10, 20, 40, 80], RANKING + COLD_START),
    (PRIMARY_METHOD, "data.rating_statistics.USER_MEAN_SHRINKAGE", [0, 3, 5, 10, 20], RANKING + COLD_START),
    (PRIMARY_METHOD, "models.preference.CONTRAST_WEIGHT", [0, 3, 6, 12, 24], SAMPLING),
    (PRIMARY_METHOD, "update_epochs", [0, 3, 10], SAMPLING),
]


def evaluate_method(method: str, protocol: str, overrides: dict, data: tuple[SearchCatalog, RatingLog]) -> list[float]:
    config = load_search_config(None, None, overrides | {"inner_split": True})
    metrics = PROTOCOLS[protocol](config, *data).run_replay(METHODS[method])
    return [np.nanmean(metrics[name]) for name in ("ap@10", "hr@10", "rmse")]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data_path", required=True, help="the directory that contains ml-latest-small/")
    parser.add_argument(
        "--only", nargs="+", choices=sorted({name for _, name, _, _ in HYPERPARAMETERS}), metavar="NAME"
    )
    options = parser.parse_args()
    data = load_ratings(load_search_config("ml-latest-small", None, {"data_path": options.data_path}))
    print("| Method | Hyperparameter | Value | AP@10 | HR@10 | RMSE |\n|---|---|---|---|---|---|")
    for method, name, values, replays in HYPERPARAMETERS:
        module, _, key = name.rpartition(".")
        for value in values if name in (options.only or [name]) else []:
            overrides = {} if module else {key: value}
            with patch.object(import_module(f"recbole_carca.search.{module}"), key, value) if module else nullcontext():
                rows = [
                    evaluate_method(method, protocol, protocol_config | overrides, data)
                    for protocol, protocol_config in replays
                ]
            means = " | ".join(f"{mean:.4f}" for mean in np.mean(rows, axis=0))
            print(f"| {method} | {name} | {value} | {means} |", flush=True)


if __name__ == "__main__":
    main()
