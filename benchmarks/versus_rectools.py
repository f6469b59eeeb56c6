"""Compare with RecTools' SASRec on this package's leave-one-out split, with one thread each.

    python benchmarks/versus_rectools.py speed --peer_python PYTHON --data_path DIR [--dataset amazon-beauty]
    python benchmarks/versus_rectools.py accuracy --peer_python PYTHON --data_path DIR --dataset NAME

`speed` gives the training time to reach RecTools' best validation NDCG@10. Run it on an idle machine.
`accuracy` gives RecTools' test metrics on a data set with long histories.
PYTHON is the executable of an environment with `rectools[torch]`, whose pinned libraries would change our timings.
"""

import json
import logging
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from common import create_parser
from jobs import build_job
from tabulate import tabulate

MODEL_CONFIG = {"n_factors": 64, "n_heads": 2, "dropout_rate": 0.3, "lr": 0.002}
RECTOOLS_CONFIGS = {
    "speed": {
        "model_config": MODEL_CONFIG
        | {"n_blocks": 1, "session_max_len": 20, "loss": "sampled_softmax", "n_negatives": 128},
        "epochs": 16,
        "eval_step": 1,
        "use_windows": False,
        "with_test": False,
    },
    "accuracy": {
        "model_config": MODEL_CONFIG | {"n_blocks": 2, "session_max_len": 50, "loss": "softmax", "batch_size": 32},
        "epochs": 200,
        "eval_step": 4,
        "use_windows": True,
        "with_test": True,
    },
}
CARCA_VARIANTS = {
    "CARCA": {},
    "CARCA, ids only": {"use_attributes": False, "time_context": "order"},
    "CARCA without the ensemble": {"evidence": []},
    "CARCA without the ensemble, ids only": {"evidence": [], "use_attributes": False, "time_context": "order"},
}


class TargetScoreReached(Exception):
    pass


def train_rectools(python: str, overrides: dict[str, Any], rectools_config: dict[str, Any]) -> dict[str, Any]:
    """Return the record of the best validation, with the total number of `epochs`."""
    job = build_job("CARCA", **overrides)
    interactions = job.data.interactions
    columns = {"user_id": interactions.users, "item_id": interactions.items, "split": interactions.splits}
    config_json = json.dumps(rectools_config | {"exclude_seen": job.config.evaluation.exclude_seen})
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "interactions.csv")
        pd.DataFrame(columns).to_csv(path, index=False)
        command = [python, Path(__file__).with_name("rectools_sasrec.py"), path, config_json]
        lines = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True).splitlines()
    records = [json.loads(line) for line in lines]
    return max(records, key=lambda record: record["valid"]["ndcg@10"]) | {"epochs": records[-1]["epoch"]}


def train_to_score(target_score: float, overrides: dict[str, Any]) -> tuple[int, float, float]:
    """Return CARCA's epochs, training seconds and validation NDCG@10 on reaching `target_score` or stopping early."""

    def stop_at_target(_: int, score: float) -> None:
        if score >= target_score:
            raise TargetScoreReached

    job = build_job("CARCA", eval_step=1, stopping_step=4, **overrides)
    with suppress(TargetScoreReached):
        job.fit(on_validation=stop_at_target)
    history = job.trainer.history
    return len(history), job.trainer.train_seconds, history[-1]["valid"]["ndcg@10"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=RECTOOLS_CONFIGS)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--data_path", default=".")
    parser.add_argument("--dataset", default="amazon-beauty")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    overrides = {"dataset": options.dataset, "data_path": options.data_path, "use_gpu": False, "enable_amp": False}
    baseline = train_rectools(options.peer_python, overrides, RECTOOLS_CONFIGS[options.benchmark])
    target_score = baseline["valid"]["ndcg@10"]
    headers = [options.dataset, "Epoch", "Training seconds", "Validation NDCG@10"]
    rows = [["RecTools' SASRec", f"{baseline['epoch']} of {baseline['epochs']}", baseline["seconds"], target_score]]
    if options.benchmark == "accuracy":
        headers += ["Test HR@10", "Test NDCG@10"]
        rows[0] += baseline["test"].values()
    else:
        headers.append("Speedup")
        for name, variant in CARCA_VARIANTS.items():
            epoch_count, seconds, score = train_to_score(target_score, overrides | variant)
            speedup = f"{baseline['seconds'] / seconds:.1f}x" if score >= target_score else "not reached"
            rows.append([name, epoch_count, seconds, score, speedup])
    print(tabulate(rows, headers, "github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
