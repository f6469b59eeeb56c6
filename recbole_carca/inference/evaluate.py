"""Test a saved run under other candidates, seen-item filtering or metrics."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recbole_carca.artifacts.result_files import write_result_files
from recbole_carca.artifacts.run_directory import FORMAT_VERSION, RunDirectory
from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.config.groups import EvaluationConfig
from recbole_carca.config.loader import load_config
from recbole_carca.config.property_files import read_property_file
from recbole_carca.config.run_config import RunConfig, describe_differences
from recbole_carca.errors import InputError
from recbole_carca.evaluation.metrics import get_required_top_k
from recbole_carca.evaluation.ranking import RankingEvaluator
from recbole_carca.evaluation.results import build_result, render_ranks
from recbole_carca.inference.runtime_config import validate_data_path, warn_of_unused_keys
from recbole_carca.models.scoring import open_scorer


def evaluate_run(
    run_dir: str | Path,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    out_dir: str | Path | None = None,
) -> dict[str, Any]:
    """Rank the test samples of a saved run again, without training or the data files.

    Args:
        run_dir: the run directory, which is only read.
        config_file_list, config_dict: evaluation keys, which override those of the run.
        out_dir: a new or empty directory for result.json and ranks.tsv. By default nothing is written.

    Returns:
        `test_result` with its protocol and hashes, as in a run's result.json.

    Raises:
        InputError: the directory is damaged, or a config value would change the split or the model.
    """
    saved, output_directory = SavedModel(run_dir), RunDirectory(out_dir)
    # Validation is over, so `valid_metric` must not restrict `metrics` and `topk`.
    stored_values = {key: value for key, value in saved.config_values.items() if key != "valid_metric"}
    config = load_config(layers=[stored_values, *map(read_property_file, config_file_list or []), config_dict or {}])
    trained = load_config(config_dict=saved.config_values)
    _validate_changes(trained, config)
    validate_data_path(saved, config)
    with output_directory.capture_log(config.runtime.state):
        warn_of_unused_keys(_find_unused_keys(trained, config))
        config, model, _, _, test = saved.load(config)
        with open_scorer(config, model, test) as scorer:
            evaluator = RankingEvaluator(config, test)
            ranking = evaluator.rank_targets(scorer, get_required_top_k(test.config), config.runtime.show_progress)
        result = {"format": FORMAT_VERSION, **build_result(config, model, test, ranking)}
        if out_dir is None:
            return result
        output_directory.create()
        result = write_result_files(
            output_directory, result, render_ranks(test.data, ranking), Path(run_dir).expanduser()
        )
    return result | {"run_dir": str(output_directory.path)}


def _find_unused_keys(trained: RunConfig, requested: RunConfig) -> list[str]:
    before, after = trained.evaluation, requested.evaluation
    metrics, modes = set(map(str.lower, after.metrics)), after.eval_args.mode
    is_unused = {
        "checkpoint_dir": "checkpoint_dir" in requested.explicit_keys,
        "valid_metric": "valid_metric" in requested.explicit_keys,
        "eval_args.mode.valid": modes.valid not in (modes.test, before.eval_args.mode.valid),
        "tail_ratio": after.tail_ratio != before.tail_ratio and "tailpercentage" not in metrics,
        "topk": after.topk != before.topk and metrics == {"gauc"},
    }
    return [key for key in is_unused if is_unused[key]]


def _validate_changes(trained: RunConfig, requested: RunConfig) -> None:
    split = trained.evaluation.eval_args.split
    if split != requested.evaluation.eval_args.split:
        raise InputError(
            f"The run was trained under eval_args.split={split.to_dict()}. Another split would test on its training "
            "interactions: train again for that. To change only the candidates, set --eval_args.mode."
        )
    if (split.US or trained.data.shuffle_ties) and trained.evaluation.eval_seed != requested.evaluation.eval_seed:
        cause = "eval_args.split.US" if split.US else "shuffle_ties: true"
        raise InputError(
            f"eval_seed was {trained.evaluation.eval_seed} and cannot change: under {cause} it determined which "
            "interactions are held out. Train again for another value."
        )
    before, after = (
        {key: value for key, value in config.export().items() if key not in EvaluationConfig.model_fields}
        for config in (trained, requested)
    )
    if changes := describe_differences(before, after):
        raise InputError(f"Only evaluation keys can change after training, but {changes}.")
