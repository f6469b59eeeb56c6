"""Tune a model's hyperparameters with Optuna, on validation scores alone."""

import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from logging import getLogger
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from recbole_carca.artifacts.run_directory import FORMAT_VERSION, RunDirectory, validate_data_unchanged
from recbole_carca.config.property_files import merge_layers, parse_values, read_property_file
from recbole_carca.config.run_config import describe_differences
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.errors import InputError
from recbole_carca.experiments.data_cache import DataCache
from recbole_carca.experiments.plan import describe_config_changes
from recbole_carca.experiments.search_space import SearchSpace
from recbole_carca.models.recbole_adapters import DATA_DEPENDENT_KEYS, validate_runnable
from recbole_carca.models.resolution import resolve_config
from recbole_carca.training.job import TrainingJob
from recbole_carca.training.unused_keys import warn_about_unused_keys

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock
    from optuna.trial import FrozenTrial, TrialState
except ImportError:
    raise InputError('Tuning needs Optuna. Install the extra: pip install ".[tune]" in the repository.') from None

logger = getLogger(__name__)


def tune(
    model: str | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    trials: int = 20,
    run_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Sample hyperparameters from a search space, and write the best as a property file. The test split is unused.

    Args:
        model, dataset, config_file_list, config_dict: as for `run_recbole`. The key `search_space` replaces the
            shipped space, in which any key that is set here stays fixed.
        trials: the study's total number of trials, including those of earlier calls and other workers.
        run_dir: a new directory, or that of a study to continue. Several processes may share one.

    Returns:
        `best_valid_score`, `best_settings`, `default_valid_score`, `valid_metric`, `n_trials` and `run_dir`.
    """
    if trials < 1:
        raise InputError(f"trials={trials}: it must be at least 1.")
    layers = [*map(read_property_file, config_file_list or []), parse_values(config_dict or {})]
    ranges = merge_layers(*({"ranges": layer.pop("search_space")} for layer in layers if "search_space" in layer))
    layers.append({key: value for key, value in (("model", model), ("dataset", dataset)) if value})
    space, cache = SearchSpace(layers, **ranges), DataCache()
    config = space.base_config
    validate_runnable(config)
    if not config.training.eval_step:
        raise InputError("Tuning needs validation. Set eval_step to 1 or more.")
    directory = RunDirectory(run_dir, config.runtime.checkpoint_dir, f"tune-{config.spec.name}", shared_as="study")
    with directory.capture_log(config.runtime.state):
        study = _open_study(directory, space, cache.load(config.preparation))
        # The defaults come first, as the reference. One worker runs them, again if it was interrupted.
        with suppress(Timeout), FileLock(directory.path / "study" / "defaults.lock").acquire(blocking=False):
            if all(trial.user_attrs["settings"] for trial in _get_finished_trials(study)):
                _run_trial(study, space, cache, directory.path, use_defaults=True)
        _write_results(directory, study, space)  # even if no trial remains: the last write may have failed
        while len(_get_finished_trials(study)) < trials:
            _run_trial(study, space, cache, directory.path)
            _write_results(directory, study, space)
    completed = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    if not completed:
        raise InputError(f"No trial succeeded. The errors are in {directory.path / 'train.log'}.")
    return {
        "best_valid_score": study.best_value,
        "best_settings": study.best_trial.user_attrs["settings"],
        "default_valid_score": next((trial.value for trial in completed if not trial.user_attrs["settings"]), None),
        "valid_metric": config.evaluation.valid_metric.lower(),
        "n_trials": len(_get_finished_trials(study)),
        "run_dir": str(directory.path),
    }


def _open_study(directory: RunDirectory, space: SearchSpace, data: PreparedData) -> optuna.Study:
    """Create the study, or load it and check that its data, config and search space are unchanged."""
    config = space.base_config
    values = resolve_config(config, data).export() | {"search_space": space.ranges}
    directory.create("study")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        storage=_open_journal(directory.path / "study" / "study.log"),
        study_name="recbole-carca",
        direction="maximize" if config.maximizes_valid_metric else "minimize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=config.training.epochs // 10),
        load_if_exists=True,
    )
    if "start" not in study.user_attrs:
        record = {"format": FORMAT_VERSION, "settings": values, "data_files": dict(data.file_digests)}
        study.set_user_attr("start", record)
    record = study.user_attrs["start"]
    validate_data_unchanged(record["data_files"], data.file_digests, directory.path)
    stored_values = record["settings"]
    if "format" not in record:  # format 1 stored these keys unresolved
        stored_values |= {key: values[key] for key in values.keys() & (DATA_DEPENDENT_KEYS - config.explicit_keys)}
    changes = describe_differences({"search_space": stored_values.pop("search_space")}, {"search_space": space.ranges})
    if changes := describe_config_changes(stored_values, config, data) or changes:
        raise InputError(
            f"{directory.path} holds another study: {changes}. Set the earlier values, or use a new --run_dir."
        )
    return study


def _open_journal(path: Path) -> optuna.storages.JournalStorage:
    """Truncate the journal at a record that a full disk or a crash left incomplete: Optuna reads nothing after it."""
    lock = JournalFileSymlinkLock(str(path))
    backend = JournalFileBackend(str(path), lock)
    lock.acquire()
    try:
        with path.open("rb+") as stream:
            valid_size = sum(map(len, takewhile(_is_complete_record, stream)))
            if valid_size < path.stat().st_size:
                logger.warning("Truncating %s at an incomplete record, after %d bytes", path, valid_size)
                stream.truncate(valid_size)
    finally:
        lock.release()
    return optuna.storages.JournalStorage(backend)


def _is_complete_record(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")


def _get_finished_trials(study: optuna.Study) -> list[FrozenTrial]:
    return [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished()]


def _run_trial(
    study: optuna.Study, space: SearchSpace, cache: DataCache, run_path: Path, use_defaults: bool = False
) -> None:
    trial = study.ask()
    # Seeded by the trial number, so that workers and restarts do not repeat each other's samples.
    seed = (space.base_config.training.seed + trial.number) % 2**32
    # Without `group`, TPE models jointly only the parameters that all trials have, and the defaults trial has none.
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6, multivariate=True, group=True)
    parameters = {} if use_defaults else space.sample_parameters(trial)
    trial.set_user_attr("settings", parameters)

    def report_score(epoch: int, score: float) -> None:
        trial.report(score, epoch + 1)
        if parameters and trial.should_prune():
            raise optuna.TrialPruned

    try:
        config = space.build_config(parameters)
        job = TrainingJob(config, cache.load(config.preparation))
        warn_about_unused_keys(config, job, run_path)
        score = job.fit(on_validation=report_score, verbose=False)
    except optuna.TrialPruned:
        study.tell(trial, state=TrialState.PRUNED)
        logger.info("Trial %d was pruned: %s", trial.number, parameters)
    except InputError as error:
        study.tell(trial, state=TrialState.FAIL)
        logger.warning("Trial %d failed with %s: %s", trial.number, parameters, error)
    else:
        study.tell(trial, score)
        metric = config.evaluation.valid_metric
        logger.info("Trial %d: validation %s %.4f with %s", trial.number, metric, score, parameters or "the defaults")


def _write_results(directory: RunDirectory, study: optuna.Study, space: SearchSpace) -> None:
    rows = [
        {"trial": trial.number, "state": trial.state.name.lower(), "valid_score": trial.value}
        | trial.user_attrs["settings"]
        for trial in _get_finished_trials(study)
    ]
    directory.write_json("trials.json", rows)
    if any(row["state"] == "complete" for row in rows):
        config = space.build_config(study.best_trial.user_attrs["settings"])
        keys, values = ["model", "dataset", *space.ranges, *sorted(config.explicit_keys)], config.export()
        header = f"# Validation {config.evaluation.valid_metric} {study.best_value}, the best of {len(rows)} trials.\n"
        content = yaml.safe_dump({key: values[key] for key in keys if key in values}, sort_keys=False)
        directory.write_text("best.yaml", header + content)
