"""Time an epoch and both evaluations, as ratios to stock RecBole's SASRec. Run it on an idle machine.

    python benchmarks/speed.py --data_path DIR [--dataset amazon-beauty]

Each model runs in its own process. Both SASRecs have RecBole's default size and a batch size of 512. Stages that
would take minutes are timed on a sample of batches and extrapolated.
"""

import logging
import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from common import create_parser, measure_seconds, run_in_subprocess
from tabulate import tabulate
lazy from jobs import SASREC_CONFIG, build_job, prepare_stock_data, run_epoch
lazy from recbole.trainer import Trainer
lazy from recbole.utils import get_model

STAGES = ("epoch", "full sort", "uni100")
WARM_UP_BATCH_COUNT, SAMPLED_BATCH_COUNT = 2, 24


def extrapolate_seconds(function: Callable[[Any], object], loader: Any) -> float:
    """Time `function` on the first batches of `loader`, and scale the result to all of its batches."""
    loader_class, batch_seconds = type(loader), 0.0
    for count in (WARM_UP_BATCH_COUNT, min(SAMPLED_BATCH_COUNT, len(loader))):
        methods = {"__iter__": lambda self, count=count: islice(loader_class.__iter__(self), count)}
        loader.__class__ = type(loader_class.__name__, (loader_class,), methods)
        batch_seconds = measure_seconds(function, loader) / count
    return batch_seconds * len(loader)


def time_stock_sasrec(dataset: str, data_path: str) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        config, train, full_sort, uni100 = prepare_stock_data(dataset, data_path, directory)
        trainer = Trainer(config, get_model("SASRec")(config, train.dataset).to(config["device"]))
        return [
            extrapolate_seconds(lambda loader: trainer._train_epoch(loader, 0), train),
            measure_seconds(trainer.evaluate, full_sort, False),
            extrapolate_seconds(lambda loader: trainer.evaluate(loader, False), uni100),
        ]


def time_model(model: str, dataset: str, data_path: str) -> list[float]:
    overrides = (SASREC_CONFIG if model == "SASRec" else {}) | {"eval_args.mode.test": "uni100"}
    job = build_job(model, dataset=dataset, data_path=data_path, **overrides)
    if model == "SASRec":
        epoch_seconds = extrapolate_seconds(lambda _: run_epoch(job), job.train_data)
    else:
        epoch_seconds = median(measure_seconds(run_epoch, job, index) for index in range(3))
        # The ensemble weights are fitted before each validation. Only the first fit also computes the features.
        first_fit, later_fit = (measure_seconds(job.trainer._prepare_for_evaluation) for _ in range(2))
        epoch_seconds += later_fit / job.trainer.eval_step + (first_fit - later_fit) / job.trainer.epochs
    # Each is the split's first evaluation, so negative sampling is included.
    return [epoch_seconds, *(measure_seconds(job.trainer.evaluate, split) for split in (job.valid, job.test))]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data_path", default=".")
    parser.add_argument("--dataset", default="amazon-beauty")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    arguments = options.dataset, str(Path(options.data_path).resolve())
    baselines = run_in_subprocess(time_stock_sasrec, *arguments)
    rows = [["stock SASRec", *(f"{seconds:.1f} s" for seconds in baselines)]]
    for model in ("CARCA", "CTA", "AttentionRBM", "SASRec"):
        pairs = zip(run_in_subprocess(time_model, model, *arguments), baselines, strict=True)
        rows.append([model, *(f"{seconds:.2f} s, {baseline / seconds:.1f}x" for seconds, baseline in pairs)])
    print(tabulate(rows, [options.dataset, *STAGES], "github"))


if __name__ == "__main__":
    main()
