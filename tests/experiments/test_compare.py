import io
import json
import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest

from recbole_carca import InputError
from recbole_carca.data import preparation
from recbole_carca.experiments.compare import compare
from recbole_carca.experiments.plan import read_experiment
from recbole_carca.models.baselines import Recent
from recbole_carca.reporting import comparison_page
from tests.support import (
    QUIET,
    ROOT,
    SMALL,
    generate_random_interactions,
    interrupt_in_epoch,
    load_synthetic_tables,
    run_command,
    run_training,
    write_dataset,
)

QUICK_CONFIG = QUIET | SMALL | {"epochs": 2}


@pytest.fixture
def toy():
    return write_dataset(*load_synthetic_tables(40))


def test_rows_match_standalone_runs_and_data_is_prepared_once(toy, monkeypatch):
    reads, load_tables = [], preparation.load_tables
    with monkeypatch.context() as patch:
        patch.setattr(
            preparation, "load_tables", lambda *args, **kwargs: reads.append(1) or load_tables(*args, **kwargs)
        )
        overrides = QUICK_CONFIG | {"candidates": "uni20", "CARCA.n_layers": 1}
        result = compare("CARCA,SASRecF,AttentionRBM,Pop", toy, config_dict=overrides, seeds=2, run_dir="out")
    table = pd.read_csv("out/results.csv").set_index(["model", "seed"])
    assert len(reads) == 1 and len(table) == 8
    for model, model_overrides in (("CARCA", {"n_layers": 1}), ("SASRecF", {}), ("AttentionRBM", {})):
        standalone_result = run_training(
            model, toy, seed=2021, **QUICK_CONFIG, **model_overrides, **{"eval_args.mode.test": "uni20"}
        )
        assert table.loc[(model, 2021), "uni20 ndcg@10"] == standalone_result["test_result"]["ndcg@10"]
        assert (
            standalone_result["cases_hash"]
            == result["tables"]["uni20"]["cases_hash"]
            != result["tables"]["full"]["cases_hash"]
        )
    row, scores = result["tables"]["full"]["rows"]["CARCA"], table["ndcg@10"]
    assert (row["mean"]["ndcg@10"], row["spread"]["ndcg@10"]) == pytest.approx(
        (scores["CARCA"].mean(), scores["CARCA"].std())
    )
    assert row["difference"] == pytest.approx(scores["CARCA"].mean() - scores[result["baseline"]].mean(), abs=2e-4)
    assert result["baseline"] == max(["SASRecF", "Pop"], key=lambda name: result["models"][name]["valid_score"])
    inputs = {name: (bool(model["attributes"]), model["time_context"]) for name, model in result["models"].items()}
    assert (inputs["CARCA"], inputs["SASRecF"], inputs["Pop"]) == ((True, "request"), (True, "order"), (False, "order"))
    for name, sizes in result["tables"]["full"]["group_sizes"].items():
        assert sum(sizes[group] * row[name][group] for group in sizes) / 40 == pytest.approx(
            scores["CARCA"].mean(), abs=1e-4
        )


def test_difference_sign_follows_baseline():
    cycle = [(f"u{user}", f"i{user}-{step % 2}", step) for user in range(60) for step in range(6)]
    for baseline, other, sign in (("Pop", "Recent", 1), ("Recent", "Pop", -1)):
        result = compare("Pop,Recent", write_dataset(cycle), config_dict=QUIET | {"baseline": baseline})
        row = result["tables"]["full"]["rows"][other]
        assert sign * row["difference"] > 0.3 and row["p_value"] < 1e-6


def test_interrupted_comparison_reuses_and_resumes_runs(toy, log_text):
    arguments = "Pop,CARCA", toy, None, QUICK_CONFIG | {"CARCA.epochs": 3}, 1
    with interrupt_in_epoch(3):
        compare(*arguments, run_dir="out")
    finished = Path("out/runs/Pop-2020/result.json").stat().st_mtime_ns
    compare(*arguments, run_dir="out")
    assert (
        Path("out/runs/Pop-2020/result.json").stat().st_mtime_ns == finished and "Resuming after epoch 2" in log_text()
    )
    compare(*arguments, run_dir="uninterrupted")
    assert Path("out/results.csv").read_text() == Path("uninterrupted/results.csv").read_text()

    with pytest.raises(InputError, match="epochs was 3 and is now 2"):
        compare("Pop,CARCA", toy, config_dict=QUICK_CONFIG, run_dir="out")
    write_dataset(*load_synthetic_tables(39))
    with pytest.raises(InputError, match=r"toy\.inter changed"):
        compare(*arguments, run_dir="out")


