"""Every config key of search either changes the result or is reported, and never both."""

from pathlib import Path

import pytest

from recbole_carca import SearchSession, replay_search
from recbole_carca.config.groups import ColumnConfig, SourceConfig
from recbole_carca.search.config import SearchConfig
from tests.search.synthetic_data import TITLE, build_tables, write_synthetic_dataset
from tests.support import write_dataset

BASE_CONFIG = {"min_history": 20, "generations": 2, "epochs": 1, "population": 12, "refit_error": 1}
CHANGED_VALUES = {
    "title_field": None,
    "review_field": "review",
    "review_size": 3,
    "max_tags": 2,
    "hidden_size": 3,
    "learning_rate": 0.5,
    "epochs": 9,
    "update_epochs": 20,
    "refit_error": 0,
    "max_ratings": 4,
    "prior_examples": 2,
    "rating_map": "range",
    "method": "Popularity",
    "population": 10,
    "methods": "Popularity",
    "item_mean_shrinkage": 1,
    "min_history": 40,
    "train_share": 0.5,
    "generations": 3,
    "runs": 2,
    "inner_split": True,
}
# These are read in every mode, by every method.
UNCONDITIONAL_KEYS = {"data_path", "state", "seed", "rating_scale", "liked_rating", "filter_outliers", "topk"}


def compute_outputs(protocol, dataset, config):
    if protocol:
        result = replay_search(protocol, dataset, None, config)
        return result["protocol"]["runs"], {name: method["by_generation"] for name, method in result["methods"].items()}
    session = SearchSession.start(dataset, None, config, user="u00")
    session.rate(session.next_round()[0].item_id, 1)
    return session.shown, session.next_round()


def test_every_key_is_classified():
    loading_keys = SourceConfig.model_fields.keys() | ColumnConfig.model_fields.keys()
    assert SearchConfig.model_fields.keys() == {*CHANGED_VALUES, *UNCONDITIONAL_KEYS, *loading_keys, "checkpoint_dir"}


@pytest.mark.parametrize(
    ("protocol", "method"),
    [
        (None, "AttentionRBM"),
        (None, "ItemMean"),
        ("static", "RBMAEDA"),
        ("interactive", "IEDA"),
        ("closed", "CoRaters"),
    ],
)
def test_key_changes_result_or_is_reported(protocol, method, caplog):
    interactions, items = build_tables(n_users=8)
    items[TITLE] = [f"Volume {index % 5}" for index in items.index]  # shared, so that titles can become tags
    dataset = write_dataset(interactions, items)
    config = BASE_CONFIG | {"methods" if protocol else "method": method}
    expected = compute_outputs(protocol, dataset, config)
    for key, value in CHANGED_VALUES.items():
        caplog.clear()
        has_effect = compute_outputs(protocol, dataset, config | {key: value}) != expected
        warnings = [message.rpartition(": ")[2] for message in caplog.messages if message.startswith("No effect")]
        assert has_effect != (key in ", ".join(warnings).split(", ")), key


def test_resume_applies_state_and_reports_unused_keys(caplog):
    SearchSession.start(write_synthetic_dataset(n_users=3), run_dir="mine")
    assert "No effect" not in caplog.text
    SearchSession.resume("mine", {"checkpoint_dir": "other", "runs": 2})
    assert "No effect in a search with AttentionRBM: checkpoint_dir, runs" in caplog.text and not Path("other").exists()
    caplog.clear()
    SearchSession.resume("mine", {"runs": 2, "state": "ERROR"})
    assert not caplog.text
