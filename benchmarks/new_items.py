"""Item cold start: train without a tenth of the items, then rank those by their attributes, beside TF-IDF similarity.

    python benchmarks/new_items.py --data_path DIR --run_dir NEW [--dataset amazon-beauty] [--validation]

A sample is a user whose last interaction (with --validation, the second to last) is with a held-out item. No method
gets that interaction's timestamp. A second call with the same --run_dir reuses the model.
"""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from common import BENCHMARK_CONFIG, create_parser
from saved_runs import compute_accuracy
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from tabulate import tabulate

from recbole_carca import Recommender, run_recbole

USER, ITEM, TIME = "user_id:token", "item_id:token", "timestamp:float"
ATOMIC_DIALECT = {"sep": "\t", "quoting": csv.QUOTE_NONE}


def rank_by_content(items: pd.DataFrame, candidates: np.ndarray, histories: pd.DataFrame, decay: float) -> pd.DataFrame:
    """Rank by TF-IDF cosine similarity to the history, whose k-th latest item has the weight `decay` ** k."""
    columns = [name for name in items if "token" in name and name != ITEM]
    tf_idf = TfidfVectorizer().fit_transform(items[columns].agg(" ".join, axis=1))
    rows, users = pd.factorize(histories[USER])
    weights = decay ** histories.groupby(USER).cumcount(ascending=False).to_numpy(float)
    index = pd.Index(items[ITEM])
    profiles = sparse.csr_matrix((weights, (rows, index.get_indexer(histories[ITEM]))), (len(users), len(items)))
    scores = (profiles @ tf_idf @ tf_idf[index.get_indexer(candidates)].T).toarray()
    top_items = candidates[np.argsort(-scores, axis=1)[:, :10]]
    ranks = np.tile(np.arange(1, 11), len(users))
    return pd.DataFrame({"user_id": users.repeat(10), "item_id": top_items.ravel(), "rank": ranks})


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data_path", default=".")
    parser.add_argument("--dataset", default="amazon-beauty")
    parser.add_argument("--model", default="CARCA")
    parser.add_argument("--run_dir", type=Path, required=True)
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    stem, directory = Path(options.data_path, options.dataset, options.dataset), options.run_dir
    interactions, items = (
        pd.read_csv(f"{stem}.{suffix}", dtype=str, na_filter=False, **ATOMIC_DIALECT) for suffix in ("inter", "item")
    )
    interactions = interactions.sort_values(TIME, key=pd.to_numeric, kind="stable")
    cold_items = np.random.default_rng(0).choice(items[ITEM].to_numpy(), len(items) // 10, replace=False)
    warm_interactions = interactions[~interactions[ITEM].isin(cold_items)]
    if not directory.exists():
        directory.mkdir(parents=True)
        is_cold = items[ITEM].isin(cold_items)
        tables = {"warm.inter": warm_interactions, "warm.item": items[~is_cold], "cold.item": items[is_cold]}
        for name, table in tables.items():
            table.to_csv(directory / name, index=False, **ATOMIC_DIALECT)
        config = BENCHMARK_CONFIG | {"data_path": directory}
        run_recbole(options.model, "warm", config_dict=config, run_dir=directory / "run")

    target_distances = interactions.groupby(USER).cumcount(ascending=False) - options.validation
    held_out = interactions[target_distances == 0]
    histories = warm_interactions[target_distances[warm_interactions.index] > 0]
    targets = held_out[held_out[ITEM].isin(cold_items) & held_out[USER].isin(histories[USER])].set_index(USER)[ITEM]
    histories = histories[histories[USER].isin(targets.index)]
    recommender = Recommender(directory / "run", directory / "cold.item")
    recommendations = {options.model: recommender.recommend(histories=histories, candidates=cold_items)}
    for decay in (1.0, 0.8, 0.6, 0.4, 0.0):
        recommendations[f"Content similarity, decay {decay:g}"] = rank_by_content(items, cold_items, histories, decay)
    print(f"{len(targets)} samples, {len(cold_items)} cold items; random ranking has HR@10 {10 / len(cold_items):.4f}")
    rows = [[name, *compute_accuracy(table, targets)] for name, table in recommendations.items()]
    print(tabulate(rows, ["", "HR@10", "NDCG@10"], "github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
