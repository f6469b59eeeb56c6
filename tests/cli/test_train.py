import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from recbole_carca import resume_run, run_recbole
from recbole_carca.cli.main import _build_parser, main
from tests.support import (
    QUIET,
    ROOT,
    SMALL,
    build_job,
    interrupt_in_epoch,
    load_synthetic_tables,
    read_ranks,
    run_training,
    write_dataset,
)

RUN_FILES = {
    "config.yaml",
    "result.json",
    "ranks.tsv",
    "model.safetensors",
    "model.json",
    "data.safetensors",
    "items.json",
    "train.log",
}


def test_script_writes_only_run_directory():
    command = [sys.executable, ROOT / "run_recbole.py", "-d", "synthetic", "--epochs", "2", "--run_dir", "my run"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    result = json.loads(Path("my run/result.json").read_text())
    assert {path.name for path in Path().rglob("*")} == RUN_FILES | {"my run"}
    assert f"{result['test_result']['ndcg@10']:.4f}" in process.stdout and "seen items filtered" in process.stdout
    assert "Epoch 2:" in process.stderr and "Warning" not in process.stderr
    assert [epoch["valid"] for epoch in result["epochs"]] == [None, result["best_valid_result"]]
    assert set(result["seconds"]) == {"prepare", "train", "valid", "test"} and result["peak_memory_mb"] > 50
    assert str(ROOT) not in Path("my run/config.yaml").read_text()


@pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM", "GRU4Rec", "SASRecF", "BPR"])
def test_exported_config_reproduces_run_with_moved_data(model):
    write_dataset(*load_synthetic_tables(20))
    options = [
        "-m",
        model,
        "-d",
        "toy",
        "--epochs=2",
        "--seed=3",
        "--config_files",
        "protocol/full_sort protocol/uni100",
    ]
    assert main(["train", *options, "--run_dir=first"]) == 0
    Path("dataset").rename("elsewhere")
    assert main(["train", "--config_files=first/config.yaml", "--data_path=elsewhere", "--run_dir=again"]) == 0
    for name in ("config.yaml", "ranks.tsv", "model.safetensors"):
        assert Path("first", name).read_bytes() == Path("again", name).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-d", "synthetik"], "nearest is 'synthetic'"),
        (["-d", "ml-1m"], "--data_path"),
        (["--epocs=1"], "nearest is 'epochs'"),
        (["--epochs"], "--KEY=VALUE"),
        (["--epochs=1", "--epochs=2"], "given twice"),
        (["-d", "synthetic", "--context_fields=acton"], "nearest is 'action'"),
        (["-d", "synthetic", "--load_col.item=[prize]"], "nearest is 'price'"),
        (["-m", "KSR"], "knowledge graph"),
        (["--nproc", "2", "--model", "BPR"], "one process"),
    ],
)
def test_invalid_arguments_exit_with_2_and_write_nothing(arguments, message, capsys):
    assert main(["train", *arguments]) == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())


def test_existing_run_directory_is_not_overwritten(capsys):
    first, second = (Path(run_training("Pop", "synthetic")["run_dir"]) for _ in range(2))
    before = (first / "result.json").read_bytes()
    assert main(["train", "-d", "synthetic", "--run_dir", str(first)]) == 2
    assert "not an empty directory" in capsys.readouterr().err
    assert first != second and (first / "result.json").read_bytes() == before
    assert all((directory / "train.log").read_text().count("Training Pop") == 1 for directory in (first, second))


def test_divergence_is_an_error(capsys):
    assert main(["train", "-d", "synthetic", "--learning_rate=1e30", "--epochs=1"]) == 2
    assert "Lower learning_rate" in capsys.readouterr().err


def test_early_stopping_keeps_best_epoch():
    dataset = write_dataset(*load_synthetic_tables(30))
    result = run_training("CARCA", dataset, epochs=60, eval_step=1, stopping_step=1, learning_rate=0.02, **SMALL)
    scores = [epoch["valid"]["ndcg@10"] for epoch in result["epochs"]]
    assert result["best_epoch"] == len(scores) - 2 < 50 and scores[-3] == max(scores) > scores[-1]

    job = build_job("CARCA", dataset, **SMALL)
    job.model.load_state_dict(load_file(Path(result["run_dir"]) / "model.safetensors"))
    assert job.trainer.evaluate(job.valid) == result["best_valid_result"]
    assert job.trainer.evaluate(job.test) == result["test_result"]
    assert job.trainer.ranking.ranks.tolist() == read_ranks(result)["rank"].astype(int).tolist()


def test_final_weights_are_ema_of_steps():
    job = build_job("CARCA", write_dataset(*load_synthetic_tables(20)), epochs=2, eval_step=0, ema_decay=0.5, **SMALL)
    table = job.model.items.id_embedding
    steps = [table.detach().clone()]
    job.trainer.optimizer.register_step_post_hook(lambda *_: steps.append(table.detach().clone()))
    job.trainer.fit(job.train, saved=False)
    average = steps[0]
    for number, weights in enumerate(steps[1:], start=1):
        decay = min(0.5, number / (number + 9))
        average = decay * average + (1 - decay) * weights
    torch.testing.assert_close(table.detach(), average)
    assert not torch.allclose(average, steps[-1])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM", "SASRec"])
def test_training_on_cuda(model):
    assert run_training(model, "synthetic", use_gpu=True, epochs=8, train_batch_size=128)["test_result"]["hit@10"] > 0.2


def test_resume_of_finished_run_reports_that_nothing_was_trained(capsys):
    result = run_training("Pop", "synthetic")
    assert main(["train", "--resume", result["run_dir"]]) == 0
    output = capsys.readouterr().out
    assert f"{result['run_dir']} is already finished. Nothing was trained." in output and "Saved in" not in output
    assert f"{result['test_result']['ndcg@10']:.4f}" in output and resume_run(result["run_dir"]) == result


def test_resume_of_interrupted_run_reports_its_directory(capsys):
    with interrupt_in_epoch(2):
        run_recbole("CARCA", write_dataset(*load_synthetic_tables(8)), [], QUIET | SMALL | {"epochs": 2}, run_dir="run")
    assert main(["train", "--resume", "run"]) == 0
    output = capsys.readouterr().out
    assert "Saved in run" in output and "already finished" not in output


def test_resume_rejects_every_other_train_flag(capsys):
    values = {"model": "CTA", "dataset": "ml-100k", "config_files": "protocol/uni100", "run_dir": "other", "nproc": 0}
    assert vars(_build_parser().parse_args(["train"])).keys() == {*values, "resume", "run", "takes_overrides"}
    run_dir = run_training("Pop", "synthetic")["run_dir"]
    for flag, value in values.items():
        assert main(["train", "--resume", run_dir, f"--{flag}={value}"]) == 2
        assert flag in capsys.readouterr().err
