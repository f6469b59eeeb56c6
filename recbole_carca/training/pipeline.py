"""Run a `TrainingJob` in a run directory, from the start or from a checkpoint, in one process or several."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from recbole_carca.artifacts.checkpoint import Checkpoint
from recbole_carca.artifacts.result_files import validate_run_files, write_result_files
from recbole_carca.artifacts.run_directory import (
    RunDirectory,
    read_config,
    validate_data_unchanged,
    wrap_read_errors,
)
from recbole_carca.artifacts.saved_model import save_model
from recbole_carca.config.loader import load_config
from recbole_carca.config.run_config import PreparationConfig, RunConfig, describe_differences
from recbole_carca.data.preparation import prepare_data
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.distributed import DistributedContext, get_distributed_context, join_process_group, launch_workers
from recbole_carca.ensemble.interface import FEATURES
from recbole_carca.errors import InputError
from recbole_carca.evaluation.results import get_protocol, render_ranks
from recbole_carca.models.recbole_adapters import validate_runnable
from recbole_carca.registry import list_native_models
from recbole_carca.training.job import TrainingJob
from recbole_carca.training.unused_keys import warn_about_unused_keys

DataProvider = Callable[[PreparationConfig], PreparedData]

logger = logging.getLogger(__name__)


def run_recbole(
    model: str | type | None = None,
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    saved: bool = True,
    run_dir: str | Path | None = None,
    nproc: int = 1,
) -> dict[str, Any]:
    """Train a model, test its best epoch, and write the run directory.

    Args:
        model: a registered model, a sequential or general model of RecBole's, or a model class. By default CARCA.
        dataset: the name of a directory of atomic files under `data_path`. By default ml-100k.
        config_file_list: property files, by path or shipped name. Later ones win.
        config_dict: values that override the files. `sys.argv` is not read.
        saved: whether to write the trained model.
        run_dir: a new or empty directory. By default a new one under `checkpoint_dir`.
        nproc: the number of data-parallel processes, for a native model. Under torchrun, its processes are used.

    Returns:
        The content of result.json, with `run_dir` and RecBole's `best_valid_score` and `valid_score_bigger`.

    Raises:
        InputError: a file or a config value is invalid.
    """
    if (distributed := get_distributed_context(nproc)).rank:
        return run_worker(distributed, model if isinstance(model, type) else None)
    return start_run(load_config(model, dataset, config_file_list, config_dict), run_dir, saved, distributed)


def start_run(
    config: RunConfig,
    run_dir: str | Path | None,
    saved: bool = True,
    distributed: DistributedContext | None = None,
    load_data: DataProvider = prepare_data,
) -> dict[str, Any]:
    name = f"{config.spec.name}-{Path(config.data.dataset).name}"
    directory = RunDirectory(run_dir, config.runtime.checkpoint_dir, name)
    return _run_main(config, directory, saved, distributed or DistributedContext(), load_data)


def resume_run(
    run_dir: str | Path, config_dict: Mapping[str, Any] | None = None, load_data: DataProvider = prepare_data
) -> dict[str, Any]:
    """Finish an interrupted run, with the result of an uninterrupted one. For a finished run, return its result.

    Args:
        run_dir: the run directory.
        config_dict: runtime keys, such as `data_path` if the data has moved.

    Raises:
        InputError: the directory is damaged, or a data file or a config value has changed.
    """
    path = Path(run_dir).expanduser()
    checkpoint = Checkpoint(path)
    if (path / "result.json").exists():
        result = validate_run_files(path)
        if not checkpoint.exists():  # otherwise only finishing the run removes the checkpoint
            config = _load_unchanged_config(path, read_config(path / "config.yaml"), config_dict or {})
            checkpoint.remove()
            with wrap_read_errors(path / "result.json"):
                return _add_recbole_keys(result, config, path)
    if (distributed := get_distributed_context()).rank:
        return run_worker(distributed)
    if not checkpoint.exists():
        raise InputError(f"{path} holds no run that has begun. Check the path, or start the run in an empty directory.")
    record = checkpoint.read_start_record()
    config = _load_unchanged_config(path, record["settings"], {"data_path": record["data_path"], **(config_dict or {})})

    def load_unchanged_data(preparation: PreparationConfig) -> PreparedData:
        data = load_data(preparation)
        validate_data_unchanged(record["data_files"], data.file_digests, path)
        return data

    distributed = get_distributed_context(record["nproc"])
    return _run_main(config, RunDirectory(path, reopen=True), record["saved"], distributed, load_unchanged_data)


def run_worker(
    distributed: DistributedContext, model_class: type | None = None, features: Mapping[str, Any] = FEATURES
) -> dict[str, Any]:
    """Run the job that rank 0 broadcasts, without writing anything, and return rank 0's result."""
    logging.getLogger("recbole_carca").setLevel(logging.ERROR)  # rank 0 logs for all
    FEATURES.update(features)  # a launched worker has not run the script that defines a user's feature
    with join_process_group(distributed):
        record: Any = distributed.broadcast(None)
        gpu_id = "" if record["gpu_id"] is None else record["gpu_id"] + distributed.local_rank
        runtime = {"data_path": record["data_path"], "gpu_id": gpu_id, "show_progress": False}
        config = load_config(model_class, layers=[record["settings"], runtime])
        job, path = TrainingJob(config, prepare_data(config.preparation), distributed), Path(record["run_dir"])
        validate_data_unchanged(record["data_files"], job.data.file_digests, path)
        job.restore(Checkpoint(path))
        if len(job.trainer.history) != record["epoch_count"]:
            raise InputError(f"Rank {distributed.rank} cannot read {path}. Resume in a directory that all ranks share.")
        job.fit()
        job.evaluate()
        return distributed.broadcast({})


