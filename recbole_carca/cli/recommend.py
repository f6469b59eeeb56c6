"""`recommend`, and the request arguments that `explain` shares."""

import argparse
import csv
from typing import Any

from recbole_carca.cli.arguments import Commands, add_command
from recbole_carca.errors import InputError
from recbole_carca.utils.text import escape_cell
lazy from recbole_carca.config.groups import DialectConfig
lazy from recbole_carca.inference.recommender import Recommender
lazy from recbole_carca.reporting.text import render_table

RUNTIME_EXAMPLES = "--use_gpu=false --gpu_id=1"


def register_commands(commands: Commands) -> None:
    command = add_command(commands, "recommend", "Recommend items from a saved run.", _run_recommend, RUNTIME_EXAMPLES)
    source = add_request_arguments(command)
    source.add_argument("--histories", metavar="FILE", help="an atomic .inter file; each user in it gets a list")
    source.add_argument("--all_users", action="store_true", help="every user of the run")
    command.add_argument("--topk", type=int, default=10, metavar="K", help="items in each list (default: 10)")
    candidates = command.add_mutually_exclusive_group()
    candidates.add_argument("--candidates", **_LIST_OPTIONS, metavar="ID,ID,...", help="rank only these items")
    candidates.add_argument("--only_new_items", action="store_true", help="rank only the --new_items")
    command.add_argument(
        "--where", action="append", default=[], metavar="CONDITION", help="such as brand=Acme or 'price<20'; repeatable"
    )
    command.add_argument(
        "--exclude_seen", type=str.lower, choices=["true", "false"], help="filter seen items (default: as the run)"
    )
    command.add_argument("--format", type=str.lower, choices=["table", "tsv", "json"], default="table")


def add_request_arguments(command: argparse.ArgumentParser) -> argparse._MutuallyExclusiveGroup:
    """Return the group of arguments that give the history."""
    command.add_argument("run_dir", metavar="RUN_DIR")
    command.add_argument("--times", **_LIST_OPTIONS, metavar="TIME,TIME,...", help="one for each of --items")
    command.add_argument("--at", metavar="TIME", help="Unix seconds or an ISO date (default: soon after the history)")
    command.add_argument(
        "--context", action="append", default=[], metavar="FIELD=VALUE", help="one of request_fields; repeatable"
    )
    command.add_argument("--new_items", metavar="FILE", help="an atomic .item file of items to add")
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("--user", action="append", metavar="ID", help="a user of the run; repeatable")
    source.add_argument("--items", **_LIST_OPTIONS, metavar="ID,ID,...", help="a history, oldest first")
    return source


def _parse_list(text: str) -> list[str]:
    return [value.strip() for value in next(csv.reader([text], skipinitialspace=True), []) if value.strip()]


_LIST_OPTIONS: dict[str, Any] = {"type": _parse_list, "action": "extend"}


def parse_request(options: argparse.Namespace) -> dict[str, Any]:
    if invalid_pairs := [pair for pair in options.context if "=" not in pair]:
        raise InputError(f"Write --context {invalid_pairs[0]} as FIELD=VALUE.")
    context = dict(pair.split("=", 1) for pair in options.context)
    if len({name.casefold() for name in context}) < len(options.context):
        raise InputError("--context names a field twice. Give each field one value.")
    if not (options.new_items or context or getattr(options, "histories", None)):
        for key in options.overrides.keys() & DialectConfig.model_fields.keys():
            raise InputError(f"--{key} describes an input file, and there is neither --histories nor --new_items.")
    return {"items": options.items, "times": options.times, "at": options.at, "context": context}


def _run_recommend(options: argparse.Namespace) -> None:
    if options.only_new_items and not options.new_items:
        raise InputError("--only_new_items needs --new_items FILE.")
    request = parse_request(options)
    recommender = Recommender(options.run_dir, options.new_items, options.overrides)
    table = recommender.recommend(
        recommender.users if options.all_users else options.user,
        histories=options.histories,
        topk=options.topk,
        candidates=recommender.new_items if options.only_new_items else options.candidates,
        where=options.where,
        exclude_seen=options.exclude_seen and options.exclude_seen == "true",
        **request,
    )
    if options.format == "json":
        print(table.to_json(orient="records", indent=1))
    elif options.format == "tsv":
        columns = ["user_id", "rank", "item_id", "score"]
        rows = table[columns].astype(str).map(escape_cell).to_numpy()  # unquoted, like atomic files
        print("\n".join(map("\t".join, [columns, *rows])))
    else:
        omitted = ["user_id"] * (options.items is not None) + ["source"] * bool((table["source"] == "model").all())
        print(render_table(table.drop(columns=omitted)))