def test_failed_run_does_not_stop_other_runs(toy, monkeypatch, capsys):
    arguments = "compare", "--models", "Recent,Pop", "-d", toy, "--run_dir=out"
    with monkeypatch.context() as patch:
        patch.setattr(Recent, "full_sort_predict", lambda *_: 1 / 0)
        assert run_command(*arguments) == 1
    assert "Recent-2020 failed: ZeroDivisionError" in capsys.readouterr().out
    assert list(pd.read_csv("out/results.csv")["model"]) == ["Pop"]
    assert run_command(*arguments) == 0 and list(pd.read_csv("out/results.csv")["model"]) == ["Recent", "Pop"]


def test_experiment_file_defines_variants_with_layered_config():
    Path("study").mkdir()
    Path("study/narrow.yaml").write_text("model: CTA\nhidden_size: 8\n")
    Path("study/all.yaml").write_text(
        "dataset: synthetic\nseeds: 3\nhidden_size: 32\nepochs: 7\nmodels:\n"
        "  SASRec:\n  BPR: {seeds: 1, epochs: 9}\n  narrow 0.5: {extends: narrow.yaml}\n  paper/sasrec:\n"
    )
    entries = read_experiment(None, ["study/all.yaml"], {"learning_rate": 0.5, "BPR.learning_rate": 0.1}).entries
    keys = "model", "hidden_size", "epochs", "learning_rate"
    assert {entry.label: (entry.seed_count, *map(entry.config.to_dict().get, keys)) for entry in entries} == {
        "SASRec": (3, "SASRec", 32, 7, 0.5),
        "BPR": (1, "BPR", None, 9, 0.1),
        "narrow 0.5": (3, "CTA", 8, 7, 0.5),
        "paper/sasrec": (3, "CARCA", 50, 201, 0.5),
    }
    assert [entry.config.training.epochs for entry in read_experiment("BPR,Pop", ["study/all.yaml"], {}).entries] == [
        9,
        7,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the models"),
        (["--models=CARCA,SASRek"], "nearest is 'SASRec'"),
        (["--models=CARCA,KSR"], "knowledge graph"),
        (["--models=CARCA,BPR", "--window_size=3"], "for any of these models"),
        (["--models=CARCA,BPR", "--BPR.n_heads=3"], "BPR: Unknown setting 'n_heads'"),
        (["--models=CARCA,BPR", "--BPR.exclude_seen=false"], "the same protocol, but for BPR exclude_seen"),
        (["--models=CARCA,BPR", "--CARCA.eval_args.mode=uni100"], "the same protocol"),
        (["--models=Pop", "--seeds=0"], "seeds=0"),
        (["--models=Pop", "--candidates=uni500"], "too small for uni500"),
        (["--models=Pop", "--baseline=BPR"], "Unknown baseline"),
    ],
)
def test_invalid_comparison_is_rejected_before_training(arguments, message, capsys):
    assert run_command("compare", "-d", "synthetic", *arguments) == 2
    assert message in capsys.readouterr().err and not list(Path().iterdir())


def test_labels_are_escaped_in_every_output(toy):
    label = "=1+1 <img src=x> | a_b & 5% \\input{x} ../up"
    compare(dataset=toy, config_dict=QUIET | {"models": {label: {"model": "Pop"}, "Recent": {}}}, run_dir="out")
    text = {name: Path("out", name).read_text("utf-8") for name in ("results.md", "results.tex", "report.html")}
    assert pd.read_csv("out/results.csv")["model"][0] == f"'{label}"
    assert r"\<img src=x\> \| a_b" in text["results.md"]
    assert r"a\_b \& 5\% \textbackslash{}input\{x\}" in text["results.tex"]
    body = text["report.html"].partition("<body>")[2]
    assert "&lt;img" in body and "<img" not in body and r"\u003cimg" not in body and "<script src" not in body
    assert label in json.loads(Path("out/results.json").read_text())["models"]
    assert {path.name for path in Path().iterdir()} == {"dataset", "out"}


