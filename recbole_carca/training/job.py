"""Build, fit and test one model: the steps that train, resume, compare, tune and every rank share."""

from collections.abc import Callable
from logging import getLogger
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

from recbole_carca.artifacts.checkpoint import Checkpoint
from recbole_carca.artifacts.run_directory import wrap_read_errors
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.distributed import DistributedContext
from recbole_carca.evaluation.negative_sampling import validate_catalog_size
from recbole_carca.evaluation.results import build_result, measure_peak_memory_mb
from recbole_carca.models.factory import build_model
from recbole_carca.training.base_trainer import BaseTrainer

logger = getLogger(__name__)


class TrainingJob:
    """Creating it raises any InputError that the config and the data can cause, and writes nothing.

    Attributes:
        config: with `auto` resolved.
        train_data: the training split in the form that `trainer` takes.
    """

    def __init__(self, config: RunConfig, data: PreparedData, distributed: DistributedContext | None = None) -> None:
        start_time = perf_counter()
        self.data, self.distributed = data, distributed or DistributedContext()
        self.config, self.model, self.train, self.valid, self.test = bundle = build_model(config, data)
        build_seconds = perf_counter() - start_time
        modes = config.evaluation.eval_args.mode
        for dataset, mode in ((self.valid, modes.valid), (self.test, modes.test)):
            validate_catalog_size(data.interactions, dataset.targets, mode)
        trainer_class: type[BaseTrainer] = resolve_name(config.spec.trainer)
        self.trainer, self.train_data = trainer_class.create(bundle, self.distributed, build_seconds)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Do nothing if no epoch was saved."""
        if state := checkpoint.load_state(getattr(self.config.model, "evidence", ())):
            with wrap_read_errors(checkpoint.state_path, RuntimeError):  # for keys or shapes that do not match
                self.trainer.load_state(state)
            logger.info("Resuming after epoch %d", len(self.trainer.history))

    def fit(
        self,
        checkpoint: Checkpoint | None = None,
        on_validation: Callable[[int, float], None] | None = None,
        verbose: bool = True,
    ) -> float:
        """Return the best validation score. `on_validation` gets the epoch's index and its score."""
        show_progress, save_state = self.config.runtime.show_progress, checkpoint.save_if_due if checkpoint else None
        self.trainer.fit(self.train_data, self.valid, verbose, False, show_progress, on_validation, save_state)
        return self.trainer.best_valid_score

    def evaluate(self, elapsed_seconds: float = 0.0) -> dict[str, Any]:
        """Test the best epoch, and return the content of result.json. `elapsed_seconds` were spent before `fit`."""
        trainer, start_time = self.trainer, perf_counter()
        trainer.evaluate(self.test, show_progress=self.config.runtime.show_progress)
        seconds = {
            "prepare": elapsed_seconds - trainer.setup_seconds,
            "train": trainer.train_seconds,
            "valid": trainer.valid_seconds,
            "test": perf_counter() - start_time,
        }
        return {
            **build_result(self.config, self.model, self.test, trainer.ranking),
            "best_epoch": trainer.best_epoch,
            "best_valid_result": trainer.best_valid_result,
            "valid_metric": self.config.evaluation.valid_metric.lower(),
            "hit_time_limit": trainer.hit_time_limit,
            "nproc": self.distributed.world_size,
            "epochs": trainer.history,
            "seconds": {stage: round(value, 3) for stage, value in seconds.items()},
            "peak_memory_mb": measure_peak_memory_mb(),
        }
