"""Train several models under one protocol, and report how they differ."""

import shutil
from collections.abc import Mapping, Sequence
from logging import getLogger
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recbole_carca.artifacts.checkpoint import Checkpoint
from recbole_carca.artifacts.result_files import validate_run_files
from recbole_carca.artifacts.run_directory import RunDirectory, read_config, validate_data_unchanged
from recbole_carca.config.recbole_config import Config
from recbole_carca.config.run_config import describe_differences
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.errors import InputError
from recbole_carca.evaluation.negative_sampling import validate_catalog_size
from recbole_carca.experiments.data_cache import DataCache
from recbole_carca.experiments.plan import Experiment, describe_config_changes, read_experiment, validate_comparable
from recbole_carca.experiments.summary import Run, summarize_runs
from recbole_carca.inference.evaluate import evaluate_run
from recbole_carca.reporting.comparison_page import render_comparison_page
from recbole_carca.reporting.comparison_tables import render_csv, render_tables
from recbole_carca.training.pipeline import resume_run, start_run

_HINT = "To train again, remove that directory or use a new --run_dir."

logger = getLogger(__name__)


def compare(
    models: str | Sequence[str] | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    run_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Train and test each model with each seed, and write the tables and report.html.

    Args:
        models: names of models, of property files, or of entries under `models` in the files. By default all those.
        dataset, config_file_list, config_dict: as for `run_recbole`. A key applies to each model that has it, and
            one named like "SASRec.n_layers" to that model alone.
        seeds: the number of seeds, counted up from `seed`. By default 1.
        run_dir: a new directory, or that of an earlier comparison, whose runs are then reused or resumed.

    Returns:
        The content of results.json, with `run_dir`. `failures` maps each failed run to its error message.

    Raises:
        InputError: a file or a config value is invalid, or no run succeeded.
    """
    arguments = {key: value for key, value in (("dataset", dataset), ("seeds", seeds)) if value is not None}
    experiment = read_experiment(models, config_file_list or [], {**(config_dict or {}), **arguments})
    config = experiment.entries[0].config
    name = f"compare-{Path(config.data.dataset).name}"
    directory = RunDirectory(run_dir, config.runtime.checkpoint_dir, name, shared_as="comparison")
    with directory.capture_log(config.runtime.state):
        cache = DataCache(entry.config.preparation for entry in experiment.entries)
        validate_comparable(experiment.entries, cache)
        test = InteractionDataset(Config(config), cache.load(config.preparation)).build()[2]
        for mode in experiment.candidate_modes:
            validate_catalog_size(test.data.interactions, test.targets, mode)
        directory.create("runs")
        runs = _list_runs(experiment, directory.path / "runs")
        for run in runs:
            _validate_reusable(run, cache)
        failures = _execute_runs(runs, cache)
        if len(failures) == len(runs):
            raise InputError("\n".join(["No run succeeded.", *map(": ".join, failures.items())]))
        labels = [entry.label for entry in experiment.entries]
        runs = sorted((run for run in runs if run.path.name not in failures), key=lambda run: labels.index(run.label))
        result = summarize_runs(runs, test, experiment.baseline) | {"failures": failures}
        directory.write_text("results.csv", render_csv(result))
        directory.write_text("results.md", render_tables(result, "markdown"))
        directory.write_text("results.tex", render_tables(result, "latex"))
        directory.write_text("report.html", render_comparison_page(result))
        directory.write_json("results.json", result)
    return result | {"run_dir": str(directory.path)}


def _list_runs(experiment: Experiment, parent: Path) -> list[Run]:
    """Order the runs by seed, so that an interrupted comparison already has every model once."""
    runs, (test_mode, *other_modes) = [], experiment.candidate_modes
    for offset in range(max(entry.seed_count for entry in experiment.entries)):
        for entry in experiment.entries:
            if offset < entry.seed_count:
                seed = entry.config.training.seed + offset
                path = parent / f"{entry.directory_name}-{seed}"
                directories = {test_mode: path} | {mode: path / mode for mode in other_modes}
                runs.append(Run(entry.label, entry.config.replace(seed=seed), path, directories))
    return runs


def _validate_reusable(run: Run, cache: DataCache) -> None:
    """Reject an existing run that has other data, another config, or a file of another run."""
    results = {
        mode: validate_run_files(directory, run.path)
        for mode, directory in run.directories.items()
        if (directory / "result.json").exists()
    }
    if (run.path / "result.json").exists():
        record = run.read_result() | {"settings": read_config(run.path / "config.yaml")}
    elif Checkpoint(run.path).exists():
        record = Checkpoint(run.path).read_start_record()
    else:
        return
    data = cache.load(run.config.preparation)
    validate_data_unchanged(record["data_files"], data.file_digests, run.path)
    if changes := describe_config_changes(record["settings"], run.config, data):
        raise InputError(f"{run.path} is another run: {changes}. Set the earlier values. {_HINT}")
    for mode, result in results.items():
        expected = {"candidates": mode, "data_hash": data.digest}
        stored = {"candidates": result["protocol"]["candidates"]["test"], "data_hash": result["data_hash"]}
        if changes := describe_differences(stored, expected):
            raise InputError(f"{run.directories[mode]} has other test samples: {changes}. {_HINT}")


def _execute_runs(runs: list[Run], cache: DataCache) -> dict[str, str]:
    """Return the error of each failed run. Each process takes the unlocked runs first, then waits for the rest."""
    pending, failures = list(runs), {}
    for blocking in (False, True):
        for run in list(pending):
            name = run.path.name
            try:
                lock = FileLock(run.path.with_name(f".{name}.lock")).acquire(blocking=blocking)
            except Timeout:
                continue
            pending.remove(run)
            logger.info("Run %d of %d: %s", len(runs) - len(pending), len(runs), name)
            with lock:
                try:
                    _complete_run(run, cache)
                except Exception as error:  # any model may fail in any way, and the others continue
                    is_expected = isinstance(error, InputError | OSError)
                    failures[name] = str(error) if is_expected else f"{type(error).__name__}: {error}"
                    logger.error("%s failed: %s", name, failures[name], exc_info=not is_expected)
    return failures


def _complete_run(run: Run, cache: DataCache) -> None:
    runtime, checkpoint = run.config.runtime.to_dict(), Checkpoint(run.path)
    if checkpoint.exists():
        resume_run(run.path, runtime, cache.load)
    elif (run.path / "result.json").exists():
        logger.info("%s is already finished", run.path.name)
    else:
        (run.path / "train.log").unlink(missing_ok=True)  # of a run that never started
        checkpoint.remove()
        start_run(run.config, run.path, load_data=cache.load)
    del runtime["data_path"], runtime["checkpoint_dir"]  # evaluate_run reads the saved run's data
    for mode, directory in run.directories.items():
        if not (directory / "result.json").exists():
            shutil.rmtree(directory, ignore_errors=True)
            evaluate_run(run.path, config_dict=runtime | {"eval_args.mode.test": mode}, out_dir=directory)
