"""Generate the tables and plots of docs/search.md.

    python benchmarks/search.py PART --data_path DIR

DIR contains ml-latest-small/ and amazon-instruments/. `interactive` and `closed` also save their plot, which needs
matplotlib.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
from common import create_parser
lazy from matplotlib.figure import Figure

from recbole_carca import SearchSession, replay_search
from recbole_carca.reporting.search_tables import render_replay_summary
from recbole_carca.search.methods import PRIMARY_METHOD

IMAGE_DIRECTORY = Path(__file__).resolve().parent.parent / "docs" / "images"
MOVIELENS = "ml-latest-small"
REPLAYS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "static": ("static", MOVIELENS, {"runs": 10}),
    "interactive": ("interactive", MOVIELENS, {"runs": 3}),
    "closed": ("closed", MOVIELENS, {"runs": 3}),
    "text": (
        "static",
        "amazon-instruments",
        {
            "runs": 10,
            "min_history": 10,
            "review_field": "review",
            "methods": [
                PRIMARY_METHOD,
                "NoText",
                "AtRBM-MsH",
                "RBM-MsH",
                "RBMAEDA",
                "DRBM",
                "ItemMean",
                "UserItemBias",
                "Random",
            ],
        },
    ),
}
PLOTTED_METHODS = ["Oracle", PRIMARY_METHOD, "ItemMean", "DRBM", "AtRBM-MsH", "RBMAEDA", "IEDA", "Random"]
ROUND_COUNT = 20


def run_replay(protocol: str, dataset: str, config: dict[str, Any], files: str | None = None) -> dict[str, Any]:
    result = replay_search(protocol, dataset, files, config)
    print(f"{render_replay_summary(result, PRIMARY_METHOD)}\nTotal: {result['seconds']:.1f} s\n")
    return result


def save_plot(result: dict[str, Any]) -> None:
    protocol, metric = result["protocol"]["replay"], result["protocol"]["main_measure"]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for color, name in enumerate(PLOTTED_METHODS):
        if name in result["methods"]:
            values = result["methods"][name]["by_generation"][metric]
            generations = range(1, len(values) + 1)
            axes.plot(generations, values, f"C{color}", label=name, linewidth=3 if name == PRIMARY_METHOD else 1.3)
    label = "cumulative fraction of positives shown" if protocol == "closed" else metric.upper()
    title = f"{protocol.capitalize()} replay, {result['dataset']}, {result['protocol']['users']} users"
    axes.set(title=title, xlabel="generation", ylabel=label, xticks=generations)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    IMAGE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    figure.savefig(IMAGE_DIRECTORY / f"search-{protocol}.png", dpi=110)


def time_rounds(config: dict[str, Any], data_path: Path) -> None:
    """A round is ten ratings, each fsynced, and the selection of ten items from the whole catalog."""
    users = pd.read_csv(data_path / MOVIELENS / f"{MOVIELENS}.inter", sep="\t", dtype=str)["user_id:token"]
    for label, user in (("Cold start", None), ("The user with most ratings", users.mode()[0])):
        started = time.perf_counter()
        session = SearchSession.start(MOVIELENS, config_dict=config, user=user)
        seconds = [time.perf_counter() - started]
        for _ in range(ROUND_COUNT):
            started = time.perf_counter()
            for item in session.shown:
                session.rate(item.item_id, 5 if "Comedy" in item.attributes else 2)
            session.next_round()
            seconds.append(time.perf_counter() - started)
        load_seconds, *rounds = seconds
        median = statistics.median(rounds)
        print(f"{label}: loading {load_seconds:.2f} s, median round {median:.3f} s, slowest {max(rounds):.3f} s")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("part", choices=[*REPLAYS, "ablations", "speed"])
    parser.add_argument("--data_path", required=True, type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        runtime_config = {"data_path": options.data_path, "checkpoint_dir": directory, "state": "WARNING"}
        if options.part == "speed":
            run_replay("static", MOVIELENS, runtime_config)
            time_rounds(runtime_config, options.data_path)
        elif options.part == "ablations":
            run_replay("static", MOVIELENS, runtime_config | {"runs": 5}, "search/ablations")
            print("With no contrastive divergence (epochs: 0):")
            run_replay("static", MOVIELENS, runtime_config | {"runs": 5, "epochs": 0, "methods": [PRIMARY_METHOD]})
        else:
            protocol, dataset, config = REPLAYS[options.part]
            result = run_replay(protocol, dataset, runtime_config | config)
            if protocol != "static":
                save_plot(result)


if __name__ == "__main__":
    main()
