import shutil
from functools import cache

import pytest

from tests.support import SMALL, SYNTHETIC, run_training


@pytest.fixture(scope="session")
def get_run_directory(tmp_path_factory):
    """Return a model's run directory for the synthetic data. It has been moved, and the data that it read is gone."""

    @cache
    def train_model(model, *files):
        root = tmp_path_factory.mktemp(model)
        shutil.copytree(SYNTHETIC, root / "data" / "synthetic")
        is_native = model in ("CARCA", "CTA", "AttentionRBM")
        overrides = SMALL | {"epochs": 3} if is_native else {"epochs": 1, "MAX_ITEM_LIST_LENGTH": 12}
        result = run_training(model, "synthetic", files, data_path=root / "data", checkpoint_dir=root, **overrides)
        shutil.rmtree(root / "data")
        return shutil.move(result["run_dir"], root / "moved")

    return train_model
