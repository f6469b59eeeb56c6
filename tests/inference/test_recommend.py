import io
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file

from recbole_carca import InputError
from recbole_carca.inference.recommender import Recommender
from tests.support import (
    DAY,
    ITEM,
    SMALL,
    START,
    TIME,
    USER,
    build_job,
    load_synthetic_tables,
    run_command,
    run_training,
    write_dataset,
)

INTERACTIONS, ITEMS = load_synthetic_tables(240)
CONTEXT_CONFIG = "dataset/synthetic"


def get_history(user):
    return INTERACTIONS[INTERACTIONS[USER] == user].sort_values(TIME, kind="stable")


def write_tsv(table, name):
    table.to_csv(name, sep="\t", index=False)
    return name


@pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM", "SASRec", "SASRecF", "Caser", "Recent"])
def test_scores_and_ranks_match_evaluation(get_run_directory, model):
    run_directory = get_run_directory(model, CONTEXT_CONFIG)
    job = build_job(model, "synthetic", [run_directory / "config.yaml"])
    job.model.load_state_dict(load_file(run_directory / "model.safetensors"))
    ranks = pd.read_csv(run_directory / "ranks.tsv", sep="\t", index_col="user_id")["rank"]
    recommender = Recommender(run_directory)
    for row in (0, 7, 100):
        user = recommender.users[row]
        history, target = get_history(user)[:-1], get_history(user).iloc[-1]
        request = {"at": target[TIME], "context": {"device": target["device:token"]}, "topk": 500}
        actual = recommender.recommend(histories=write_tsv(history[::-1], "history.inter"), **request)
        with torch.no_grad():
            expected = job.model.eval().full_sort_predict(job.test[row : row + 1])[0]
        np.testing.assert_allclose(
            actual["score"], expected[job.test.token2id("item_id", list(actual["item_id"]))], atol=1e-5
        )
        assert (
            set(actual["item_id"]) == set(ITEMS[ITEM]) - set(history[ITEM]) and actual["score"].is_monotonic_decreasing
        )
        assert model == "Recent" or actual.set_index("item_id")["rank"][target[ITEM]] == ranks[user]


@pytest.mark.parametrize("model", ["CARCA", "CTA"])
def test_history_sources_give_equal_recommendations(get_run_directory, model):
    recommender, interactions = Recommender(get_run_directory(model)), get_history("u005")
    stored = recommender.recommend("u005")
    frame = pd.DataFrame(
        {"User_ID": "u005", "item_id": interactions[ITEM], "timestamp": pd.to_datetime(interactions[TIME], unit="s")}
    )
    in_milliseconds = write_tsv(interactions.assign(**{TIME: interactions[TIME] * 1000}), "ms.inter")
    for histories in (frame, in_milliseconds):
        assert_frame_equal(recommender.recommend(histories=histories), stored)
    listed = recommender.recommend(items=list(interactions[ITEM]), times=list(interactions[TIME]))
    assert_frame_equal(listed.assign(user_id="u005"), stored)
    batched = recommender.recommend(recommender.users)
    assert_frame_equal(batched[batched["user_id"] == "u005"].reset_index(drop=True), stored, atol=1e-5)


def test_history_file_replaces_stored_history(get_run_directory):
    recommender, other = Recommender(get_run_directory("CARCA")), get_history("u009")
    replaced = recommender.recommend(histories=write_tsv(other.assign(**{USER: "u005"}), "h.inter"))
    assert_frame_equal(replaced.assign(user_id="u009"), recommender.recommend("u009"))


def test_request_time_formats_are_equivalent(get_run_directory):
    recommender, request_time = Recommender(get_run_directory("CARCA")), datetime(2031, 3, 4, 18, tzinfo=UTC)
    expected = recommender.recommend("u001", at=request_time.timestamp())
    formats = ["2031-03-04T18:00", "2031-03-04 19:00:00+01:00", "2031-03-04T18:00Z", f"{request_time.timestamp():.0f}"]
    for at in (*formats, request_time, np.datetime64("2031-03-04T18:00")):
        assert_frame_equal(recommender.recommend("u001", at=at), expected)
    assert not recommender.recommend("u001", at=request_time + timedelta(hours=9))["score"].equals(expected["score"])


