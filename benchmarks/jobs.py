"""Build training jobs for the benchmarks: this package's, and stock RecBole's SASRec as the baseline."""

import os
import sys
import warnings
from typing import Any

from common import BENCHMARK_CONFIG

from recbole_carca.config.loader import load_config
from recbole_carca.data.preparation import prepare_data
from recbole_carca.training.job import TrainingJob

# After recbole_carca, whose patches stock RecBole needs on current NumPy.
from recbole.config import Config  # isort: skip
from recbole.data import create_dataset, data_preparation  # isort: skip

SASREC_CONFIG = {"train_batch_size": 512}


def build_job(model: str, **overrides: Any) -> TrainingJob:
    config = load_config(model, config_dict=BENCHMARK_CONFIG | overrides)
    return TrainingJob(config, prepare_data(config.preparation))


def run_epoch(job: TrainingJob, epoch_index: int = 0) -> None:
    """Run the training steps only: no ensemble fitting, validation or checkpoint."""
    job.trainer._run_epoch(job.train_data, epoch_index, None, False)


def prepare_stock_data(dataset: str, data_path: str, working_directory: str) -> tuple[Config, Any, Any, Any]:
    """Return stock SASRec's config and its loaders: training, full sort and uni100. Call it in a subprocess."""
    del sys.argv[1:]  # RecBole's Config reads them
    os.chdir(working_directory)
    warnings.simplefilter("ignore", FutureWarning)
    overrides = SASREC_CONFIG | {
        "data_path": data_path,
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "train_neg_sample_args": None,
        "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": {"valid": "full", "test": "uni100"}},
    }
    config = Config("SASRec", dataset, config_dict=overrides)
    return config, *data_preparation(config, create_dataset(config))
