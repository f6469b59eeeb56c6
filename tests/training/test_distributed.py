"""Real processes on gloo."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from recbole_carca import InputError, resume_run, run_recbole
from tests.support import (
    ENSEMBLE_USER_COUNT,
    QUIET,
    ROOT,
    SMALL,
    compute_test_scores,
    interrupt_in_epoch,
    load_synthetic_tables,
    read_ranks,
    write_dataset,
)

# Without dropout, and under plain SGD, equal weights mean equal gradients. Some batches hold one window, so one process
# has an empty shard, and the 131 samples make 15 batches. A higher learning rate would amplify rounding errors.
EXACT = QUIET | SMALL | {"dropout_prob": 0, "attn_dropout_prob": 0, "id_dropout_prob": 0, "loss_type": "CE"}
EXACT |= {"learner": "sgd", "learning_rate": 0.002, "weight_decay": 0, "train_batch_size": 20, "eval_batch_size": 9}
EXACT |= {"epochs": 2, "eval_step": 1}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")


@pytest.fixture
def dataset():
    return write_dataset(*load_synthetic_tables(ENSEMBLE_USER_COUNT))


def assert_same_run(distributed, single):
    run_dirs = [result["run_dir"] for result in (distributed, single)]
    assert distributed["protocol"]["evidence"] == ["popularity", "neighbours", "likeness"]
    assert_close(*(load_file(Path(run_dir, "model.safetensors")) for run_dir in run_dirs), atol=1e-5, rtol=0)
    assert_close(*map(compute_test_scores, run_dirs), atol=1e-4, rtol=0)
    assert read_ranks(distributed).equals(read_ranks(single)) and len(read_ranks(single)) == ENSEMBLE_USER_COUNT
    assert (distributed["nproc"], single["nproc"]) == (2, 1)


def start_script(text):
    """Start a user's script in its own process group, as a shell does."""
    Path("script.py").write_text(textwrap.dedent(text))
    return subprocess.Popen(
        [sys.executable, "script.py"],
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    )


def test_resumed_two_process_run_equals_single_process_run(dataset, capfd):
    with interrupt_in_epoch(2):
        run_recbole("CARCA", dataset, config_dict=EXACT, run_dir="distributed", nproc=2)
    # Resource trackers live as long as their parent process.
    assert not [child for child in psutil.Process().children() if "resource_tracker" not in " ".join(child.cmdline())]
    assert_same_run(resume_run("distributed"), run_recbole("CARCA", dataset, config_dict=EXACT, run_dir="single"))
    assert "leaked" not in capfd.readouterr().err


def test_only_rank_0_writes_under_torchrun(dataset):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    launcher += ["--rdzv_backend=c10d", "--rdzv_endpoint=localhost:0", "--local_addr=localhost"]
    arguments = [
        ROOT / "run_recbole.py",
        "--model=CTA",
        f"--dataset={dataset}",
        *(f"--{k}={v}" for k, v in EXACT.items()),
    ]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    process = subprocess.run([*launcher, *arguments], env=environment, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Saved in") == 1
    (run_dir,) = Path("saved").iterdir()
    distributed = json.loads((run_dir / "result.json").read_text()) | {"run_dir": run_dir}
    assert_same_run(distributed, run_recbole("CTA", dataset, config_dict=EXACT, run_dir="single"))


@pytest.mark.parametrize("model, nproc, message", [("SASRec", 2, "one process"), ("CARCA", 0, "from 1 to")])
def test_invalid_nproc_is_rejected(model, nproc, message):
    with pytest.raises(InputError, match=message):
        run_recbole(model, "synthetic", nproc=nproc)


@posix_only
def test_script_without_main_guard_trains_its_own_classes(dataset):
    process = start_script(f"""
        from recbole_carca import CARCA, run_recbole
        from recbole_carca.ensemble.features.popularity import Popularity

        class MyModel(CARCA):
            pass

        class MyFeature(Popularity):
            name = "mine"

        print("started")
        overrides = {QUIET | SMALL | {"epochs": 1, "evidence": ["mine"]}}
        result = run_recbole(MyModel, "{dataset}", config_dict=overrides, nproc=2)
        print(result["model"], result["nproc"], *result["protocol"]["evidence"])
    """)
    output, errors = process.communicate(timeout=240)
    assert (process.returncode, output) == (0, "started\nMyModel 2 mine\n"), errors
    assert "Traceback" not in errors and "leaked" not in errors


@posix_only
@pytest.mark.parametrize(("stage", "signal_name"), [("startup", "SIGINT"), ("training", "SIGKILL")])
def test_stopping_rank_0_ends_workers_silently(stage, signal_name):
    dataset = write_dataset(*load_synthetic_tables(10))
    process = start_script(f"""
        from recbole_carca.cli.main import main

        flags = "--dataset={dataset} --nproc=2 --run_dir=run --epochs=9999 --eval_step=0 --use_gpu=False"
        raise SystemExit(main(["train", *flags.split()]))
    """)

    def is_ready():
        if stage == "training":
            return Path("run/unfinished/state.safetensors").exists()
        return any("popen_loky" in " ".join(child.cmdline()) for child in psutil.Process(process.pid).children())

    try:
        while not is_ready():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        time.sleep(0.3)
        # Ctrl-C reaches the whole process group.
        (os.killpg if signal_name == "SIGINT" else os.kill)(process.pid, signal.Signals[signal_name])
        _, errors = process.communicate(timeout=120)  # the pipes close only when every child has exited
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == (130 if signal_name == "SIGINT" else -signal.SIGKILL)
    assert "Traceback" not in errors and "leaked" not in errors
