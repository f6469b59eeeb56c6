"""The `train` command."""

import argparse
from pathlib import Path

from recbole_carca.cli.arguments import Commands, add_command, add_run_arguments, get_property_files, reject_flags
lazy from recbole_carca.artifacts.checkpoint import Checkpoint
lazy from recbole_carca.distributed import get_distributed_context
lazy from recbole_carca.reporting.run_summary import render_summary
lazy from recbole_carca.training.pipeline import resume_run, run_recbole


def register_commands(commands: Commands) -> None:
    examples = "--data_path=DIR --epochs=10 --eval_args.mode=uni100"
    train = add_command(commands, "train", "Train and evaluate one model.", _run_train, examples)
    train.add_argument(
        "--model", "-m", help="CARCA (the default), CTA, AttentionRBM, or a model of RecBole's such as SASRec"
    )
    add_run_arguments(train)
    train.add_argument("--resume", metavar="RUN_DIR", help="finish an interrupted run")
    train.add_argument("--nproc", type=int, metavar="N", help="data-parallel processes: GPUs, or groups of cores")


def _run_train(options: argparse.Namespace) -> None:
    notice = ""
    if options.resume is not None:
        is_finished = not Checkpoint(Path(options.resume).expanduser()).exists()
        reject_flags("--resume", options, "config_files", "run_dir", "nproc")
        names = {name: getattr(options, name) for name in ("model", "dataset") if getattr(options, name)}
        result = resume_run(options.resume, options.overrides | names)
        if is_finished:
            notice = f"\n\nThe run in {result.pop('run_dir')} is already finished. Nothing was trained."
    else:
        files, nproc = get_property_files(options), 1 if options.nproc is None else options.nproc
        result = run_recbole(
            options.model, options.dataset, files, options.overrides, run_dir=options.run_dir, nproc=nproc
        )
    if not get_distributed_context().rank:
        print(f"\n{render_summary(result)}{notice}")
