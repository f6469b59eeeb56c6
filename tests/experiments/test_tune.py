import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from recbole_carca import InputError
from recbole_carca.utils.paths import PROPERTIES_DIRECTORY
from tests.support import (
    ITEM,
    QUIET,
    ROOT,
    SMALL,
    TIME,
    USER,
    interrupt_in_epoch,
    load_synthetic_tables,
    run_command,
    run_training,
    write_dataset,
)

pytest.importorskip("optuna")
from optuna.samplers import TPESampler

from recbole_carca.experiments.search_space import SearchSpace
from recbole_carca.experiments.tune import tune

SPACE = {"learning_rate": {"low": 1e-4, "high": 0.1, "log": True}, "embedding_size": [4, 16]}
CONFIG = QUIET | {"epochs": 4, "train_batch_size": 128, "search_space": SPACE}


def read_trials(directory):
    return json.loads(Path(directory, "trials.json").read_text())


def test_best_yaml_reproduces_best_trial_and_trials_are_pruned():
    result = tune("BPR", write_dataset(*load_synthetic_tables(60)), config_dict=CONFIG, trials=12, run_dir="study")
    trials = read_trials("study")
    assert len(trials) == 12 and {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert result["best_valid_score"] == max(trial["valid_score"] for trial in trials) > result["default_valid_score"]
    assert run_training(None, None, ["study/best.yaml"])["best_valid_score"] == result["best_valid_score"]


def test_trials_are_independent_of_test_split_and_of_restarts():
    interactions, items = load_synthetic_tables(30)
    tune("BPR", write_dataset(interactions, items), config_dict=CONFIG, trials=3, run_dir="first")
    last = interactions.sort_values(TIME).groupby(USER).tail(1).index
    interactions.loc[last, ITEM] = interactions.loc[last[::-1], ITEM].to_numpy()
    for trials in (2, 3):
        tune("BPR", write_dataset(interactions, items), config_dict=CONFIG, trials=trials, run_dir="second")
    assert read_trials("first") == read_trials("second")
    with pytest.raises(InputError, match=r"toy\.inter changed"):
        tune("BPR", "toy", config_dict=CONFIG, run_dir="first")
    with pytest.raises(InputError, match="epochs was 4 and is now 5"):
        tune("BPR", "toy", config_dict=CONFIG | {"epochs": 5}, run_dir="second")


def test_two_workers_share_one_study():
    arguments = [
        "tune",
        "-m",
        "BPR",
        "-d",
        write_dataset(*load_synthetic_tables(60)),
        "--epochs=6",
        "--trials=10",
        "--run_dir=study",
    ]
    command = [sys.executable, "-m", "recbole_carca", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    workers = [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    logs = [worker.communicate()[1] for worker in workers]
    trials = read_trials("study")
    assert [worker.returncode for worker in workers] == [0, 0], logs
    assert 10 <= len(trials) == sum(len(re.findall(r"Trial \d+", log)) for log in logs) <= 11
    assert len({trial.get("learning_rate") for trial in trials}) == len(trials)


@pytest.mark.parametrize(
    "model", [file.stem for file in sorted(PROPERTIES_DIRECTORY.glob("tune/[A-Z]*.yaml"))] + ["NARM"]
)
def test_shipped_space_is_valid_and_omits_explicit_keys(model):
    layers = [{"model": model, "learning_rate": 0.1}]
    ranges = SearchSpace(layers).ranges
    assert ranges and "learning_rate" not in ranges


def test_command_tunes_native_model(capsys):
    overrides = (f"--{key}={value}" for key, value in SMALL.items())
    assert (
        run_command(
            "tune", "-m", "CTA", "-d", write_dataset(*load_synthetic_tables(10)), "--epochs=1", "--trials=2", *overrides
        )
        == 0
    )
    assert "Best of 2 trials" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{learning_rat: [0.1]}", "nearest is 'learning_rate'"),
        ("{dropout_prob: {low: 0, high: 2}}", "search_space.dropout_prob"),
        ("{dropout_prob: {low: 0.5, high: 0.1}}", "low must be below high"),
        ("{dropout_prob: {from: 0, to: 1}}", "a range like"),
        ("{exclude_seen: [true, false]}", "cannot be compared"),
    ],
)
def test_invalid_space_is_rejected_before_first_trial(space, message, capsys):
    assert run_command("tune", "-d", "synthetic", f"--search_space={space}") == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())