def _run_main(
    config: RunConfig, directory: RunDirectory, saved: bool, distributed: DistributedContext, load_data: DataProvider
) -> dict[str, Any]:
    start_time = perf_counter()
    validate_runnable(config)
    _validate_process_count(config, distributed)
    with directory.capture_log(config.runtime.state):
        job = TrainingJob(config, load_data(config.preparation), distributed)
        directory.create()
        warn_about_unused_keys(config, job, directory.path)
        config, data = job.config, job.data
        checkpoint = Checkpoint(directory.path)
        record = {"settings": config.export(), "saved": saved, "nproc": distributed.world_size}
        record |= {"data_path": str(data.directory), "data_files": dict(data.file_digests)}
        if not checkpoint.exists():
            try:
                checkpoint.write_start_record(record)
            except BaseException:  # the run cannot be resumed, so leave the directory empty for another start
                checkpoint.remove()
                directory.remove_log()
                raise
        with (
            checkpoint.acquire_lock(),
            launch_workers(distributed, partial(run_worker, model_class=config.spec.model_class, features=FEATURES)),
        ):
            directory.write_config(config.export())
            job.restore(checkpoint)
            record |= {"run_dir": str(directory.path.resolve()), "gpu_id": config.device.index}
            distributed.broadcast(record | {"epoch_count": len(job.trainer.history)})
            time_context = get_protocol(config, job.model)["time_context"]
            logger.info("Training %s on %s, with time_context: %s", config.spec.name, config.device, time_context)
            logger.info("The run directory is %s", directory.path.name)

            prepare_seconds = perf_counter() - start_time
            job.fit(checkpoint)
            result = job.evaluate(prepare_seconds)
            if saved:
                save_model(directory, config, job.model, data)
            result = write_result_files(directory, result, render_ranks(data, job.trainer.ranking))
            result = distributed.broadcast(_add_recbole_keys(result, config, directory.path))
        checkpoint.remove()
    return result


def _validate_process_count(config: RunConfig, distributed: DistributedContext) -> None:
    nproc = distributed.world_size
    if nproc > 1 and not config.spec.is_native:
        raise InputError(
            f"{config.spec.name} trains in one process. Only {', '.join(list_native_models())} take --nproc."
        )
    gpu_count = torch.cuda.device_count() - config.device.index if config.device.type == "cuda" else nproc
    if nproc > gpu_count and get_distributed_context().world_size == 1:  # torchrun may span several machines
        raise InputError(f"nproc={nproc} needs a GPU for each process, from gpu_id on, and there are {gpu_count}.")


def _load_unchanged_config(path: Path, stored: Mapping[str, Any], overrides: Mapping[str, Any]) -> RunConfig:
    files = [path / "config.yaml"] if (path / "config.yaml").exists() else []
    config = load_config(layers=[stored, *map(read_config, files), overrides])
    if changes := describe_differences(load_config(config_dict=stored).export(), config.export()):
        raise InputError(f"A resumed run keeps its config, but {changes}. Undo that, or start a new run.")
    return config


def _add_recbole_keys(result: dict[str, Any], config: RunConfig, path: Path) -> dict[str, Any]:
    score = (result["best_valid_result"] or {}).get(result["valid_metric"])
    return result | {
        "best_valid_score": score,
        "valid_score_bigger": config.maximizes_valid_metric,
        "run_dir": str(path),
    }
