"""Measure time and memory on generated interactions with a realistic skew. Run it on an idle machine.

    python benchmarks/scale.py interactions [--sizes 1000000 10000000] [--stock_up_to 1000000]
    python benchmarks/scale.py items [--sizes 12000 1000000] [--interaction_count 3000000]

`interactions` times loading and splitting, beside stock RecBole, which needs over 12 GB for 10 million interactions.
`items` times a training step of CARCA, and full sort, as the catalog grows.
"""

import logging
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd
from common import create_parser, measure_seconds, run_in_subprocess
from tabulate import tabulate

lazy from recbole_carca.evaluation.results import measure_peak_memory_mb
lazy from recbole_carca.training import sequence_trainer

DATASET = "generated"
WARM_UP_STEP_COUNT, STEP_COUNT, SAMPLE_COUNT = 3, 30, 200


def write_interactions(data_path: str, interaction_count: int, item_count: int) -> None:
    """History lengths are log-normal with a mean of 20. Item popularity follows a power law, and each item occurs."""
    rng = np.random.default_rng(0)
    activity, popularity = rng.lognormal(size=interaction_count // 20), (np.arange(item_count) + 10.0) ** -0.9
    sampled_items = rng.choice(item_count, interaction_count - item_count, p=popularity / popularity.sum())
    columns = {
        "user_id:token": rng.choice(len(activity), interaction_count, p=activity / activity.sum()),
        "item_id:token": rng.permutation(np.append(np.arange(item_count), sampled_items)),
        "timestamp:float": np.sort(rng.integers(1_600_000_000, 1_700_000_000, interaction_count)),
    }
    Path(data_path, DATASET).mkdir()
    duckdb.from_df(pd.DataFrame(columns)).write_csv(f"{data_path}/{DATASET}/{DATASET}.inter", sep="\t")


def measure_preparation(data_path: str, use_stock: bool) -> str:
    jobs = import_module("jobs")  # in the subprocess, and before the timer starts
    if use_stock:
        seconds = measure_seconds(jobs.prepare_stock_data, DATASET, data_path, data_path)
    else:
        seconds = measure_seconds(lambda: jobs.build_job("CARCA", dataset=DATASET, data_path=data_path))
    return f"{seconds:.1f} s, {measure_peak_memory_mb() / 1024:.2f} GB"


def measure_step_and_full_sort(data_path: str) -> list[str]:
    jobs = import_module("jobs")
    job = jobs.build_job("CARCA", dataset=DATASET, data_path=data_path)
    batch_size = job.config.training.train_batch_size
    steps = sequence_trainer.plan_epoch(job.data.interactions, "all", 50, batch_size, np.random.default_rng(0))
    for first_steps in (steps[:WARM_UP_STEP_COUNT], steps[:STEP_COUNT]):
        with patch.object(sequence_trainer, "plan_epoch", return_value=first_steps):
            step_seconds = measure_seconds(jobs.run_epoch, job) / len(first_steps)
    for weight in job.model.ensemble.get_weights().values():
        weight.fill_(1)  # so that every ensemble feature is computed
    job.valid.targets = job.valid.targets[:: max(len(job.valid) // SAMPLE_COUNT, 1)]
    sample_seconds = measure_seconds(job.trainer.evaluate, job.valid) / len(job.valid)
    memory_gb = measure_peak_memory_mb() / 1024
    return [f"{1000 * step_seconds:.0f} ms", f"{1000 * sample_seconds:.1f} ms", f"{memory_gb:.2f} GB"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dimension", choices=["interactions", "items"])
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--stock_up_to", type=int, default=1_000_000)
    parser.add_argument("--interaction_count", type=int, default=3_000_000, help="for `items`")
    options, rows = parser.parse_args(), []
    logging.disable(logging.WARNING)
    if options.dimension == "interactions":
        headers, default_sizes = ["Interactions", "This package", "Stock RecBole"], [1_000_000, 10_000_000]
    else:
        headers, default_sizes = ["Items", "Training step", "Full sort, per sample", "Peak memory"], [12_000, 1_000_000]
    for size in options.sizes or default_sizes:
        with tempfile.TemporaryDirectory() as data_path:
            if options.dimension == "interactions":
                run_in_subprocess(write_interactions, data_path, size, size // 100)
                variants = [False, True] if size <= options.stock_up_to else [False]
                results = [run_in_subprocess(measure_preparation, data_path, use_stock) for use_stock in variants]
            else:
                run_in_subprocess(write_interactions, data_path, options.interaction_count, size)
                results = run_in_subprocess(measure_step_and_full_sort, data_path)
        rows.append([f"{size:,}", *results])
    print(tabulate(rows, headers, "github"))


if __name__ == "__main__":
    main()
