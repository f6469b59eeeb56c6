"""Feed ranks to RecBole's own metrics."""

from collections import Counter

import numpy as np
import torch
from recbole.config import Config
from recbole.evaluator import Evaluator, Register
from recbole.evaluator.collector import DataStruct

from recbole_carca.data.interactions import InteractionLog
from recbole_carca.evaluation.ranking import Ranking


def get_required_top_k(config: Config) -> int:
    """Return how many of each sample's top items the metrics look at: 0 if only the target's rank matters."""
    return max(config["topk"]) if Register(config).need("rec.items") else 0


def compute_metrics(config: Config, interactions: InteractionLog, ranking: Ranking) -> dict[str, float]:
    ones = np.ones(len(ranking.ranks), dtype=np.int64)
    hits = ranking.ranks[:, None] == np.arange(1, max(config["topk"]) + 1)
    data = DataStruct()
    data.set("rec.topk", torch.from_numpy(np.column_stack([hits, ones])))
    # With one target per sample, RecBole's GAUC is the fraction of candidates ranked below it, averaged over samples.
    # A target that is the only candidate is counted as a tie.
    is_only_candidate = ranking.n_candidates == 1
    mean_ranks = np.column_stack(
        [ranking.mean_ranks + is_only_candidate / 2, ranking.n_candidates + is_only_candidate, ones]
    )
    data.set("rec.meanrank", torch.from_numpy(mean_ranks))
    if ranking.top_items.size:
        # RecBole's metrics accept no padding, so a short list repeats its first item.
        data.set(
            "rec.items", torch.from_numpy(np.where(ranking.top_items, ranking.top_items, ranking.top_items[:, :1]))
        )
        data.set("data.num_items", interactions.n_items - 1)
        data.set(
            "data.count_items", Counter({item: n for item, n in enumerate(interactions.training_counts.tolist()) if n})
        )
    results = Evaluator(config).evaluate(data)
    return {name: round(float(value), config["metric_decimal_place"]) for name, value in results.items()}


def compute_metrics_by_repetition(
    config: Config, interactions: InteractionLog, ranking: Ranking
) -> dict[str, dict[str, float]]:
    """Return metrics for repeated and for new targets, or nothing if no target is a repeat."""
    repeated = interactions.is_repeat[ranking.targets]
    if not repeated.any():
        return {}
    return {
        name: {"cases": int(rows.sum()), **compute_metrics(config, interactions, ranking[rows])}
        for name, rows in (("repeated", repeated), ("new", ~repeated))
        if rows.any()
    }
