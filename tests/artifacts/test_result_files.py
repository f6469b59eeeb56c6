"""A directory that mixes the files of two runs is rejected."""

import json
import shutil
from pathlib import Path

import pytest

from recbole_carca import InputError, evaluate_run, resume_run, run_recbole
from recbole_carca.artifacts.result_files import validate_run_files
from tests.support import QUIET, SMALL, interrupt_in_epoch, load_synthetic_tables, write_dataset

RELEASED = Path(__file__).parent / "released" / "1"
MODEL_FILES = ["model.json", "model.safetensors", "config.yaml"]


def train_run(run_dir, saved=True, **overrides):
    dataset = write_dataset(*load_synthetic_tables(10))
    return run_recbole("CARCA", dataset, None, QUIET | SMALL | {"epochs": 2} | overrides, saved, run_dir)


def copy_files(names, source, destination):
    for name in names:
        shutil.copy(Path(source, name), destination)


@pytest.mark.parametrize("saved", [True, False])
def test_files_from_another_run_are_rejected(saved):
    train_run("run", saved), train_run("other", saved, seed=1)
    assert validate_run_files("run") == json.loads(Path("run/result.json").read_text())
    name_sets = [["result.json"], ["ranks.tsv"], ["result.json", "ranks.tsv"], ["config.yaml"]]
    for index, names in enumerate(name_sets + [MODEL_FILES] * saved):
        mixed = shutil.copytree("run", f"mixed-{index}")
        copy_files(names, "other", mixed)
        with pytest.raises(InputError, match=names[0]):
            resume_run(mixed)


def test_comment_in_config_and_deleted_model_are_accepted():
    result = train_run("run")
    Path("run/config.yaml").write_text("# a comment\n" + Path("run/config.yaml").read_text())
    for path in [*Path("run").glob("*.safetensors"), Path("run/model.json")]:
        path.unlink()
    assert resume_run("run")["test_result"] == result["test_result"]


@pytest.mark.parametrize("names", [["result.json"], ["result.json", "ranks.tsv"]])
def test_foreign_result_never_deletes_checkpoint(names):
    train_run("other", seed=1)
    with interrupt_in_epoch(2):
        train_run("run")
    copy_files(names, "other", "run")
    with pytest.raises(InputError, match=r"another run.*delete result\.json"):
        resume_run("run")
    assert Path("run/unfinished/state.safetensors").exists()
    Path("run/result.json").unlink()
    assert len(resume_run("run")["epochs"]) == 2


def test_matching_result_beside_checkpoint_does_not_skip_training():
    train_run("other")
    with interrupt_in_epoch(2):
        train_run("run")
    copy_files(["result.json", "ranks.tsv"], "other", "run")
    resume_run("run")
    assert Path("run/model.safetensors").read_bytes() == Path("other/model.safetensors").read_bytes()


def test_evaluation_directory_is_verified_against_its_run():
    for name, seed in (("run", 0), ("other", 1)):
        train_run(name, seed=seed)
        evaluate_run(name, config_dict={"eval_args": {"mode": "uni20"}}, out_dir=f"{name}/uni20")
    assert validate_run_files("run/uni20") == validate_run_files("run/uni20", "run")
    with pytest.raises(InputError, match=r"config\.yaml and model\.json"):
        validate_run_files("run/uni20", "other")
    copy_files(["ranks.tsv"], "run", "run/uni20")
    with pytest.raises(InputError, match=r"does not match ranks\.tsv"):
        validate_run_files("run/uni20")


def test_format_1_runs_are_accepted():
    paths = [path.parent for path in RELEASED.rglob("ranks.tsv")]
    assert len(paths) > 10
    for path in paths:
        assert validate_run_files(path, path.parent if path.name == "uni20" else None)["format"] == 1


@pytest.mark.parametrize(
    ("names", "message"),
    [(["ranks.tsv"], "ranks"), (["result.json"], "ranks"), (["result.json", "ranks.tsv"], "config")],
)
def test_format_1_files_from_another_run_are_rejected(names, message):
    shutil.copytree(RELEASED / "SASRec", "run")
    copy_files(names, RELEASED / "BPR", "run")
    with pytest.raises(InputError, match=f"does not match {message}"):
        validate_run_files("run")
