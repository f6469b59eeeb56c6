"""The `search` command."""

import argparse

from recbole_carca.cli.arguments import Commands, add_command, add_run_arguments, get_property_files, reject_flags
lazy from recbole_carca.reporting.search_tables import render_replay_summary
lazy from recbole_carca.search.methods import PRIMARY_METHOD
lazy from recbole_carca.search.replay.pipeline import replay_search
lazy from recbole_carca.search.session.search_session import SearchSession
lazy from recbole_carca.search.session.terminal import search_in_terminal


def register_commands(commands: Commands) -> None:
    purpose = "Search by rating items, or evaluate search methods."
    examples = "--data_path=DIR --review_field=review --min_history=20"
    search = add_command(commands, "search", purpose, _run_search, examples, page="search.md")
    add_run_arguments(search)
    search.add_argument("--user", metavar="ID", help="start from this user's ratings (default: no ratings)")
    search.add_argument("--query", metavar="WORDS", help="search among items with all these title words or categories")
    mode = search.add_mutually_exclusive_group()
    mode.add_argument("--resume", metavar="RUN_DIR", help="continue an earlier search")
    mode.add_argument(
        "--replay", choices=["static", "interactive", "closed"], help="compare methods on the recorded ratings instead"
    )


def _run_search(options: argparse.Namespace) -> None:
    run_arguments = (options.dataset, get_property_files(options), options.overrides, options.run_dir)
    if options.replay:
        reject_flags("--replay", options, "user", "query")
        result = replay_search(options.replay, *run_arguments)
        print(f"\n{render_replay_summary(result, PRIMARY_METHOD)}")
    elif options.resume:
        reject_flags("--resume", options, "dataset", "config_files", "run_dir", "user", "query")
        search_in_terminal(SearchSession.resume(options.resume, options.overrides))
    else:
        search_in_terminal(SearchSession.start(*run_arguments, user=options.user, query=options.query or ""))
