import json
import shutil
from pathlib import Path

import pytest

from recbole_carca import InputError
from recbole_carca.inference.evaluate import evaluate_run
from recbole_carca.inference.recommender import Recommender
from tests.support import SMALL, SYNTHETIC, read_ranks, run_command, run_training


@pytest.fixture
def run_directory(get_run_directory):
    return shutil.copytree(get_run_directory("CARCA"), Path("run"))


@pytest.mark.parametrize("name", ["model.safetensors", "data.safetensors", "items.json", "model.json", "config.yaml"])
@pytest.mark.parametrize("damage", ["missing", "cut", "empty"])
def test_damaged_file_is_named_in_error(run_directory, name, damage, capsys):
    content = (run_directory / name).read_bytes()
    (run_directory / name).unlink()
    if damage != "missing":
        (run_directory / name).write_bytes(content[: len(content) // 2 if damage == "cut" else 0])
    assert run_command("recommend", run_directory, "--user=u001") == 2
    assert name in capsys.readouterr().err


def test_modified_config_and_weights_are_detected(run_directory):
    config_text = (run_directory / "config.yaml").read_text()
    (run_directory / "config.yaml").write_text(config_text.replace("n_heads: 2", "n_heads: 4"))
    with pytest.raises(InputError, match="n_heads was 2 and is now 4"):
        Recommender(run_directory)
    weights = bytearray((run_directory / "model.safetensors").read_bytes())
    weights[-3] ^= 1
    (run_directory / "model.safetensors").write_bytes(weights)
    with pytest.raises(InputError, match=r"model\.safetensors is missing or damaged"):
        Recommender(run_directory)


@pytest.mark.parametrize("name", ["model.json", "result.json"])
def test_newer_format_is_rejected(run_directory, name):
    (run_directory / name).write_text(json.dumps(json.loads((run_directory / name).read_text()) | {"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Recommender(run_directory)


def test_non_run_directory_is_rejected():
    with pytest.raises(InputError, match="not a run directory"):
        Recommender(".")


def test_evaluate_run_matches_run_trained_under_same_protocol(get_run_directory):
    changes = {"eval_args.mode.test": "pop20", "exclude_seen": False, "topk": [3], "metrics": ["MAP", "ItemCoverage"]}
    reevaluated = evaluate_run(get_run_directory("CARCA"), config_dict=changes, out_dir="again")
    direct = run_training("CARCA", "synthetic", epochs=3, **SMALL, **changes)
    assert (reevaluated["test_result"], reevaluated["cases_hash"]) == (direct["test_result"], direct["cases_hash"])
    assert read_ranks(reevaluated).equals(read_ranks(direct))
    assert reevaluated["cases_hash"] != evaluate_run(get_run_directory("CARCA"))["cases_hash"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config_files=protocol/temporal", "would test on its training interactions"),
        ("--config_files=protocol/by_user", "would test on its training interactions"),
        ("--shuffle_ties=true", "shuffle_ties was False"),
        ("--time_context=date", "time_context was 'request'"),
        ("--user_inter_num_interval=[9,inf)", "user_inter_num_interval was None"),
    ],
)
def test_evaluate_rejects_changed_split_or_model(get_run_directory, capsys, argument, message):
    assert run_command("evaluate", get_run_directory("CARCA"), argument) == 2
    assert message in capsys.readouterr().err


def test_evaluate_command_prints_protocol_and_writes_nothing(run_directory, capsys):
    before = {path: path.read_bytes() for path in run_directory.iterdir()}
    assert run_command("evaluate", run_directory, "--config_files", "protocol/uni100") == 0
    assert "leave one out, uni100, seen items filtered" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_evaluate_rejects_changed_split_seed_and_added_key(get_run_directory):
    with pytest.raises(InputError, match="eval_seed was 2020"):
        evaluate_run(get_run_directory("CTA", "protocol/by_user"), config_dict={"eval_seed": 7})
    with pytest.raises(InputError, match="shuffle was not set"):
        evaluate_run(get_run_directory("CARCA"), config_dict={"shuffle": False})


def test_data_path_must_hold_training_data(get_run_directory):
    run_directory, directory = get_run_directory("CARCA"), shutil.copytree(SYNTHETIC, Path("other/synthetic"))
    assert evaluate_run(run_directory, config_dict={"data_path": "other"})["format"] == 2
    with (directory / "synthetic.item").open("a") as file:
        file.write("\n")
    for data_path, message in (("other", r"differs .* in synthetic\.item\."), ("nowhere", "is not a directory")):
        with pytest.raises(InputError, match=message):
            evaluate_run(run_directory, config_dict={"data_path": data_path})


def test_unused_evaluation_keys_are_reported(get_run_directory, log_text):
    evaluate_run(get_run_directory("CARCA"), ["protocol/uni100"], {"topk": [3]})
    assert "No effect" not in log_text()
    overrides = {"checkpoint_dir": "x", "eval_args.mode.valid": "uni5", "tail_ratio": 0.5, "topk": [3]}
    evaluate_run(get_run_directory("CARCA"), config_dict=overrides | {"metrics": ["GAUC"], "valid_metric": "GAUC"})
    assert "checkpoint_dir, eval_args.mode.valid, tail_ratio, topk, valid_metric" in log_text()


def test_eval_seed_is_fixed_only_if_ties_were_shuffled(get_run_directory):
    protocol = evaluate_run(get_run_directory("CARCA"), config_dict={"eval_seed": 7})["protocol"]
    assert (protocol["eval_seed"], protocol["shuffle_ties"]) == (7, False)
    run_directory = run_training("Pop", "synthetic", shuffle_ties=True)["run_dir"]
    with pytest.raises(InputError, match=r"eval_seed was 2020 .* shuffle_ties: true"):
        evaluate_run(run_directory, config_dict={"eval_seed": 7})
