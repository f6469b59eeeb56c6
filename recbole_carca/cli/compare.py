"""The `compare` command."""

import argparse

from recbole_carca.cli.arguments import Commands, add_command, add_run_arguments, get_property_files
lazy from recbole_carca.experiments.compare import compare
lazy from recbole_carca.reporting.comparison_tables import render_tables


def register_commands(commands: Commands) -> None:
    examples = "--data_path=DIR --epochs=10 --SASRec.n_layers=1"
    command = add_command(commands, "compare", "Compare models under one protocol.", _run_compare, examples)
    command.add_argument(
        "--models", nargs="+", action="extend", metavar="A,B,C", help="(default: `models` in the property files)"
    )
    add_run_arguments(command, "a new directory, or an earlier comparison's to continue")
    command.add_argument("--seeds", type=int, metavar="N", help="runs of each model (default: 1)")
    command.add_argument("--candidates", metavar="MODE,...", help="also test each run under these, such as uni100")
    command.add_argument("--baseline", metavar="MODEL", help="test against this (default: the best on validation)")


def _run_compare(options: argparse.Namespace) -> None:
    flags = {name: getattr(options, name) for name in ("candidates", "baseline") if getattr(options, name)}
    models, files = ",".join(options.models or []), get_property_files(options)
    result = compare(models, options.dataset, files, options.overrides | flags, options.seeds, options.run_dir)
    print(f"\n{render_tables(result, 'terminal')}\nSaved in {result['run_dir']}: open report.html")
    if result["failures"]:
        raise SystemExit(1)
