"""The examples of docs/architecture.md run as written, and the docs' links resolve."""

import re
import runpy
from pathlib import Path

import pytest

from recbole_carca import Recommender, registry
from recbole_carca.ensemble.interface import FEATURES
from tests.support import ROOT


@pytest.fixture
def run_example(monkeypatch):
    """Return a function that runs the example under a heading, and undo what it registers."""
    registry.get_registered_models()
    monkeypatch.setattr(registry, "_SPECS", dict(registry._SPECS))
    feature_names = set(FEATURES)

    def run(heading):
        page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
        Path("example.py").write_text(re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1])
        return runpy.run_path("example.py")["result"]

    yield run
    for name in FEATURES.keys() - feature_names:
        del FEATURES[name]


def test_model_example_trains_and_explains(run_example):
    Path("GRU.yaml").write_text("n_layers: 1\n")
    result = run_example("Add a model")
    assert result["model"] == "GRU" and result["test_result"]["gauc"] > 0.8
    assert Recommender(result["run_dir"]).explain("u007").measures == ["similarity"]


def test_feature_example_is_fitted_and_saved(run_example):
    result = run_example("Add an ensemble feature")
    assert result["protocol"]["evidence"] == ["neighbours", "distinct_users"]
    assert Recommender(result["run_dir"]).explain("u007").parts["distinct_users"] != 0


def test_relative_links_resolve():
    broken_links = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "dataset_atomic" / "README.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor and target.is_file() else []
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert not broken_links