@pytest.mark.parametrize("at", ["03/04/2031", "20310304", "19300", "soon", "nan"])
def test_ambiguous_request_time_is_rejected(get_run_directory, at):
    with pytest.raises(InputError, match="Cannot read the time"):
        Recommender(get_run_directory("CARCA")).recommend("u001", at=at)


def test_interactions_after_request_time_are_excluded(get_run_directory):
    recommender, interactions = Recommender(get_run_directory("CARCA")), get_history("u005")
    at = interactions[TIME].iloc[3]
    assert_frame_equal(
        recommender.recommend("u005", at=at), recommender.recommend(histories=write_tsv(interactions[:4], "h"), at=at)
    )


def test_time_of_day_is_ignored_for_whole_day_data():
    interactions = INTERACTIONS[INTERACTIONS[USER] < "u020"].assign(**{TIME: lambda table: table[TIME] // DAY * DAY})
    recommender = Recommender(run_training("CARCA", write_dataset(interactions), epochs=1, **SMALL)["run_dir"])
    assert_frame_equal(*(recommender.recommend("u001", at=at) for at in ("2030-01-01", "2030-01-01T13:30")))


def test_unknown_ids_are_logged_and_empty_history_falls_back_to_popularity(get_run_directory, log_text):
    recommender = Recommender(get_run_directory("CARCA"))
    assert_frame_equal(recommender.recommend(items=["i001", "nope"]), recommender.recommend(items=["i001"]))
    assert "1 unknown item, left out of the history: 'nope'" in log_text()
    counts = INTERACTIONS.sort_values(TIME).groupby(USER).head(-2)[ITEM].value_counts()
    for request in ({"user": "stranger"}, {"items": []}, {"items": ["nope"]}):
        actual = recommender.recommend(**request)
        assert list(actual["score"]) == list(counts[:10]) == list(counts[actual["item_id"]])
        assert set(actual["source"]) == {"popular"}
    assert "'stranger'" in log_text() and "get the most popular items" in log_text()
    mixed = recommender.recommend(["u001", "stranger", "u002"], topk=1)
    assert mixed[["user_id", "source"]].values.tolist() == [
        ["u001", "model"],
        ["stranger", "popular"],
        ["u002", "model"],
    ]


def test_candidate_filters_preserve_scores(get_run_directory):
    recommender, items = Recommender(get_run_directory("CARCA")), ITEMS.set_index(ITEM)
    unfiltered = recommender.recommend("u001", topk=500, exclude_seen=False).set_index("item_id")
    assert len(unfiltered) == len(items) and (unfiltered["title"] == items["title:token_seq"][unfiltered.index]).all()
    category, tag = items["category:token"].iloc[0], items["tags:token_seq"].iloc[0].split()[0]
    expected_masks = {
        (f"CATEGORY={category.upper()}", "price<30"): (items["category:token"] == category)
        & (items["price:float"] < 30),
        (f"tags != {tag}",): ~items["tags:token_seq"].fillna("").str.contains(tag),
    }
    for where, mask in expected_masks.items():
        actual = recommender.recommend("u001", topk=500, exclude_seen=False, where=where).set_index("item_id")
        assert set(actual.index) == set(items.index[mask]) and actual["score"].equals(unfiltered["score"][actual.index])
    seen = get_history("u001")[ITEM].iloc[0]
    unseen = min(set(items.index) - set(get_history("u001")[ITEM]))
    assert list(recommender.recommend("u001", candidates=[seen, unseen, "nope"])["item_id"]) == [unseen]


@pytest.mark.parametrize("model", ["CARCA", "CTA", "AttentionRBM"])
def test_new_item_scores_like_known_cold_item(model):
    interactions = INTERACTIONS[INTERACTIONS[USER] < "u030"]
    cold = min(set(ITEMS.dropna()[ITEM]) - set(interactions[ITEM]))
    last = interactions.iloc[[0]].assign(**{ITEM: cold, TIME: interactions[TIME].max()})
    run_directory = run_training(model, write_dataset(pd.concat([interactions, last]), ITEMS), epochs=1, **SMALL)[
        "run_dir"
    ]
    duplicate = ITEMS[ITEMS[ITEM] == cold].assign(**{ITEM: "007"})
    before = Recommender(run_directory).recommend("u003", topk=500).set_index("item_id")["score"]
    recommender = Recommender(run_directory, write_tsv(pd.concat([duplicate, ITEMS[ITEMS[ITEM] == cold]]), "new.item"))
    after = recommender.recommend("u003", topk=500).set_index("item_id")["score"]
    assert recommender.new_items == ["007"]
    np.testing.assert_allclose(after[[*before.index, "007"]], [*before, before[cold]], atol=1e-5)
    as_history = (recommender.recommend(items=[item], exclude_seen=False, topk=500) for item in ("007", cold))
    np.testing.assert_allclose(
        *(actual.set_index("item_id")["score"].drop(["007", cold]).sort_index() for actual in as_history), atol=1e-5
    )


def test_new_item_has_only_content_similarity(get_run_directory):
    new = pd.concat([ITEMS.iloc[[5]].assign(**{ITEM: "a"}), pd.DataFrame({ITEM: ["b"], "title:token_seq": ["Kayak"]})])
    recommender = Recommender(get_run_directory("CARCA"), write_tsv(new, "new.item"))
    duplicate, original, other = (recommender.explain(items=["i005"], item=item).parts for item in ("a", "i005", "b"))
    assert duplicate["likeness"] == pytest.approx(original["likeness"]) and duplicate["likeness"] != other["likeness"]
    assert duplicate["popularity"] == duplicate["neighbours"] == 0


def test_new_items_read_adjacent_vector_file(get_run_directory):
    new = ITEMS.dropna().head(3).assign(**{ITEM: ["a", "b", "c"]})
    vectors = np.array([cell.split() for cell in new["vector:float_seq"]], dtype=float)
    inline, separate = write_tsv(new, "inline.item"), write_tsv(new.drop(columns="vector:float_seq"), "apart.item")

    def compute_scores(file):
        return Recommender(get_run_directory("CARCA"), file).recommend("u003", candidates=["a", "b", "c"])["score"]

    assert not np.allclose(compute_scores(separate), compute_scores(inline))
    np.savez("apart.vector.npz", ids=["c", "b", "a"], vectors=vectors[::-1])
    np.testing.assert_allclose(compute_scores(separate), compute_scores(inline), atol=1e-6)
    np.savez("apart.vector.npz", ids=["x", "y", "z"], vectors=vectors)
    with pytest.raises(InputError, match="needs the ids of apart"):
        compute_scores(separate)


def test_builtin_models_reject_unsupported_requests(get_run_directory):
    assert len(Recommender(get_run_directory("BPR")).recommend("u001")) == 10
    for model, message in (("BPR", "needs a known user"), ("Caser", "needs known users")):
        with pytest.raises(InputError, match=message):
            Recommender(get_run_directory(model, CONTEXT_CONFIG)).recommend(items=["i001"])
    with pytest.raises(InputError, match="New items need"):
        Recommender(get_run_directory("BPR"), write_tsv(ITEMS, "new.item"))


def test_loading_preserves_global_random_state(get_run_directory):
    run_directory = get_run_directory("CARCA")
    draws = []
    for load in (lambda: None, lambda: Recommender(run_directory)):
        torch.manual_seed(5), np.random.seed(5), load()
        draws.append((torch.rand(1).item(), np.random.random()))
    assert draws[0] == draws[1]


def test_output_formats_keep_ids_as_strings(capsys):
    interactions = [
        (f"0{user}", f"00{(user + step) % 9}", START + step * DAY) for user in range(6) for step in range(5)
    ]
    items = {ITEM: [f"00{item}" for item in range(9)], "title:token": [f"1e{item}\x1b[2J" for item in range(9)]}
    run_directory = run_training("CARCA", write_dataset(interactions, items), epochs=1, **SMALL)["run_dir"]
    expected, printed = Recommender(run_directory).recommend("01", topk=3), {}
    for output_format in ("tsv", "json", "table"):
        assert run_command("recommend", run_directory, "--user=01", "--topk=3", f"--format={output_format}") == 0
        printed[output_format] = capsys.readouterr().out
    assert [line.split("\t")[:3] for line in printed["tsv"].splitlines()] == [
        ["user_id", "rank", "item_id"], *expected[["user_id", "rank", "item_id"]].astype(str).values.tolist()
    ]  # fmt: skip
    assert [row["item_id"] for row in json.loads(printed["json"])] == list(expected["item_id"])
    assert printed["table"].splitlines()[2].split()[:3] == ["01", "1", expected["item_id"][0]]
    assert "\x1b" not in printed["table"] + printed["json"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--user=u001", "--topk=0"], "topk=0"),
        (["--user=u001", "--where=prise<3"], "nearest is 'price'"),
        (["--user=u001", "--where=price<cheap"], "needs a number"),
        (["--user=u001", "--where=category=nothing"], "Unknown value"),
        (["--user=u001", "--candidates=nope"], "No item is left"),
        (["--user=u001", "--context=place=home"], "request_fields"),
        (["--user=u001", "--hidden_size=8"], "other keys are fixed"),
        (["--items=i001,i002", "--times=2024-01-01"], "one for each"),
        (["--histories=nowhere.inter"], "no file nowhere.inter"),
        (["--user=u001", "--encoding=cp1252"], "--encoding describes an input file"),
        (["--user=u001", "--context=a=1", "--context=A=2"], "names a field twice"),
        (["--histories=bad.inter"], "bad.inter, line 3"),
    ],
)
def test_invalid_request_exits_with_status_2(get_run_directory, capsys, arguments, message):
    Path("bad.inter").write_text(f"{USER}\t{ITEM}\t{TIME}\nu\ti001\t{START}\nu\ti002\t\n")
    assert run_command("recommend", get_run_directory("CARCA"), *arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("first_day", [0, 19_000])
def test_numeric_times_use_time_unit_of_run(first_day):
    interactions = INTERACTIONS[INTERACTIONS[USER] < "u030"].assign(
        **{TIME: lambda rows: first_day + (rows[TIME] - START) // DAY}
    )
    recommender = Recommender(
        run_training("CTA", write_dataset(interactions), epochs=1, time_unit="days", **SMALL)["run_dir"]
    )
    history = interactions[interactions[USER] == "u003"].sort_values(TIME, kind="stable")
    at = history[TIME].max() + 3
    expected = recommender.recommend("u003", at=datetime.fromtimestamp(at * DAY, UTC))["score"]
    listed = {"items": list(history[ITEM]), "times": list(history[TIME])}
    for source in ({"user": "u003"}, {"histories": history}, {"histories": write_tsv(history, "h.inter")}, listed):
        np.testing.assert_allclose(recommender.recommend(**source, at=at)["score"], expected, atol=1e-5)


def test_dataframe_accepts_milliseconds_and_float_ids():
    interactions = pd.DataFrame(
        [(user, (user + step) % 9, START + step * DAY) for user in range(20) for step in range(5)]
    )
    recommender = Recommender(
        run_training("CARCA", write_dataset(interactions.values.tolist()), epochs=1, **SMALL)["run_dir"]
    )
    history = (interactions[interactions[0] == 3] * [1.0, 1.0, 1000]).set_axis(
        ["User_ID", "item_id", "timestamp"], axis=1
    )
    assert_frame_equal(recommender.recommend(histories=history), recommender.recommend("3"))


def test_spelling_variants_are_matched_and_unknown_values_logged(get_run_directory, log_text):
    new = {ITEM: ["a", "b", "c"], "category:token": ["tent", "Tent", "kayak"]}
    new["tags:token_seq"] = ["light red", "Light,red", "light red"]
    recommender = Recommender(get_run_directory("CARCA", CONTEXT_CONFIG), write_tsv(pd.DataFrame(new), "new.item"))
    scores = recommender.recommend("u003", candidates=["a", "b", "c"]).set_index("item_id")["score"]
    assert scores["a"] == pytest.approx(scores["b"]) != scores["c"]
    assert "category: 1 values not seen in training count as missing: 'kayak'" in log_text()
    history = get_history("u003")
    upper_case = history.assign(**{"action:token": history["action:token"].str.upper()})
    assert_frame_equal(recommender.recommend(histories=upper_case), recommender.recommend(histories=history))


def test_excluding_absent_value_excludes_nothing(get_run_directory):
    recommender = Recommender(get_run_directory("CARCA"))
    assert_frame_equal(recommender.recommend("u003", where="tags!=used"), recommender.recommend("u003"))


def test_dialect_flags_apply_to_history_file(get_run_directory, capsys):
    Path("h.inter").write_text('user_id:token,item_id:token\n12" pan,i001\n', encoding="utf-16")
    arguments = ["recommend", get_run_directory("CARCA"), "--histories=h.inter", "--format=tsv"]
    assert run_command(*arguments) == 2
    assert run_command(*arguments, "--field_separator=,", "--encoding=utf-16") == 0
    assert capsys.readouterr().out.splitlines()[1].startswith('12" pan\t1\t')


def test_repeated_user_flags_accumulate(get_run_directory, capsys):
    assert run_command("recommend", get_run_directory("CARCA"), "--user=u001", "--user=u002", "--format=json") == 0
    assert {row["user_id"] for row in json.loads(capsys.readouterr().out)} == {"u001", "u002"}


def test_closed_pipe_exits_without_traceback(get_run_directory):
    arguments = [
        sys.executable,
        "-m",
        "recbole_carca",
        "recommend",
        get_run_directory("CARCA"),
        "--all_users",
        "--format=tsv",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "Broken pipe" not in process.stderr.read()
    assert process.returncode == 141


def test_default_request_time_is_first_quartile_gap_after_history(get_run_directory):
    gaps = INTERACTIONS.sort_values(TIME).groupby(USER)[TIME].apply(lambda times: times.diff()[1:-2])
    recommender, default_time = (
        Recommender(get_run_directory("CTA")),
        get_history("u003")[TIME].max() + gaps.quantile(0.25, "lower"),
    )
    default, explicit, now = (
        recommender.explain("u003", item="i006", at=at).parts for at in (None, default_time, datetime.now())
    )
    assert default["network"] == explicit["network"] != now["network"]


def test_tsv_outputs_have_no_formula_and_can_be_joined(capsys):
    ids = ["=2+2", "@SUM(A1)", "+A1", "-A1", '"=1+1"', "'=2+2", "-7", "plain"]
    rows = [(ids[user], ids[(user + step) % 8], START + step * DAY) for user in range(8) for step in range(5)]
    run_directory = run_training("CARCA", write_dataset(rows), epochs=1, **SMALL)["run_dir"]
    assert run_command("recommend", run_directory, "--all_users", "--format=tsv") == 0
    expected = {f"'{token}" for token in ids[:6]} | {"-7", "plain"}
    for text in (capsys.readouterr().out, Path(run_directory, "ranks.tsv").read_text()):
        table = pd.read_csv(io.StringIO(text), sep="\t", dtype=str)
        assert set(table["user_id"]) == set(table["item_id"]) == expected


def test_control_characters_in_user_break_no_tsv_row(get_run_directory, capsys):
    assert run_command("recommend", get_run_directory("CARCA"), "--user=a\tb\nc", "--topk=1", "--format=tsv") == 0
    _, row = capsys.readouterr().out.splitlines()
    assert row.split("\t")[:2] == [r"a\tb\nc", "1"]


@pytest.mark.parametrize(
    ("model", "argument", "message"),
    [
        ("CARCA", "--checkpoint_dir=saved", "saved run: checkpoint_dir"),
        ("CARCA", "--state=debug", "saved run: state"),
        ("CARCA", "--show_progress=true", "saved run: show_progress"),
        ("SASRec", "--at=2030-01-01", "does not use the request time"),
        ("SASRec", "--context=device=phone", "`context` has no effect"),
    ],
)
def test_unused_argument_is_reported(get_run_directory, log_text, model, argument, message):
    assert run_command("recommend", get_run_directory(model, CONTEXT_CONFIG), "--user=u001", argument) == 0
    assert message in log_text()


def test_data_path_is_reported_as_unused(get_run_directory, caplog):
    recommender = Recommender(get_run_directory("CARCA"), config_dict={"data_path": "moved"})
    assert len(recommender.recommend("u001")) == 10
    assert "No effect on this use of a saved run: data_path" in caplog.text
