"""Search sessions, through the Python API and the terminal."""

import io
import json
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

from recbole_carca import InputError, SearchSession
from recbole_carca.cli.main import main
from recbole_carca.search.engine import SearchEngine
from recbole_carca.search.methods import COMPARED_METHODS
from tests.search.synthetic_data import (
    GENRE,
    RATING,
    TITLE,
    build_tables,
    build_user_batch,
    get_genre,
    write_synthetic_dataset,
)
from tests.support import ITEM, ROOT, USER, write_dataset

SESSION_PATH = Path("mine/session.jsonl")
REVIEW_CONFIG = {"review_field": "review", "review_size": 8}


def start_session(user=None, query="", **config):
    return SearchSession.start(write_synthetic_dataset(), config_dict=config, run_dir="mine", user=user, query=query)


def get_ids(suggestions):
    return [item.item_id for item in suggestions]


@pytest.fixture
def run_terminal(monkeypatch, capsys):
    """Return a function that runs the command with `lines` as standard input, and returns its output."""

    def run(lines, *arguments):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        assert main(["search", *arguments]) == 0
        return capsys.readouterr().out

    return run


# The first three rounds show 15 of the 20 metal items, and the fourth shows 4 of the other 5.
@pytest.mark.parametrize(("preferred_genre", "min_count"), [("jazz", 5), ("metal", 4)])
def test_cold_start_ratings_change_recommendations(preferred_genre, min_count):
    session = start_session(topk=6, population=20)
    for _ in range(3):
        for item in session.next_round():
            session.rate(item.item_id, 5 if get_genre(item.item_id) == preferred_genre else 1)
    shown = session.next_round()
    assert Counter(map(get_genre, get_ids(shown)))[preferred_genre] >= min_count  # 1.5 at the catalog's base rate
    predictions = [item.predicted_rating for item in shown]
    assert predictions == sorted(predictions, reverse=True) and 1 <= predictions[-1] < predictions[0] <= 5


def test_known_user_gets_preferred_genres_without_repeats():
    interactions, _ = build_tables()
    user_ratings = interactions[interactions[USER] == "u03"]
    preferred_genres = user_ratings.groupby(user_ratings[ITEM].map(get_genre))[RATING].mean().nlargest(2).index
    session = start_session("u03")
    rounds = list(iter(session.next_round, []))
    assert all(get_genre(item) in preferred_genres for item in get_ids(rounds[0]))
    shown = [item for suggestions in rounds for item in get_ids(suggestions)]
    assert sorted([*shown, *user_ratings[ITEM]]) == [f"i{number:02}" for number in range(80)]
    assert (session.remaining, session.rounds) == (0, len(rounds))


@pytest.mark.parametrize("method", COMPARED_METHODS)
def test_every_method_handles_cold_start_and_query_change(method):
    session = start_session(method=method, epochs=1)
    shown = []
    for query in ("", "", "", "jazz"):
        if query:
            session.set_query(query)
        shown.append(get_ids(session.next_round()))
        session.rate(shown[-1][0], 1)
    assert len({*shown[0], *shown[1], *shown[2]}) == 30
    assert list(map(get_genre, shown[3])) == ["jazz"] * 10


def test_query_selects_candidates_and_resets_shown_items():
    session = start_session(query="JAZZ", topk=30)
    jazz = get_ids(session.next_round())
    assert len(jazz) == 20 and set(map(get_genre, jazz)) == {"jazz"} and session.next_round() == []
    session.rate(jazz[0], 4)
    session.set_query("genre:jazz")
    assert set(get_ids(session.next_round())) == set(jazz[1:])


def test_resume_restores_ratings_query_and_round(monkeypatch):
    session = start_session("u00", "calm", topk=3)
    first = session.next_round()
    session.rate(first[0].item_id, 2)
    session.rate(first[0].item_id, 4.5, 'better "now"\n\u2028é')
    session.rate(first[1].item_id, 1)
    monkeypatch.chdir("mine")  # the data is no longer under the working directory
    resumed = SearchSession.resume(".")
    assert resumed.ratings == {first[0].item_id: 4.5, first[1].item_id: 1}
    assert (resumed.query, resumed.rounds, resumed.shown, resumed.remaining) == ("calm", 1, first, session.remaining)
    assert resumed.next_round() == session.next_round()  # the replaced rating makes both sessions refit


def test_resume_accepts_new_data_path():
    start_session().rate("i01", 5)
    Path("dataset").rename("elsewhere")
    with pytest.raises(InputError, match="--data_path"):
        SearchSession.resume("mine")
    assert SearchSession.resume("mine", {"data_path": "elsewhere"}).ratings == {"i01": 5}


@pytest.mark.parametrize(("truncated_bytes", "expected"), [(1, ["i01", "i02"]), (2, ["i01"]), (40, ["i01"])])
def test_truncated_last_line_preserves_earlier_ratings(truncated_bytes, expected):
    session = start_session()
    session.rate("i01", 5)
    session.rate("i02", 3)
    SESSION_PATH.write_bytes(SESSION_PATH.read_bytes()[:-truncated_bytes])
    SearchSession.resume("mine").rate("i03", 1)
    assert list(SearchSession.resume("mine").ratings) == [*expected, "i03"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "line 1: the format is 2.*Upgrade"),
        ('"rating": 5.0', '"rating": ', "line 3: .*Correct or remove"),
        ('"rating": 5.0', '"rating": NaN', "line 3: .*Correct or remove"),
        ('"rating": 5.0', '"rating": 50', "line 3: 50.0 is not a rating"),
        ('"i01"', '"gone"', "line 3: There is no item 'gone'"),
    ],
)
def test_corrupt_session_file_error_names_line(old, new, message):
    start_session().rate("i01", 5)
    SESSION_PATH.write_text(SESSION_PATH.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"session.jsonl, {message}"):
        SearchSession.resume("mine")


