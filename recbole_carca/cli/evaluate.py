"""`evaluate`"""

import argparse

from recbole_carca.cli.arguments import Commands, add_command, add_property_files, get_property_files
lazy from recbole_carca.inference.evaluate import evaluate_run
lazy from recbole_carca.reporting.run_summary import render_summary


def register_commands(commands: Commands) -> None:
    examples = "--eval_args.mode=uni100 --exclude_seen=false --topk=5,20"
    command = add_command(commands, "evaluate", "Test a saved run under another protocol.", _run_evaluate, examples)
    command.add_argument("run_dir", metavar="RUN_DIR")
    add_property_files(command)
    command.add_argument("--out", metavar="DIR", help="a new directory for result.json and ranks.tsv")


def _run_evaluate(options: argparse.Namespace) -> None:
    print(render_summary(evaluate_run(options.run_dir, get_property_files(options), options.overrides, options.out)))
