"""Adapt RecBole's imports and library calls to the installed dependencies."""

import sys
import warnings
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

lazy import numpy as np
lazy from scipy.sparse import dok_matrix

from recbole_carca.compat.hooks import Patch, patch_method, patch_module


@patch_module("recbole")
def _restore_numpy_aliases(_: ModuleType) -> None:
    """RecBole's Config uses these NumPy 1 names."""
    for name, value in {"float_": np.float64, "complex_": np.complex128, "unicode_": np.str_}.items():
        vars(np).setdefault(name, value)


@patch_module("recbole")
def _ignore_grad_scaler_warning(_: ModuleType) -> None:
    warnings.filterwarnings("ignore", message=r".*torch\.cuda\.amp\.GradScaler", module="recbole")


@patch_module("recbole.model.general_recommender")
def _restore_dok_update(_: ModuleType) -> None:
    """The graph models fill their adjacency matrix through a private method that SciPy removed."""
    if not hasattr(dok_matrix, "_update"):
        dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)


@patch_method("recbole.data.dataloader.abstract_dataloader", "AbstractDataLoader.__init__")
def _fork_loader_workers(wrapped: Patch, loader: Any, *args: Any, **kwargs: Any) -> None:
    """With `worker` > 0 a loader relies on the fork start method, which is no longer Python's default."""
    wrapped(*args, **kwargs)
    if loader.num_workers and sys.platform == "linux":
        loader.multiprocessing_context = "fork"


def _import_with_stub(module_name: str, dependency: str, **attributes: Any) -> ModuleType:
    """Import `module_name` while a stub with `attributes` replaces `dependency` in sys.modules."""
    original = {dependency: sys.modules[dependency]} if dependency in sys.modules else {}
    sys.modules[dependency] = stub = ModuleType(dependency)
    vars(stub).update(attributes)
    try:
        return import_module(module_name)
    finally:
        del sys.modules[dependency]
        sys.modules.update(original)


@patch_module("recbole")
def _defer_scikit_learn_import(_: ModuleType) -> None:
    """RecBole's Config imports scikit-learn, a third of start-up time, for three rating metrics."""

    def defer_function(name: str) -> Patch:
        return lambda *args, **kwargs: resolve_name(f"sklearn.metrics:{name}")(*args, **kwargs)

    functions = {name: defer_function(name) for name in ("auc", "mean_absolute_error", "mean_squared_error")}
    if "sklearn.metrics" not in sys.modules:
        _import_with_stub("recbole.evaluator.metrics", "sklearn.metrics", **functions)


@patch_module("recbole")
def _make_ray_optional(_: ModuleType) -> None:
    """RecBole's quick_start imports ray for one `tune.report(**metrics)`, a signature that ray has since changed."""

    def report_metrics(**metrics: float) -> None:
        if tune := sys.modules.get("ray.tune"):  # imported in every Ray Tune trial
            tune.report(metrics)

    quick_start = _import_with_stub("recbole.quick_start.quick_start", "ray", tune=None)
    vars(quick_start)["tune"] = SimpleNamespace(report=report_metrics)
