"""Train RecTools' SASRec for versus_rectools.py, which runs this in RecTools' own environment.

    python rectools_sasrec.py INTERACTIONS.csv CONFIG_JSON

Each user's interactions are in time order, with columns user_id, item_id and split (0, 1, 2).
It prints one JSON line for each validation.
"""

import json
import sys
from time import perf_counter

import numpy as np
import pandas as pd
import pytorch_lightning as lightning
from rectools.dataset import Dataset
from rectools.models import SASRecModel

TRAIN, VALID, TEST = range(3)
STOPPING_STEP = 3  # validations without an improvement
START_TIMES, END_TIMES = [], []  # not on the callback, which RecTools copies


class EpochTimer(lightning.Callback):
    """Excludes the data preparation that RecTools repeats in each `fit_partial`."""

    def on_train_epoch_start(self, *_):
        START_TIMES.append(perf_counter())

    def on_train_epoch_end(self, *_):
        END_TIMES.append(perf_counter())


def create_trainer() -> lightning.Trainer:
    disabled = dict.fromkeys(["logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"], False)
    return lightning.Trainer(accelerator="cpu", callbacks=[EpochTimer()], **disabled)


def split_into_windows(interactions: pd.DataFrame, length: int) -> pd.DataFrame:
    """RecTools trains only on the end of a history, so give each window of a history its own user id."""
    distances = interactions.groupby("user_id").cumcount(ascending=False)
    windows = [interactions.assign(window=(distances - overlap) // length) for overlap in (0, 1)]
    rows = pd.concat(windows).query("window >= 0").drop_duplicates().sort_index()
    return rows.assign(user_id=rows.groupby(["user_id", "window"]).ngroup())


def compute_accuracy(model: SASRecModel, interactions: pd.DataFrame, split: int, exclude_seen: bool) -> dict:
    targets = interactions[interactions["split"] == split]
    histories = Dataset.construct(interactions[interactions["split"] < split])
    recommendations = model.recommend(targets["user_id"], histories, 10, exclude_seen, on_unsupported_targets="ignore")
    ranks = targets.merge(recommendations, on=["user_id", "item_id"])["rank"]
    return {"hit@10": len(ranks) / len(targets), "ndcg@10": (1 / np.log2(ranks + 1)).sum() / len(targets)}


def main(
    path: str, model_config: dict, epochs: int, eval_step: int, use_windows: bool, exclude_seen: bool, with_test: bool
) -> None:
    lightning.seed_everything(2020, verbose=False)
    interactions = pd.read_csv(path)
    interactions = interactions.assign(weight=1.0, datetime=pd.to_datetime(interactions.index, unit="s"))
    train = interactions[interactions["split"] == TRAIN]
    train = Dataset.construct(split_into_windows(train, model_config["session_max_len"]) if use_windows else train)
    model, scores = SASRecModel(**model_config, get_trainer_func=create_trainer, recommend_torch_device="cpu"), []
    for epoch in range(eval_step, epochs + 1, eval_step):
        model.fit_partial(train, min_epochs=eval_step, max_epochs=eval_step)
        valid = compute_accuracy(model, interactions, VALID, exclude_seen)
        test = compute_accuracy(model, interactions, TEST, exclude_seen) if with_test else None
        seconds = sum(END_TIMES) - sum(START_TIMES)
        print(json.dumps({"epoch": epoch, "seconds": seconds, "valid": valid, "test": test}), flush=True)
        scores.append(valid["ndcg@10"])
        if len(scores) - np.argmax(scores) > STOPPING_STEP:
            break


if __name__ == "__main__":
    main(sys.argv[1], **json.loads(sys.argv[2]))
