"""Measure a saved leave-one-out run: its latency on an idle machine, or its accuracy by request time.

python benchmarks/saved_runs.py speed RUN_DIR
python benchmarks/saved_runs.py time RUN_DIR
"""

import json
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from common import create_parser, measure_process, measure_seconds
from tabulate import tabulate

from recbole_carca import Recommender
from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.config.loader import load_config
from recbole_carca.evaluation.ranking import RankingEvaluator
from recbole_carca.models.factory import ModelBundle
from recbole_carca.models.scoring import open_scorer

SECONDS_PER_YEAR = 365.25 * 86_400


def measure_median_seconds(*functions: Callable[[], object], repeats: int) -> list[float]:
    """The calls are interleaved, so that background load affects all `functions` equally."""
    samples = [[measure_seconds(function) for function in functions] for _ in range(repeats)]
    return [median(seconds) for seconds in zip(*samples, strict=True)]


def load_bundle(run_directory: str) -> ModelBundle:
    saved_model = SavedModel(run_directory)
    return saved_model.load(load_config(config_dict=saved_model.config_values))


def rank_test_targets(bundle: ModelBundle) -> None:
    with open_scorer(bundle.config, bundle.model, bundle.test) as scorer:
        RankingEvaluator(bundle.config, bundle.test).rank_targets(scorer)


def report_speed(run_directory: str) -> None:
    recommender, bundle = Recommender(run_directory), load_bundle(run_directory)
    users, items = cycle(recommender.users), bundle.test.data.item_tokens[1:21]
    by_user, by_items = measure_median_seconds(
        lambda: recommender.recommend(next(users)), lambda: recommender.recommend(items=items), repeats=200
    )
    all_users, evaluation = measure_median_seconds(
        lambda: recommender.recommend(recommender.users), partial(rank_test_targets, bundle), repeats=3
    )
    command, imports, help_command = measure_median_seconds(
        partial(measure_process, "-m", "recbole_carca", "recommend", run_directory, "--user", recommender.users[0]),
        partial(measure_process, "-c", "import recbole_carca, recbole.model.abstract_recommender"),
        partial(measure_process, "-m", "recbole_carca", "--help"),
        repeats=5,
    )
    rows = [
        ["One request for a known user", f"{1000 * by_user:.1f} ms", ""],
        ["One request for a list of 20 items", f"{1000 * by_items:.1f} ms", ""],
        ["All users' top 10", f"{all_users:.1f} s", f"{all_users / evaluation:.2f}x a full-sort evaluation"],
        ["The command, for one user", f"{command:.2f} s", f"{command - imports:+.2f} s over importing RecBole"],
        ["`--help`", f"{help_command:.2f} s", ""],
    ]
    print(tabulate(rows, ["", "Time", "Relative to a baseline"], "github"))


def compute_accuracy(recommendations: pd.DataFrame, targets: pd.Series) -> tuple[float, float]:
    """Return the HR and NDCG of the output of `recommend`. `targets` maps each user to an item."""
    ranks = recommendations["rank"][recommendations["item_id"] == recommendations["user_id"].map(targets)]
    return len(ranks) / len(targets), (1 / np.log2(ranks + 1)).sum() / len(targets)


def report_accuracy_by_request_time(run_directory: str) -> None:
    recommender, test = Recommender(run_directory), load_bundle(run_directory).test
    interactions = test.data.interactions
    users, items = test.data.user_tokens[interactions.users], test.data.item_tokens[interactions.items]
    table = pd.DataFrame({"user_id": users, "item_id": items, "timestamp": interactions.times})
    targets = table.iloc[test.targets].set_index("user_id")["item_id"]
    histories = table.drop(index=test.targets).query("user_id in @targets.index")
    test_result = json.loads(Path(run_directory, "result.json").read_bytes())["test_result"]
    five_years_later = interactions.times.max() + 5 * SECONDS_PER_YEAR
    requests = {
        "The default": {"histories": histories},
        "The default, for histories without timestamps": {"histories": histories.drop(columns="timestamp")},
        "Five years after the data ends": {"histories": histories, "at": five_years_later},
    }
    rows = [["The test interaction's timestamp", test_result["hit@10"], test_result["ndcg@10"]]]
    rows += [[name, *compute_accuracy(recommender.recommend(**request), targets)] for name, request in requests.items()]
    print(tabulate(rows, ["Request time", "HR@10", "NDCG@10"], "github", floatfmt=".4f"))


def main() -> None:
    reports = {"speed": report_speed, "time": report_accuracy_by_request_time}
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=reports)
    parser.add_argument("run_dir")
    options = parser.parse_args()
    reports[options.benchmark](options.run_dir)


if __name__ == "__main__":
    main()
