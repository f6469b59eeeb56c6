"""The terminal interface of a search session."""

import io
import shlex
import shutil
import sys
from contextlib import suppress

import pandas as pd

from recbole_carca.errors import InputError
from recbole_carca.reporting.text import render_table
from recbole_carca.search.session.search_session import SearchSession
from recbole_carca.utils.text import sanitize_text, truncate_text

_HELP = """\
  NUMBER RATING [REVIEW]   rate an item from {scale.lowest:g} to {scale.highest:g}, as in: 2 {scale.highest:g} loved it
  Enter                    next round
  search [WORDS]           change the query
  list, help, quit         each rating is saved as you enter it"""
_FIXED_WIDTH = 31  # the numeric columns and the column separators


def search_in_terminal(session: SearchSession) -> None:
    """Read commands from standard input until `quit`, the end of input or Ctrl-C."""
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # invalid input bytes and unencodable titles must not raise
    if sys.stdin.isatty():
        with suppress(ImportError):  # Windows has built-in line editing
            import readline  # noqa: F401  (importing it gives input() arrow keys and long lines)
    try:
        print(f"\n{_HELP.format(scale=session.scale)}")
        if session.shown:
            _print_round(session)
        else:
            _print_next_round(session)
        while (line := input("> ").strip()).casefold() not in ("q", "quit", "exit"):
            try:
                _execute_command(session, line)
            except InputError as error:
                print(error)
    except EOFError:
        pass
    finally:
        command = f"recbole-carca search --resume {shlex.quote(str(session.run_dir))}"
        print(f"\nRatings saved: {len(session.ratings)}. To continue: {command}")


def _execute_command(session: SearchSession, line: str) -> None:
    match line.casefold().split(maxsplit=1):
        case []:
            _print_next_round(session)
        case ["search", *words]:
            session.set_query("".join(words))
            _print_next_round(session)
        case ["list"]:
            _print_round(session)
        case ["help" | "?"]:
            print(_HELP.format(scale=session.scale))
        case _:
            _rate_item(session, line)


def _rate_item(session: SearchSession, line: str) -> None:
    try:
        number_text, rating_text, *review = line.split(maxsplit=2)
        number, rating = int(number_text), float(rating_text.replace(",", "."))
    except ValueError:
        raise InputError(f"Type an item's number and a rating, as in: 1 {session.scale.highest:g}. Or: help.") from None
    if not 1 <= number <= len(session.shown):
        raise InputError(f"There is no number {number} among the {len(session.shown)} items shown.")
    item = session.shown[number - 1]
    session.rate(item.item_id, rating, "".join(review))
    note = (
        " The review is stored, but this model does not use review text." if review and not session.uses_reviews else ""
    )
    print(f"Saved {rating:g} for {_format_cell(item.title, 60)}.{note}")


def _print_next_round(session: SearchSession) -> None:
    if session.next_round():
        _print_round(session)
    else:
        print("You have seen every item that matches. Change the query with: search WORDS")


def _print_round(session: SearchSession) -> None:
    width = max(shutil.get_terminal_size().columns - _FIXED_WIDTH, 30)
    title_width = min(max((len(item.title) for item in session.shown), default=0), width * 3 // 5)
    rows = [
        [
            str(number),
            _format_cell(item.title, title_width),
            _format_cell(item.attributes, width - title_width),
            "" if item.predicted_rating is None else f"{item.predicted_rating:.1f}",
            f"{session.ratings[item.item_id]:g}" if item.item_id in session.ratings else "",
        ]
        for number, item in enumerate(session.shown, start=1)
    ]
    query_suffix = f" for {session.query!r}" if session.query else ""
    print(f"\nRound {session.rounds}, with {session.remaining:,} more items{query_suffix}")
    print(render_table(pd.DataFrame(rows, columns=["", "Item", "Attributes", "Predicted", "Rating"])))


def _format_cell(text: str, width: int) -> str:
    return truncate_text(sanitize_text(text), width)
