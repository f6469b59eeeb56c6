"""The `tune` command."""

import argparse

from recbole_carca.cli.arguments import Commands, add_command, add_run_arguments, get_property_files
lazy from recbole_carca.experiments.tune import tune


def register_commands(commands: Commands) -> None:
    command = add_command(commands, "tune", "Tune a model's hyperparameters.", _run_tune, "--data_path=DIR --epochs=20")
    command.add_argument("--model", "-m", help="(default: CARCA)")
    add_run_arguments(command, "a new directory, or a study's to continue or to share with other workers")
    command.add_argument("--trials", type=int, default=20, metavar="N", help="in the whole study (default: 20)")


def _run_tune(options: argparse.Namespace) -> None:
    files = get_property_files(options)
    result = tune(options.model, options.dataset, files, options.overrides, options.trials, options.run_dir)
    print(f"\nBest of {result['n_trials']} trials: validation {result['valid_metric']} {result['best_valid_score']}")
    print(f"  with {result['best_settings'] or 'the defaults'}; the defaults gave {result['default_valid_score']}")
    print(f"Train and test it with --config_files {result['run_dir']}/best.yaml")
