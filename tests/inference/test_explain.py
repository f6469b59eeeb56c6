from pathlib import Path

import numpy as np
import pytest

from recbole_carca import InputError
from recbole_carca.inference.recommender import Recommender
from tests.support import ITEM, SMALL_PAPER, START, run_command, run_training, write_dataset

HISTORY = [f"i{number:03}" for number in range(11)]


@pytest.mark.parametrize(
    ("model", "weights", "count"),
    [("CARCA", "attention", 11), ("CTA", "γ weight", 8), ("AttentionRBM", "attention", 11)],
)
def test_explanation_covers_top_item_and_latest_interactions(get_run_directory, model, weights, count):
    recommender = Recommender(get_run_directory(model))
    explanation, first = recommender.explain(items=HISTORY), recommender.recommend(items=HISTORY).iloc[0]
    assert (explanation.item_id, explanation.score) == (first["item_id"], pytest.approx(first["score"], abs=1e-4))
    assert list(explanation.parts.index) == ["network", "popularity", "neighbours", "likeness"]
    assert explanation.parts.sum() == pytest.approx(explanation.score, abs=1e-4)
    assert list(explanation.events["item_id"]) == HISTORY[-count:]
    assert explanation.events[weights].sum() == pytest.approx(1) and explanation.events[weights].std() > 0


def test_carca_contributions_sum_to_cross_attention_score():
    recommender = Recommender(
        run_training("CARCA", "synthetic", epochs=1, scoring="cross", repeat_bonus=False, evidence=[])["run_dir"]
    )
    first, second = (recommender.explain(items=HISTORY, item=item) for item in ("i050", "i120"))
    assert first.events["contribution"].sum() == pytest.approx(first.score, abs=1e-4)
    assert not np.allclose(first.events["attention"], second.events["attention"], rtol=0.05, atol=0)


def test_paper_carca_is_explainable():
    run_directory = run_training("CARCA", "synthetic", ["paper/carca_games"], epochs=1, **SMALL_PAPER)["run_dir"]
    assert Recommender(run_directory).explain(items=HISTORY).events["attention"].sum() == pytest.approx(1)


def test_cta_gamma_fuses_alpha_and_time_dependent_beta(get_run_directory):
    recommender = Recommender(get_run_directory("CTA"))
    interactions = recommender.explain(items=HISTORY[:3], times=[START, START + 10**7, START + 10**7 + 1]).events
    fused = interactions["α content"] * np.exp(interactions["β time"])
    np.testing.assert_allclose(interactions["γ weight"], fused / fused.sum(), rtol=1e-4)
    assert interactions["β time"].idxmin() == 0


def test_rbm_explanation_has_feature_group_weights(get_run_directory):
    features = Recommender(get_run_directory("AttentionRBM")).explain("u001").features
    assert list(features.index) == ["item_id", "title", "category", "tags", "price", "vector"]
    assert features.sum() == pytest.approx(1) and features.std() > 0


def test_explain_rejects_builtin_model_and_empty_history(get_run_directory):
    with pytest.raises(InputError, match="BPR cannot be explained"):
        Recommender(get_run_directory("BPR")).explain("u001")
    with pytest.raises(InputError, match="at least one known item"):
        Recommender(get_run_directory("CARCA")).explain("stranger")


def test_explain_command_escapes_titles_in_html(capsys):
    title = "</script><img src=x onerror=alert(1)>"
    interactions = [(user, (user + step) % 9, START + step) for user in range(6) for step in range(5)]
    run_directory = run_training("CTA", write_dataset(interactions, {ITEM: range(9), "title:token": title}), epochs=1)[
        "run_dir"
    ]
    assert run_command("explain", run_directory, "--user=1") == 0
    assert title in capsys.readouterr().out
    body = Path(run_directory, "explanation.html").read_text("utf-8").partition("<body>")[2]
    assert "&lt;img" in body and "<img" not in body and r"\u003cimg" not in body
