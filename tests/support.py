"""Small data sets and models for the tests."""

import csv
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from recbole_carca import run_recbole
from recbole_carca.artifacts import checkpoint
from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.cli.main import main
from recbole_carca.config.loader import load_config
from recbole_carca.config.recbole_config import Config
from recbole_carca.data.preparation import prepare_data
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.models.resolution import resolve_config
from recbole_carca.models.scoring import open_scorer
from recbole_carca.training.base_trainer import BaseTrainer
from recbole_carca.training.job import TrainingJob

ROOT = Path(__file__).parent.parent
INPUTS = ROOT / "tests" / "data" / "inputs"
SYNTHETIC = ROOT / "dataset_atomic" / "synthetic"
USER, ITEM, TIME = "user_id:token", "item_id:token", "timestamp:float"
START, DAY = 1_700_000_000, 86_400
ENSEMBLE_USER_COUNT = 131  # of the synthetic users: enough for a holdout on which to fit the ensemble
QUIET = {"show_progress": False, "use_gpu": False}
SMALL = {"hidden_size": 16, "inner_size": 24, "enable_amp": False}
SMALL_PAPER = SMALL | {"feature_size": 20, "n_heads": 2}


def write_dataset(interactions, items=None, name="toy"):
    """Write tables whose columns are named as in an atomic file, under the working directory. Return the name."""
    directory = Path("dataset") / name
    directory.mkdir(parents=True, exist_ok=True)
    if not isinstance(interactions, pd.DataFrame):
        interactions = pd.DataFrame(interactions, columns=[USER, ITEM, TIME])
    for suffix, table in (("inter", interactions), ("item", items)):
        if table is not None:
            pd.DataFrame(table).to_csv(directory / f"{name}.{suffix}", sep="\t", index=False, quoting=csv.QUOTE_NONE)
    return name


def load_synthetic_tables(n_users=40):
    interactions, items = (pd.read_csv(SYNTHETIC / f"synthetic.{suffix}", sep="\t") for suffix in ("inter", "item"))
    return interactions[interactions[USER] < f"u{n_users:03}"].copy(), items


def generate_random_interactions(n_users, n_items, length, seed=0):
    """Distinct uniform items at random gaps."""
    rng = np.random.default_rng(seed)
    return [
        (f"u{user}", f"i{item}", START + int(time))
        for user in range(n_users)
        for item, time in zip(
            rng.choice(n_items, length, replace=False), rng.integers(1, 9 * DAY, length).cumsum(), strict=True
        )
    ]


def build_splits(dataset, model="CARCA", files=(), **overrides):
    """Return the training, validation and test datasets. `dataset.config.run_config` is resolved."""
    config = load_config(model, dataset, list(files), QUIET | overrides)
    data = prepare_data(config.preparation)
    return InteractionDataset(Config(resolve_config(config, data)), data).build()


def build_job(model, dataset, files=(), **overrides):
    """Return an untrained model with its data and trainer."""
    config = load_config(model, dataset, list(files), QUIET | overrides)
    return TrainingJob(config, prepare_data(config.preparation))


def perturb_parameters(model):
    """Add noise to every parameter, as zero-initialized ones would hide bugs. Use float64, for exact comparisons."""
    with torch.no_grad():
        for weights in model.parameters():
            if weights.requires_grad:
                weights.add_(0.15 * torch.randn_like(weights))
    return model.double().eval()


def run_training(model, dataset, files=(), **overrides):
    return run_recbole(model, dataset, list(files), QUIET | overrides)


def run_command(*arguments):
    """Run the command line in this process, and return its exit status."""
    try:
        return main(list(map(str, arguments)))
    except SystemExit as system_exit:
        return system_exit.code


@contextmanager
def interrupt_in_epoch(number):
    """Raise KeyboardInterrupt as that epoch starts. Every epoch before it is saved, however short."""
    seed_epoch = BaseTrainer._seed_epoch

    def interrupt(trainer, data, epoch):
        if epoch + 1 == number:
            raise KeyboardInterrupt
        seed_epoch(trainer, data, epoch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "_SAVE_INTERVAL_FACTOR", 0)
        patch.setattr(BaseTrainer, "_seed_epoch", interrupt)
        yield


def read_ranks(result):
    return pd.read_csv(Path(result["run_dir"]) / "ranks.tsv", sep="\t", dtype=str, keep_default_na=False)


def compute_test_scores(run_dir):
    """Score the catalog for each test sample with the saved model."""
    saved = SavedModel(run_dir)
    bundle = saved.load(load_config(layers=[saved.config_values, QUIET]))
    with open_scorer(bundle.config, bundle.model, bundle.test) as scorer:
        return scorer(bundle.test[:], None)


def compute_gradients(loss, model):
    weights = [weights for weights in model.parameters() if weights.requires_grad]
    return torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
