import logging
import sys

import pytest
import torch
from hypothesis import settings

import recbole_carca  # noqa: F401  (it must come before RecBole)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the tensors are tiny


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Each test gets its own working directory and cache, and RecBole may neither download nor read pytest's flags."""
    from recbole.data.dataset import Dataset

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECBOLE_CARCA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "argv", ["pytest"])
    monkeypatch.setattr(Dataset, "_download", lambda self: pytest.fail("RecBole tried to download"))
    torch.manual_seed(0)


@pytest.fixture
def log_text(caplog):
    caplog.set_level(logging.INFO)
    return lambda: caplog.text