def test_invalid_input_leaves_session_unchanged():
    session = start_session()
    before = SESSION_PATH.read_bytes()
    for arguments in [("i01", 6), ("i01", float("nan")), ("i01", "good"), ("nothing", 3), ("i01", 3, "x" * 20_001)]:
        with pytest.raises(InputError):
            session.rate(*arguments)
    with pytest.raises(InputError, match="nearest is 'jazz'"):
        session.set_query("jaz")
    with pytest.raises(InputError, match="--resume"):
        start_session()
    assert (SESSION_PATH.read_bytes(), session.ratings, session.query) == (before, {}, "")


def test_interrupted_round_does_not_duplicate_feedback(monkeypatch):
    session, apply_feedback = start_session("u00"), SearchEngine.apply_feedback
    session.rate(session.next_round()[0].item_id, 5)

    def apply_and_interrupt(*arguments):
        apply_feedback(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SearchEngine, "apply_feedback", apply_and_interrupt)
        session.next_round()
    resumed = SearchSession.resume("mine")
    assert session.next_round() == resumed.next_round()


def test_review_moves_embedding_toward_similar_items():
    interactions, items = build_tables()
    interactions["review:token_seq"] = (interactions[ITEM].map(get_genre) + " ") * 30
    text = build_user_batch(write_dataset(interactions, items), [0], **REVIEW_CONFIG)[0].features.text
    before, metal = text.embeddings.clone(), text.embeddings[2::4].mean(0)
    assert before.min() == 0 and before.max() == 1
    text.apply_review(0, "Metal!")
    assert torch.dist(text.embeddings[0], metal) < 0.7 * torch.dist(before[0], metal)
    assert torch.equal(text.embeddings[1:], before[1:])
    text.apply_review(0, "unheard-of words")
    assert torch.equal(text.embeddings, before)


def test_review_affects_model_and_persists_on_resume():
    dataset, rounds = write_synthetic_dataset(), {}
    for review in ("", "metal masterpiece"):
        session = SearchSession.start(dataset, config_dict=REVIEW_CONFIG)
        session.rate("i00", 5, review)
        session.rate("i01", 1)
        resumed = SearchSession.resume(session.run_dir)
        rounds[review] = session.next_round()
        assert session.uses_reviews and resumed.next_round() == rounds[review]
    assert rounds[""] != rounds["metal masterpiece"]


def test_terminal_commands(run_terminal):
    lines = [
        "1 5 loved it",
        "2 1,5",
        "11 3",
        "1 9",
        "hello",
        "search jaz",
        "",
        "Search folk",
        "1 4",
        "help",
        "quit",
        "2 2",
    ]
    output = run_terminal(lines, "-d", write_synthetic_dataset(), "--run_dir", "mine")
    for message in ("does not use review text", "no number 11", "9.0 is not a rating", "Or: help", "nearest is 'jazz'"):
        assert message in output
    # The path is absolute, so that the command works from any directory.
    resume_command = shlex.join(["recbole-carca", "search", "--resume", str(Path.cwd() / "mine")])
    assert "Round 3, with" in output and f"Ratings saved: 3. To continue: {resume_command}\n" in output
    ratings = [entry for entry in map(json.loads, SESSION_PATH.read_text().splitlines()) if entry["entry"] == "rating"]
    assert [(entry["rating"], entry["review"]) for entry in ratings] == [(5, "loved it"), (1.5, ""), (4, "")]

    resumed_output = run_terminal(["2 3"], "--resume", "mine")  # the input ends without a quit
    assert (
        "Round 3, with" in resumed_output and "Round 4" not in resumed_output and "Ratings saved: 4" in resumed_output
    )
    assert f"Album {int(ratings[-1]['item_id'][1:])} " in resumed_output


def test_keyboard_interrupt_prints_resume_command(monkeypatch, capsys):
    lines = ["1 5"]

    def read_or_interrupt(prompt):
        if not lines:
            raise KeyboardInterrupt
        return lines.pop()

    monkeypatch.setattr("builtins.input", read_or_interrupt)
    assert main(["search", "-d", "synthetic", "--run_dir", "my search"]) == 130
    *_, flag, directory = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert flag == "--resume" and Path(directory).samefile("my search")
    assert list(SearchSession.resume(directory).ratings.values()) == [5]


def test_killed_process_preserves_confirmed_ratings():
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from recbole_carca.cli.main import main; main()"
    command = [sys.executable, "-u", "-c", code, "search", "-d", "synthetic", "--run_dir", "mine"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"1 5 caf\xe9\n\n3 2\n")  # not UTF-8
        process.stdin.flush()
        confirmed = any(b"Saved 2" in line for line in process.stdout)
        process.kill()
    assert confirmed and list(SearchSession.resume("mine").ratings.values()) == [5, 2]


def test_terminal_output_is_sanitized(run_terminal):
    interactions, items = build_tables()
    items[TITLE] = "\x1b[2J\x9b\u202e{0}%s" + items[TITLE]
    items[GENRE] += " \x1b]0;title\x07"
    output = run_terminal(["1 5", "search \x1b[2Jx"], "-d", write_dataset(interactions, items))
    assert "{0}%sAlbum" in output and output.replace("\n", "").isprintable()