def test_unrelated_directory_is_not_modified(toy):
    Path("project/runs/Pop-2020").mkdir(parents=True)
    Path("project/runs/Pop-2020/mine.txt").touch()
    with pytest.raises(InputError, match="not an empty directory or an earlier comparison"):
        compare("Pop", toy, run_dir="project")
    assert [path.name for path in Path("project").rglob("*")] == ["runs", "Pop-2020", "mine.txt"]


@pytest.mark.parametrize("override", [{"selected_features": ["price"]}, {"shuffle": False}])
@pytest.mark.parametrize("is_set_first", [True, False])
def test_run_is_not_reused_after_key_is_added_or_removed(toy, override, is_set_first):
    base_config = QUIET | {"epochs": 1, "MAX_ITEM_LIST_LENGTH": 4}
    first, second = (base_config | override, base_config) if is_set_first else (base_config, base_config | override)
    compare("SASRecF", toy, config_dict=first, run_dir="out")
    with pytest.raises(InputError, match=f"another run: {next(iter(override))} was"):
        compare("SASRecF", toy, config_dict=second, run_dir="out")


def test_missing_baseline_is_reported(toy):
    compare("Pop", toy, config_dict={"models": ["Pop", "Recent"], "baseline": "Recent"}, run_dir="out")
    assert "requested baseline, Recent, has no run" in Path("out/results.md").read_text(encoding="utf-8")


def test_table_prints_to_ascii_terminal(toy, monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert run_command("compare", "--models=Pop", "--models=Recent", "-d", toy) == 0
    assert b"Pop" in stream.buffer.getvalue() and b"Recent" in stream.buffer.getvalue()


def test_train_seconds_include_pretraining(toy):
    overrides = {"epochs": 3, "pretrain_epochs": 500, "max_train_minutes": 1e-6, "MAX_ITEM_LIST_LENGTH": 4}
    result = run_training("S3Rec", toy, **overrides)
    assert (
        result["hit_time_limit"]
        and "ended the stage pretrain after 1" in Path(result["run_dir"], "train.log").read_text()
    )
    assert result["seconds"]["train"] > sum(epoch["train_seconds"] for epoch in result["epochs"]) + 0.001


def test_run_is_reused_only_if_auto_resolves_to_stored_value(toy, log_text):
    resolved = compare("Pop", toy, config_dict=QUIET, run_dir="auto")["protocol"]["exclude_seen"]
    compare("Pop", toy, config_dict=QUIET | {"exclude_seen": resolved}, run_dir="auto")
    assert "Pop-2020 is already finished" in log_text()
    compare("Pop", toy, config_dict=QUIET | {"exclude_seen": not resolved}, run_dir="explicit")
    with pytest.raises(InputError, match=f"exclude_seen was {not resolved} and is now {resolved}"):
        compare("Pop", toy, config_dict=QUIET, run_dir="explicit")


def test_report_plots_absolute_ndcg_if_metrics_has_only_gauc(toy, monkeypatch):
    expected = {model: run_training(model, toy, epochs=1)["test_result"]["ndcg@10"] for model in ("Pop", "ItemKNN")}
    figures = []
    monkeypatch.setattr(comparison_page, "render_figure", lambda figure, height: figures.append(figure) or "")
    compare("Pop,ItemKNN", toy, config_dict=QUIET | {"metrics": ["GAUC"], "epochs": 1}, run_dir="out")
    cost_plot = figures[1]
    assert cost_plot.layout.yaxis.title.text == "test ndcg@10" and len({0, *expected.values()}) == 3
    assert {trace.name: trace.y[0] for trace in cost_plot.data} == pytest.approx(expected)
    assert pd.read_csv("out/results.csv", index_col="model")["ndcg@10"].to_dict() == pytest.approx(expected)


def test_csv_labels_are_not_formulas(toy):
    expected = {"+a": "'+a", "@b": "'@b", "-c+1": "'-c+1", "d\r=1": "d\\r=1"}
    compare(dataset=toy, config_dict=QUIET | {"models": {label: {"model": "Pop"} for label in expected}}, run_dir="out")
    assert list(pd.read_csv("out/results.csv")["model"]) == list(expected.values())


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("Random-2020/ranks.tsv", "Pop-2020/ranks.tsv"),
        ("Random-2020/result.json", "Pop-2020/result.json"),
        ("Pop-2021/result.json", "Pop-2020/result.json"),
        ("Pop-2021", "Pop-2020"),
        ("Random-2020/uni20/ranks.tsv", "Pop-2020/uni20/ranks.tsv"),
        ("Pop-2021/uni20", "Pop-2020/uni20"),
        ("Pop-2020/uni10", "Pop-2020/uni20"),
    ],
)
def test_files_of_another_run_are_rejected(toy, source, target):
    arguments = "Pop,Random", toy, None, QUIET | {"epochs": 1, "candidates": "uni10,uni20", "Pop.seeds": 2}
    compare(*arguments, run_dir="out")
    source, target = Path("out/runs", source), Path("out/runs", target)
    if target.is_dir():
        shutil.rmtree(target)
    source.copy(target)
    with pytest.raises(InputError, match=r"Pop-2020.*(another run|other test samples)"):
        compare(*arguments, run_dir="out")


