import numpy as np
import pytest
import torch

from recbole_carca import InputError
from tests.support import (
    DAY,
    INPUTS,
    ITEM,
    SMALL,
    START,
    TIME,
    USER,
    build_job,
    build_splits,
    load_synthetic_tables,
    read_ranks,
    run_training,
    write_dataset,
)


def test_split_times_are_global():
    rows, items = load_synthetic_tables(240)
    train, valid, test = build_splits(
        write_dataset(rows.assign(**{TIME: rows[TIME] // DAY * DAY}), items), files=["protocol/temporal"]
    )
    interactions = train.data.interactions
    times = [interactions.times[interactions.splits == split_index] for split_index in range(3)]
    assert times[0].max() < times[1].min() and times[1].max() < times[2].min()
    assert [len(part) / len(rows) for part in times] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    for split in (valid, test):
        assert (
            split.targets.tolist()
            == np.flatnonzero((interactions.splits == split.split) & (interactions.positions > 0)).tolist()
        )


def test_split_dates_are_inclusive_starts():
    midnight = 1_704_067_200  # 2024-01-01
    rows = [(user, step, midnight + (step - 3) * DAY) for user in "ab" for step in range(7)]
    interactions = build_splits(write_dataset(rows), **{"eval_args.split": "{TS: [2024-01-01, 2024-01-03]}"})[
        0
    ].data.interactions
    assert interactions.splits.tolist() == [0, 0, 0, 1, 1, 2, 2] * 2


@pytest.mark.parametrize("split", ["[2024-03-01, 2024-01-01]", "[01/02/2024, 01/03/2024]", "[0.9, 0.1]"])
def test_invalid_split_is_rejected(split):
    with pytest.raises(InputError, match=r"eval_args\.split"):
        build_splits("synthetic", **{"eval_args.split": f"{{TS: {split}}}"})


def test_temporal_split_rejects_order_unit():
    with pytest.raises(InputError, match="needs dates"):
        build_splits(
            write_dataset([(user, step, step) for user in "ab" for step in range(9)]), files=["protocol/temporal"]
        )


@pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM"])
@pytest.mark.parametrize("protocol", ["temporal", "full_sort"])
def test_held_out_interactions_change_no_weight_or_score(model, protocol):
    rows, items = load_synthetic_tables(150)
    is_held_out = rows.groupby(USER).cumcount(ascending=False) < 2
    if protocol == "temporal":
        is_held_out = rows[TIME] > rows[TIME].quantile(0.81)
    outputs, requests = [], None
    for _ in range(2):
        overrides = SMALL | {"epochs": 1, "eval_step": 0, "time_context": "date"}
        job = build_job(model, write_dataset(rows, items), [f"protocol/{protocol}"], **overrides)
        job.fit()
        assert job.model.ensemble.list_active_features() == ["popularity", "neighbours", "likeness"]
        # Both models score the same requests, which come after training.
        requests = job.test[:] if requests is None else requests
        with torch.no_grad():
            outputs.append((job.model.state_dict(), job.model.eval().full_sort_predict(requests), job.data.digest))
        rows.loc[is_held_out, ITEM] = rows.loc[is_held_out, ITEM].to_numpy()[::-1]
        rows.loc[is_held_out, TIME] += 99 * DAY
        rows.loc[is_held_out, "rating:float"] = 9
    assert outputs[0][2] != outputs[1][2]
    torch.testing.assert_close(outputs[0][:2], outputs[1][:2], rtol=0, atol=0)


def test_tie_shuffle_keeps_timestamps_and_ignores_training_seed():
    dataset = write_dataset([(user, step, START + step // 5) for user in range(9) for step in range(10)])
    file_order, first, second = (
        build_splits(dataset, shuffle_ties=seed > 0, seed=seed)[0].data.interactions.items.reshape(-1, 5)
        for seed in range(3)
    )
    assert (first == second).all() and (np.sort(first) == file_order).all() and len(np.unique(first, axis=0)) > 9


def test_two_interaction_sessions_need_temporal_split():
    overrides = SMALL | {"data_path": INPUTS / "logs" / "two-event-sessions", "epochs": 1}
    assert len(read_ranks(run_training("CARCA", "toy", ["protocol/temporal"], **overrides))) == 6
    with pytest.raises(InputError, match="--config_files protocol/temporal"):
        run_training("CARCA", "toy", **overrides)
