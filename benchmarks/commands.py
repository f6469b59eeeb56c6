"""Time every command and its Python function, on a small and a large input. Run it on an idle machine.

    python benchmarks/commands.py --data_path DIR [--encoder sentence-transformers/all-MiniLM-L6-v2]

Each command starts a new process. The functions share one process, and their imports are not timed.
Training is for one epoch. It needs the extras `tune` and `embed`.
"""

import logging
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import pandas as pd
from common import BENCHMARK_CONFIG, BENCHMARK_FLAGS, create_parser, measure_seconds
from tabulate import tabulate

import recbole_carca as api

# The data set, the data set for search (which needs ratings), and the item column to embed.
SIZES = {
    "small": ("amazon2018-magazines", "amazon2018-magazines", "categories"),
    "large": ("amazon-beauty", "ml-latest-small", "title"),
}


def build_jobs(size: str, user: str, encoder: str) -> dict[str, tuple[str, Callable[[], object]]]:
    """Return each job's arguments and function. They run in order, in a directory with dataset/ and log.csv."""
    dataset, search_dataset, text_column = SIZES[size]
    config = BENCHMARK_CONFIG | {"epochs": 1}
    flags = f"--dataset {dataset} --epochs=1 {' '.join(BENCHMARK_FLAGS)}"

    def recommend_for_all_users() -> None:
        recommender = api.Recommender("run")
        recommender.recommend(recommender.users)

    return {
        "convert": ("convert csv log.csv --name log --out out", lambda: api.convert_csv("log.csv", "log", "out")),
        "train": (f"train {flags} --run_dir run", lambda: api.run_recbole("CARCA", dataset, [], config, run_dir="run")),
        "evaluate": ("evaluate run", lambda: api.evaluate_run("run")),
        "recommend, one user": (f"recommend run --user {user}", lambda: api.Recommender("run").recommend(user)),
        "recommend, all users": ("recommend run --all_users --format tsv", recommend_for_all_users),
        "explain": (f"explain run --user {user}", lambda: api.Recommender("run").explain(user).save_picture("e.html")),
        "compare, with Pop": (
            f"compare --models CARCA,Pop {flags}",
            lambda: api.compare("CARCA,Pop", dataset, [], config),
        ),
        "tune, one trial": (f"tune {flags} --trials 1", lambda: api.tune("CARCA", dataset, [], config, 1)),
        "search, first round": (
            f"search --dataset {search_dataset}",
            lambda: api.SearchSession.start(search_dataset).next_round(),
        ),
        "embed": (
            f"embed --dataset {dataset} --text {text_column} --model {encoder}",
            lambda: api.embed_text(dataset, text_column, encoder),
        ),
    }


def run_command(arguments: str) -> None:
    command = [sys.executable, "-m", "recbole_carca", *arguments.split()]
    subprocess.run(command, input="q\n", text=True, check=True, capture_output=True)


def time_jobs(data_path: Path, size: str, encoder: str, interface: str) -> dict[str, float]:
    """`interface` is "command" or "function"."""
    dataset, search_dataset, _ = SIZES[size]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in {dataset, search_dataset}:
            shutil.copytree(data_path / name, Path("dataset", name)).chmod(0o755)  # embed writes there
        interactions = pd.read_csv(f"dataset/{dataset}/{dataset}.inter", sep="\t", quoting=3, dtype=str)
        interactions = interactions.rename(columns=lambda header: header.partition(":")[0])
        interactions[["user_id", "item_id", "timestamp"]].to_csv("log.csv", index=False)
        return {
            name: measure_seconds(partial(run_command, arguments) if interface == "command" else function)
            for name, (arguments, function) in build_jobs(size, interactions["user_id"][0], encoder).items()
        }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data_path", default=".")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    data_path = Path(options.data_path).resolve()
    time_jobs(data_path, "small", options.encoder, "function")  # a warm-up: the imports, and any download
    columns = {
        f"{size}: {interface}": time_jobs(data_path, size, options.encoder, interface)
        for size in options.sizes
        for interface in ("command", "function")
    }
    print(tabulate(pd.DataFrame(columns), "keys", "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
