"""The `recbole-carca` command: parse, call, print. Heavy imports wait until the arguments are known to be good."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from recbole_carca.cli import compare, convert, evaluate, explain, recommend, search, train, tune
from recbole_carca.cli.arguments import parse_overrides
from recbole_carca.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for invalid input."""
    parser = _build_parser()
    options, rest = parser.parse_known_args(arguments)
    if rest and not options.takes_overrides:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.overrides = parse_overrides(rest)
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="recbole-carca", description="Sequential recommenders that use item attributes and time."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, compare, tune, recommend, explain, evaluate, convert, search):
        module.register_commands(commands)
    return parser
