"""RecBole's entry points work with and without ray, and no stub module outlives their import."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from recbole.quick_start import objective_function

from tests.support import QUIET, ROOT, load_synthetic_tables, write_dataset


def run_python(code):
    """Run `code` in a new interpreter that can also import from the working directory."""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def run_objective_function():
    config = QUIET | {"model": "BPR", "dataset": write_dataset(*load_synthetic_tables(8)), "epochs": 1}
    return objective_function(config, saved=False)


def test_imports_are_lazy_and_leave_no_stub_modules():
    Path("ray.py").write_text("raise ImportError('ray is broken or missing')")
    run_python("""
import sys, recbole_carca
assert not {"torch", "recbole", "pandas", "scipy"} & sys.modules.keys()
from recbole.quick_start import objective_function, run_recbole
assert not {"ray", "ray.tune", "sklearn", "sklearn.metrics"} & sys.modules.keys()
from recbole.evaluator.metrics import mean_absolute_error
assert mean_absolute_error([1, 2], [2, 5]) == 2
""")


def test_previously_imported_ray_is_preserved():
    Path("ray.py").write_text("tune = 'real'")
    run_python("""
import sys, ray, recbole_carca
from recbole.quick_start import objective_function, run_recbole
assert sys.modules["ray"] is ray and ray.tune == "real"
""")


def test_objective_function_runs_without_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setitem(sys.modules, "ray.tune", None)
    result = run_objective_function()
    assert result["best_valid_score"] == result["best_valid_result"]["mrr@10"]


def test_objective_function_reports_metrics_to_ray_tune(monkeypatch):
    reports = []
    monkeypatch.setitem(sys.modules, "ray.tune", SimpleNamespace(report=reports.append))
    result = run_objective_function()
    assert reports == [result["test_result"]]
