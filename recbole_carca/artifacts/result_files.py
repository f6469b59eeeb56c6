"""Write result.json and ranks.tsv, and verify that they belong to the config and the model beside them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recbole_carca.artifacts.run_directory import FORMAT_VERSION, RunDirectory, read_config, read_json, wrap_read_errors
from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.errors import InputError
from recbole_carca.utils.files import compute_file_digest
from recbole_carca.utils.statistics import compute_sample_metrics, is_per_sample_metric

_HINT = "Restore the run's own files or, if it is unfinished, delete result.json and resume it."


def write_result_files(
    directory: RunDirectory, result: Mapping[str, Any], ranks_table: str, source_dir: Path | None = None
) -> dict[str, Any]:
    """Return the content of result.json. `source_dir` holds the evaluated run, if that is not in `directory`."""
    directory.write_text("ranks.tsv", ranks_table)
    checksums = _compute_checksums(directory.path, source_dir or directory.path)
    content = {"format": FORMAT_VERSION, **result, "checksums": checksums}
    directory.write_json("result.json", content)
    return content


def validate_run_files(run_dir: str | Path, source_dir: str | Path | None = None) -> dict[str, Any]:
    """Verify that result.json, ranks.tsv, config.yaml and any saved model are of one run. Return result.json's content.

    Args:
        run_dir: a finished run, or the `out_dir` of `evaluate_run`.
        source_dir: for an `out_dir`, the run that it must be an evaluation of.

    Raises:
        InputError: a file is missing, damaged or from another run.
    """
    path, source = (Path(directory).expanduser() for directory in (run_dir, source_dir or run_dir))
    result = read_json(path / "result.json")
    if (source / "model.json").exists():
        SavedModel(source)  # verifies the model's files and config.yaml against model.json
    if "epochs" in result:  # only training writes this key, and always a config.yaml
        read_config(path / "config.yaml")
    if not (path / "ranks.tsv").exists():
        raise InputError(f"{path / 'ranks.tsv'} is missing, so result.json may be from another run. {_HINT}")
    checksums = _compute_checksums(path, source)
    with wrap_read_errors(path / "result.json", TypeError, AttributeError):
        if "checksums" in result:
            matches = {name: result["checksums"].get(name) == checksum for name, checksum in checksums.items()}
        else:
            matches = _match_contents(result, path, source)
    if names := [name for name, is_match in matches.items() if not is_match]:
        raise InputError(
            f"{path / 'result.json'} does not match {' and '.join(names)}: one of them was changed or is from another "
            f"run. {_HINT}"
        )
    return result


def _compute_checksums(path: Path, source: Path) -> dict[str, str]:
    checksums = {"ranks.tsv": compute_file_digest(path / "ranks.tsv")}
    if (source / "config.yaml").exists():  # by value, so that comments and key order do not matter
        values = json.dumps(read_config(source / "config.yaml"), sort_keys=True, default=str)
        checksums["config.yaml"] = hashlib.sha256(values.encode()).hexdigest()
    if (source / "model.json").exists():
        checksums["model.json"] = compute_file_digest(source / "model.json")
    return checksums


def _match_contents(result: Mapping[str, Any], path: Path, source: Path) -> dict[str, bool]:
    """Format 1 has no checksums in result.json, so compare the values that two of its files both determine."""
    with wrap_read_errors(path / "ranks.tsv") as file:
        ranks = np.array([float(line.rpartition(b"\t")[2] or 0) for line in file.read_bytes().splitlines()[1:]])
    matches, metrics = {"ranks.tsv": len(ranks) > 0}, result["test_result"]
    decimal_count = max(len(np.format_float_positional(value).partition(".")[2]) for value in metrics.values())
    for key, value in metrics.items():
        if is_per_sample_metric(key) and len(ranks):
            expected = compute_sample_metrics(key, ranks).mean()
            matches["ranks.tsv"] &= abs(expected - value) <= 0.5 * 10.0**-decimal_count + 1e-6
    if (source / "config.yaml").exists():
        config, protocol = read_config(source / "config.yaml"), result["protocol"]
        recorded = {"model": result["model"], "dataset": result["dataset"]}
        if path == source:
            recorded |= {key: protocol[key] for key in ("exclude_seen", "min_history", "eval_seed", "shuffle_ties")}
            eval_args = {"split": protocol["split"], "mode": protocol["candidates"]}
            recorded["eval_args"] = config["eval_args"] | eval_args
        matches["config.yaml"] = all(config[key] == value for key, value in recorded.items())
    if (source / "model.json").exists():
        matches["model.json"] = read_json(source / "model.json")["data_files"] == result["data_files"]
    return matches
