"""RecBole's training loop, with this package's evaluation and without pickles."""

import math
from collections.abc import Callable
from logging import DEBUG, INFO, getLogger
from time import perf_counter
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.trainer import Trainer
from recbole.utils import init_seed

from recbole_carca import compat
from recbole_carca.artifacts.checkpoint import TrainerState
from recbole_carca.artifacts.run_directory import RunDirectory
from recbole_carca.artifacts.saved_model import save_model
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.distributed import DistributedContext
from recbole_carca.errors import InputError
from recbole_carca.evaluation.metrics import compute_metrics, get_required_top_k
from recbole_carca.evaluation.ranking import Ranking, RankingEvaluator
from recbole_carca.models.factory import ModelBundle
from recbole_carca.models.scoring import open_scorer

logger = getLogger(__name__)


class _TimeLimitReached(Exception):
    """Exits RecBole's loop, which has no other way to stop."""


class BaseTrainer(Trainer):
    """It can precede any of RecBole's trainers in a class's bases.

    Attributes:
        history: `{epoch, train_seconds, valid}` for each completed epoch.
        setup_seconds: time spent on fitting or pretraining before the first epoch.
        best_weights: the model's state at `best_epoch`; empty until then.
        hit_time_limit: whether `max_train_minutes` ended the training.
        ranking: the ranks behind the latest `evaluate`.
    """

    ranking: Ranking
    eval_step: int
    progress_attributes: tuple[str, ...] = (
        *("history", "valid_seconds", "best_epoch"),
        *("best_valid_score", "best_valid_result", "cur_step"),  # RecBole's
    )

    def __init__(self, config: Config, model: Any, distributed: DistributedContext | None = None) -> None:
        # Under RecBole's own runner `config` is not resolved, and a native model's config is.
        self.run_config: RunConfig = getattr(model, "run_config", config.run_config)
        with compat.disable_trainer_output():
            super().__init__(config, model)
        compat.retain_freed_memory()
        self.enable_amp = bool(self.run_config.training.enable_amp)
        self.distributed = distributed or DistributedContext()
        self.history: list[dict[str, Any]] = []
        self.setup_seconds = self.valid_seconds = 0.0
        self.best_epoch = 0
        self.best_weights: dict[str, torch.Tensor] = {}
        self.hit_time_limit = False
        self._evaluators: dict[int | None, RankingEvaluator] = {}

    @classmethod
    def create(
        cls, bundle: ModelBundle, distributed: DistributedContext, build_seconds: float
    ) -> tuple[BaseTrainer, Any]:
        """Return a trainer, and the training data in the form that its `fit` takes."""
        return cls(bundle.train.config, bundle.model, distributed), bundle.train

    def fit(
        self,
        train_data: Any,
        valid_data: Any = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Any = None,
        save_state: Callable[[Callable[[], TrainerState]], None] | None = None,
    ) -> tuple[float, dict[str, float] | None]:
        """Train, and keep the best weights in memory. The data are RecBole's loaders or `InteractionDataset`s.

        Args:
            saved: also save the best model to a new directory under `checkpoint_dir`, in place of RecBole's pickle.
            save_state: called with `get_state` between epochs, after validation.
        """
        self._log_level, self._save_state = INFO if verbose else DEBUG, save_state
        self.eval_collector.data_collect = lambda data: None  # the metrics take their counts from the interactions
        self.start_epoch = len(self.history)
        try:
            super().fit(train_data, valid_data, False, True, show_progress, callback_fn)
        except _TimeLimitReached:
            logger.warning("max_train_minutes ended the training after %d epochs", len(self.history))
        if saved:
            self._load_best_weights()
            directory = RunDirectory(None, self.checkpoint_dir, f"{self.config['model']}-{self.config['dataset']}")
            directory.create()
            directory.write_config(self.run_config.export())
            save_model(directory, self.run_config, self.model, get_dataset(train_data).data)
            logger.log(self._log_level, "Saved in %s", directory.path)
        return self.best_valid_score, self.best_valid_result

    def evaluate(
        self, eval_data: Any, load_best_model: bool = True, model_file: Any = None, show_progress: bool = False
    ) -> dict[str, float]:
        if model_file is not None:
            raise InputError("model_file is not supported: this trainer evaluates the model that it has trained.")
        if load_best_model:
            self._load_best_weights()
        dataset = get_dataset(eval_data)
        if dataset.split not in self._evaluators:
            self._evaluators[dataset.split] = RankingEvaluator(self.run_config, dataset, self.distributed)
        with open_scorer(self.run_config, self.model, dataset) as scorer:
            top_k = get_required_top_k(self.config)
            self.ranking = self._evaluators[dataset.split].rank_targets(scorer, top_k, show_progress)
        return compute_metrics(self.config, dataset.data.interactions, self.ranking)

    @property
    def train_seconds(self) -> float:
        return self.setup_seconds + sum(epoch["train_seconds"] for epoch in self.history)

    def get_state(self) -> TrainerState:
        tensors = {"model": self.model.state_dict(), "best": self.best_weights}
        for name, optimizer in self._get_optimizers().items():
            state = optimizer.state_dict()["state"]
            tensors[name] = {f"{index}/{key}": value for index in state for key, value in state[index].items()}
        return TrainerState(tensors, {name: getattr(self, name) for name in self.progress_attributes})

    def load_state(self, state: TrainerState) -> None:
        for name in self.progress_attributes:
            setattr(self, name, state.progress[name])
        self.model.load_state_dict(state.tensors["model"])
        self.best_weights = state.tensors["best"]
        for name, optimizer in self._get_optimizers().items():
            optimizer_state: dict[int, dict[str, torch.Tensor]] = {}
            for path, tensor in state.tensors.get(name, {}).items():
                index, key = path.split("/")
                optimizer_state.setdefault(int(index), {})[key] = tensor
            optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})

    def _get_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"optimizer": self.optimizer}

    def _train_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False) -> Any:
        if self.hit_time_limit:
            raise _TimeLimitReached
        if self._save_state and self.history:
            self._save_state(self.get_state)
        self._seed_epoch(train_data, epoch_idx)
        start_time = perf_counter()
        losses = self._run_epoch(train_data, epoch_idx, loss_func, show_progress)
        loss = sum(losses) if isinstance(losses, tuple) else losses
        self._check_nan(torch.tensor(loss))
        is_last, elapsed = epoch_idx + 1 == self.epochs, self.train_seconds + perf_counter() - start_time
        self.hit_time_limit = self.distributed.broadcast(not is_last and elapsed > get_time_limit(self.run_config))
        # RecBole validates only on multiples of eval_step, which would waste the epochs after the last one.
        if (is_last or self.hit_time_limit) and self.eval_step > 0:
            self.eval_step = 1
        if is_last or self.hit_time_limit or (self.eval_step and (epoch_idx + 1) % self.eval_step == 0):
            self._prepare_for_evaluation()
        seconds = perf_counter() - start_time
        self.history.append({"epoch": len(self.history) + 1, "train_seconds": round(seconds, 4), "valid": None})
        logger.log(self._log_level, "Epoch %d: loss %.4f, %.1f s", len(self.history), loss, seconds)
        return losses

    def _seed_epoch(self, train_data: Any, epoch_idx: int) -> None:
        """Give each epoch its own seed, so that a resumed run needs no generator state."""
        training = self.run_config.training
        seed = int(np.random.SeedSequence([training.seed, epoch_idx]).generate_state(1)[0])
        init_seed(seed, training.reproducibility)
        if generator := getattr(train_data, "generator", None):
            generator.manual_seed(seed)

    def _run_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any, show_progress: bool) -> Any:
        return super()._train_epoch(train_data, epoch_idx, loss_func, show_progress)

    def _prepare_for_evaluation(self) -> None:
        """Do the fitting that only a model about to be evaluated or saved needs."""

    def _check_nan(self, loss: torch.Tensor) -> None:
        if not math.isfinite(loss.item()):
            raise InputError(f"The training loss of {self.config['model']} became {loss.item()}. Lower learning_rate.")

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, dict[str, float]]:
        start_time = perf_counter()
        score, result = super()._valid_epoch(valid_data, show_progress)
        self.valid_seconds += perf_counter() - start_time
        self.history[-1]["valid"] = result
        logger.log(self._log_level, "Epoch %d: validation %s %.4f", len(self.history), self.valid_metric, score)
        return score, result

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        self.best_weights = {name: tensor.detach().clone() for name, tensor in self.model.state_dict().items()}
        self.best_epoch = len(self.history)

    def _load_best_weights(self) -> None:
        if self.best_weights:
            self.model.load_state_dict(self.best_weights)
            compat.clear_cached_embeddings(self.model)


def get_time_limit(config: RunConfig) -> float:
    """In seconds."""
    return 60 * (config.training.max_train_minutes or math.inf)


def get_dataset(data: Any) -> InteractionDataset:
    """Accept one of RecBole's loaders or the dataset itself."""
    return data if isinstance(data, InteractionDataset) else data._dataset