@pytest.mark.parametrize("name", ["ranks.tsv", "result.json", "uni20/ranks.tsv", "uni20/result.json"])
def test_format_1_files_of_another_run_are_rejected(name):
    released = ROOT / "tests/artifacts/released/1"
    shutil.copytree(released / "comparison", "out")
    shutil.copy(f"out/runs/Pop-2020/{name}", f"out/runs/CARCA-2020/{name}")
    arguments = json.loads(Path("out/expected-comparison.json").read_text())["arguments"]
    arguments["config_dict"]["data_path"] = str(released / "datasets")
    with pytest.raises(InputError, match=r"CARCA-2020.*another run"):
        compare(**arguments, run_dir="out")


def test_further_candidates_log_no_warning(toy, caplog):
    config = QUIET | {"candidates": "uni10,pop10", "data_path": "dataset", "eval_args.mode": "uni20"}
    result = compare("Pop,Recent", toy, config_dict=config | {"checkpoint_dir": "results"})
    assert list(result["tables"]) == ["uni20", "uni10", "pop10"] and not result["failures"]
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize(
    ("file_content", "overrides", "expected"),
    [
        ("", {"model": "CTA"}, ["No effect on the models Pop, Recent: model"]),
        ("model: CTA", {}, ["No effect on the models Pop, Recent: model"]),
        ("models: [BPR]", {"BPR.epochs": 2}, ["No effect on the models Pop, Recent: BPR"]),
        ("models: [BPR]", {"embedding_size": 2}, ["No effect on the models Pop, Recent: embedding_size"]),
        ("Pop: {seeds: 1}", {"seeds": 2}, ["seeds does not apply to Pop, which sets its own. Use --Pop.seeds."]),
        ("models: {Pop: {seeds: 1}, BPR: {epochs: 2}}\nembedding_size: 2", {"seeds": 2, "Pop.seeds": 3}, []),
    ],
)
def test_keys_that_reach_no_selected_model_are_reported(file_content, overrides, expected, caplog):
    Path("experiment.yaml").write_text(file_content)
    read_experiment("Pop,Recent", ["experiment.yaml"], overrides)
    assert caplog.messages == expected


def test_entry_with_shuffle_ties_false_is_comparable_only_if_auto_resolves_to_false(toy):
    config = QUIET | {"Recent.shuffle_ties": False}
    assert compare("Pop,Recent", toy, config_dict=config)["failures"] == {}
    rows = generate_random_interactions(60, 100, 12)
    sorted_baskets = sorted((user, item, index // 4) for index, (user, item, _) in enumerate(rows))
    with pytest.raises(InputError, match="for Recent shuffle_ties was True and is now False"):
        compare("Pop,Recent", write_dataset(sorted_baskets, name="baskets"), config_dict=config)


def test_shared_key_without_effect_on_a_model_is_reported(toy, caplog):
    compare("Pop", toy, config_dict=QUIET | {"learning_rate": 0.5, "checkpoint_dir": "unused"}, run_dir="out")
    assert "no effect on this run of Pop:\n  checkpoint_dir: run_dir is set\n  learning_rate:" in caplog.text
