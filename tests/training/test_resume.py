import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

from recbole_carca import InputError
from recbole_carca.artifacts import checkpoint
from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.training.pipeline import resume_run
from tests.support import (
    ENSEMBLE_USER_COUNT,
    ITEM,
    ROOT,
    SMALL,
    compute_test_scores,
    interrupt_in_epoch,
    load_synthetic_tables,
    run_command,
    run_training,
    write_dataset,
)

NATIVE_MODELS = ["CARCA", "CTA", "AttentionRBM"]
NATIVE = SMALL | {"epochs": 5, "eval_step": 1, "stopping_step": 1}


def read_outputs(run_dir):
    result = json.loads(Path(run_dir, "result.json").read_text())
    files = {
        path.name: path.read_bytes()
        for path in Path(run_dir).iterdir()
        if path.name not in ("result.json", "train.log")
    }
    return files, result["test_result"], result["best_epoch"], [epoch["valid"] for epoch in result["epochs"]]


@pytest.fixture
def interrupted_run():
    dataset = write_dataset(*load_synthetic_tables(10))
    with interrupt_in_epoch(3):
        run_training("CARCA", dataset, **NATIVE)
    return next(Path("saved").iterdir())


def resume_and_compare(model, dataset, overrides):
    """Return the result of a run that was interrupted in its third epoch."""
    with interrupt_in_epoch(3):
        run_training(model, dataset, **overrides)
    (run_dir,) = Path("saved").iterdir()
    result = resume_run(run_dir)
    assert "Resuming after epoch 2" in (run_dir / "train.log").read_text()
    expected_dir = run_training(model, dataset, **overrides)["run_dir"]
    assert read_outputs(run_dir) == read_outputs(expected_dir)
    if model in NATIVE_MODELS:
        assert torch.equal(compute_test_scores(run_dir), compute_test_scores(expected_dir))
    return result


@pytest.mark.parametrize("model", ["BERT4Rec", "BPR", "LightGCN", "MultiVAE", "RecVAE"])
def test_resumed_builtin_run_equals_uninterrupted_run(model):
    resume_and_compare(model, write_dataset(*load_synthetic_tables(10)), {"epochs": 5, "train_batch_size": 64})


@pytest.mark.parametrize("model", NATIVE_MODELS)
def test_resumed_native_run_equals_uninterrupted_run(model):
    result = resume_and_compare(model, write_dataset(*load_synthetic_tables(ENSEMBLE_USER_COUNT)), NATIVE)
    assert result["protocol"]["evidence"] == ["popularity", "neighbours", "likeness"]


def test_resumed_run_with_repeats_equals_uninterrupted_run():
    interactions, _ = load_synthetic_tables(ENSEMBLE_USER_COUNT)
    interactions.iloc[::5, interactions.columns.get_loc(ITEM)] = "i001"
    result = resume_and_compare("CARCA", write_dataset(interactions), NATIVE)
    assert result["protocol"]["evidence"] == ["popularity", "neighbours", "diffusion", "repeats"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_resume_after_signals_equals_uninterrupted_run():
    dataset = write_dataset(*load_synthetic_tables(ENSEMBLE_USER_COUNT))
    overrides = SMALL | {"epochs": 16, "eval_step": 3, "stopping_step": 9, "use_gpu": False}
    start = ["-d", dataset, "--run_dir=run", *(f"--{key}={value}" for key, value in overrides.items())]
    log, statuses = Path("run/train.log"), []
    for arguments, line, signal_number in (
        (start, "Training CARCA", signal.SIGKILL),
        (["--resume=run"], "Epoch 5:", signal.SIGINT),
        (["--resume=run"], "Epoch 11:", signal.SIGKILL),
    ):
        process = subprocess.Popen(
            [sys.executable, ROOT / "run_recbole.py", *arguments],
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )
        while process.poll() is None and not (log.exists() and line in log.read_text()):
            time.sleep(0.005)
        process.send_signal(signal_number)
        statuses.append(process.wait())
    assert statuses == [-9, 130, -9] and not Path("run/result.json").exists()
    assert run_command("train", "--resume=run") == 0
    expected = run_training("CARCA", dataset, **overrides)
    assert read_outputs("run") == read_outputs(expected["run_dir"]) and expected["protocol"]["evidence"]
    assert torch.equal(compute_test_scores("run"), compute_test_scores(expected["run_dir"]))


def test_full_disk_preserves_last_checkpoint(interrupted_run, monkeypatch, capsys):
    def fill_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    state = interrupted_run / "unfinished" / "state.safetensors"
    saved_state = state.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(safetensors.torch, "save_file", fill_disk)
        assert run_command("train", "--resume", interrupted_run) == 2
    assert "No space left" in capsys.readouterr().err and state.read_bytes() == saved_state
    assert read_outputs(resume_run(interrupted_run)["run_dir"]) == read_outputs(
        run_training("CARCA", "toy", **NATIVE)["run_dir"]
    )


def test_resume_rejects_changed_data_file_or_config(interrupted_run):
    with pytest.raises(InputError, match="epochs was 5 and is now 9"):
        resume_run(interrupted_run, {"epochs": 9})
    items = Path("dataset/toy/toy.item")
    items.write_text(items.read_text().replace("i001\t", "i001\tnew ", 1))
    with pytest.raises(InputError, match=r"^toy\.item changed"):
        resume_run(interrupted_run)
    config_path = interrupted_run / "config.yaml"
    config_path.write_text(config_path.read_text().replace("seed: 2020", "seed: 1", 1))
    with pytest.raises(InputError, match="seed was 2020 and is now 1"):
        resume_run(interrupted_run)


def test_resume_accepts_moved_data_and_stores_no_path(interrupted_run, tmp_path):
    with pytest.raises(InputError, match="has not finished"):
        SavedModel(interrupted_run)
    Path("dataset").rename("moved")
    with pytest.raises(InputError, match="--data_path"):
        resume_run(interrupted_run)
    result = resume_run(interrupted_run, {"data_path": "moved"})
    assert resume_run(interrupted_run) == json.loads(json.dumps(result))
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in interrupted_run.iterdir())


def test_resume_rejects_locked_or_damaged_checkpoint(interrupted_run):
    with checkpoint.Checkpoint(interrupted_run).acquire_lock(), pytest.raises(InputError, match="another process"):
        resume_run(interrupted_run)
    (interrupted_run / "unfinished" / "state.safetensors").write_bytes(b"nonsense")
    with pytest.raises(InputError, match=r"state\.safetensors is missing or damaged"):
        resume_run(interrupted_run)


def test_time_limit_ends_training_after_validation():
    result = run_training("CARCA", write_dataset(*load_synthetic_tables(10)), max_train_minutes=1e-9, **SMALL)
    assert result["hit_time_limit"] and [epoch["valid"] for epoch in result["epochs"]] == [result["best_valid_result"]]
