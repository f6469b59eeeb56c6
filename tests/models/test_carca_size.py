"""CARCA's `n_layers` and `n_negatives` depend on the data unless they are set."""

import pytest

from recbole_carca import InputError
from recbole_carca.artifacts.run_directory import read_config
from tests.support import SMALL, build_job, load_synthetic_tables, run_training, write_dataset


@pytest.mark.parametrize(
    ("has_attributes", "overrides", "expected"),
    [
        (True, {}, (1, 512)),
        (False, {}, (2, 1024)),
        (True, {"use_attributes": False}, (2, 1024)),
        (False, {"n_layers": 3}, (3, 1024)),
        (False, {"n_negatives": 7}, (2, 7)),
    ],
)
def test_auto_size_is_larger_without_attributes(has_attributes, overrides, expected):
    interactions, items = load_synthetic_tables()
    job = build_job("CARCA", write_dataset(interactions, items if has_attributes else None), **SMALL, **overrides)
    assert (len(job.model.network.blocks), job.config.model.n_negatives) == expected


def test_run_stores_resolved_auto_values(tmp_path):
    result = run_training("CARCA", write_dataset(load_synthetic_tables()[0]), epochs=1, **SMALL)
    config = read_config(tmp_path / result["run_dir"] / "config.yaml")
    assert (config["n_layers"], config["n_negatives"]) == (2, 1024)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"n_layers": 0}, "n_layers"), ({"n_negatives": "many"}, "n_negatives"), ({"negative_sampling": "unseen"}, "128")],
)
def test_invalid_sizes_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        build_job("CARCA", "synthetic", **overrides)