def test_defaults_trial_is_repeated_after_interruption():
    toy = write_dataset(*load_synthetic_tables(30))
    with interrupt_in_epoch(2):
        tune("BPR", toy, config_dict=CONFIG, trials=2, run_dir="study")
    assert tune("BPR", toy, config_dict=CONFIG, trials=2, run_dir="study")["default_valid_score"] is not None


def test_range_bounds_take_type_of_key():
    space = {"weight_decay": {"low": 0, "high": 1, "log": "no"}}
    tune(
        "BPR",
        write_dataset(*load_synthetic_tables(30)),
        config_dict=CONFIG | {"search_space": space},
        trials=2,
        run_dir="s",
    )
    assert 0 < read_trials("s")[1]["weight_decay"] < 1


@pytest.mark.parametrize("space", [{"eval_args.mode": ["uni5"]}, {"eval_step": [0]}, {"epochs": [1, 2]}])
def test_space_rejects_protocol_and_explicit_keys(space):
    with pytest.raises(InputError, match=next(iter(space))):
        tune("BPR", "synthetic", config_dict=CONFIG | {"search_space": space})


def test_shipped_space_omits_values_that_conflict_with_config():
    layers = [{"hidden_size": 50}]
    assert SearchSpace(layers).ranges["n_heads"] == [1, 2]


def test_parameters_are_sampled_jointly_after_startup_trials(monkeypatch):
    joint_keys, sample_relative = {}, TPESampler.sample_relative

    def record_keys(sampler, study, trial, search_space):
        parameters = sample_relative(sampler, study, trial, search_space)
        joint_keys[trial.number] = set(parameters)
        return parameters

    monkeypatch.setattr(TPESampler, "sample_relative", record_keys)
    tune("BPR", write_dataset(*load_synthetic_tables(30)), config_dict=CONFIG | {"epochs": 1}, trials=8)
    assert joint_keys[5] == set() and joint_keys[6] == joint_keys[7] == set(SPACE)


@pytest.mark.parametrize(
    ("line_index", "missing_byte_count", "retry_count"), [(0, 9, 0), (1, 9, 0), (-1, 9, 0), (-1, 1, 0), (-1, 9, 2)]
)
def test_study_continues_after_torn_journal_record(line_index, missing_byte_count, retry_count):
    arguments = "BPR", write_dataset(*load_synthetic_tables(30)), None, CONFIG | {"epochs": 1}
    tune(*arguments, trials=2, run_dir="out")
    defaults_trial, journal = read_trials("out")[0], Path("out/study/study.log")
    lines = journal.read_bytes().splitlines(keepends=True)
    retries = [lines[0]] * retry_count  # format 1 appended a record at each attempt to continue
    journal.write_bytes(b"".join([*lines[:line_index], lines[line_index][:-missing_byte_count], *retries]))
    assert tune(*arguments, trials=3, run_dir="out")["n_trials"] == 3
    assert read_trials("out")[0] == defaults_trial and all(map(json.loads, journal.read_text().splitlines()))


def test_results_are_written_if_no_trial_remains():
    arguments = "BPR", write_dataset(*load_synthetic_tables(30)), None, CONFIG | {"epochs": 1}
    tune(*arguments, trials=2, run_dir="out")
    expected = {path: path.read_text() for path in (Path("out/best.yaml"), Path("out/trials.json"))}
    for path in expected:
        path.unlink()
    tune(*arguments, trials=2, run_dir="out")
    assert {path: path.read_text() for path in expected} == expected


def test_space_rejects_only_the_nested_key_that_is_set():
    layers = [{"model": "BPR", "train_neg_sample_args": {"sample_num": 2}}]
    assert SearchSpace(layers, {"train_neg_sample_args.distribution": ["uniform", "popularity"]}).ranges
    with pytest.raises(InputError, match="both set and in search_space"):
        SearchSpace(layers, {"train_neg_sample_args.sample_num": [1, 4]})


def test_fixed_and_tuned_keys_without_effect_are_reported(caplog):
    space = {"MAX_ITEM_LIST_LENGTH": [3, 4], "embedding_size": [4]}
    config = CONFIG | {"epochs": 1, "checkpoint_dir": "unused", "search_space": space}
    tune("BPR", write_dataset(*load_synthetic_tables(30)), config_dict=config, trials=2, run_dir="out")
    warnings = [message for message in caplog.messages if "no effect" in message]
    reported_keys = [re.findall(r"\n  (\w+):", message) for message in warnings]
    assert reported_keys == [["checkpoint_dir"], ["MAX_ITEM_LIST_LENGTH", "checkpoint_dir"]]
