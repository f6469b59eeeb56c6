"""Train RecBole's own models on this package's data and split, with their own loaders, losses and trainers."""

from logging import getLogger
from time import perf_counter
from typing import Any

import torch
from recbole.data.dataloader import TrainDataLoader
from recbole.data.utils import get_dataloader
from recbole.sampler import RepeatableSampler, Sampler
from recbole.utils import get_trainer

from recbole_carca.artifacts.checkpoint import TrainerState
from recbole_carca.distributed import DistributedContext
from recbole_carca.errors import InputError
from recbole_carca.models.factory import ModelBundle
from recbole_carca.models.length_bucketing import create_bucketed_loss
from recbole_carca.models.recbole_adapters import get_adapter, is_closed_form
from recbole_carca.training.base_trainer import BaseTrainer, get_time_limit

logger = getLogger(__name__)


class CountTrainer(BaseTrainer):
    """For count baselines, which are fitted as they are built."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.epochs = 1

    def _run_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any, show_progress: bool) -> float:
        return 0.0


class RecBoleTrainer(BaseTrainer):
    @classmethod
    def create(
        cls, bundle: ModelBundle, distributed: DistributedContext, build_seconds: float
    ) -> tuple[BaseTrainer, Any]:
        """Combine this class with the model's stock trainer. Some models are fitted as they are built."""
        config, loader = bundle.train.config, _create_loader(bundle)
        start_time = perf_counter()
        _pretrain(bundle, loader, deadline=start_time + get_time_limit(bundle.config))
        setup_seconds = build_seconds + perf_counter() - start_time
        stock_trainer = get_trainer(config["MODEL_TYPE"], config["model"])
        trainer = type(stock_trainer.__name__, (cls, stock_trainer), {})(config, bundle.model)
        trainer.setup_seconds = setup_seconds
        return trainer, loader

    def get_state(self) -> TrainerState:
        state = super().get_state()
        # Some models count their steps, to anneal a term of the loss.
        state.model_counters = {name: value for name, value in vars(self.model).items() if type(value) in (int, float)}
        return state

    def load_state(self, state: TrainerState) -> None:
        super().load_state(state)
        for name in state.model_counters.keys() & vars(self.model):
            setattr(self.model, name, state.model_counters[name])

    def _get_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """A stock trainer that has several optimizers points `optimizer` at each in turn."""
        named = {name: value for name, value in vars(self).items() if name.startswith("optimizer_")}
        return named or super()._get_optimizers()

    def _run_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any, show_progress: bool) -> Any:
        if not loss_func and get_adapter(self.run_config.spec).ignores_padding:
            loss_func = create_bucketed_loss(self.model)
        return super()._run_epoch(train_data, epoch_idx, loss_func, show_progress)


def _create_loader(bundle: ModelBundle) -> Any:
    """The sampler gets the training split only, so that it neither counts nor avoids a held-out interaction."""
    train, config, sampler = bundle.train, bundle.train.config, None
    args, loader_class = config["train_neg_sample_args"], get_dataloader(config, "train")
    has_sampled_loss = (
        loader_class is TrainDataLoader and config["loss_type"] != "CE" and not is_closed_form(bundle.model)
    )
    if args["distribution"] != "none":
        sampler_class = RepeatableSampler if train.has_histories else Sampler
        try:
            sampler = sampler_class(["train"], train, args["distribution"], args["alpha"]).set_phase("train")
        except ValueError as error:
            raise InputError(str(error)) from None
    elif bundle.config.spec.is_builtin and has_sampled_loss:
        raise InputError(f"{config['model']} trains on sampled negatives. Set train_neg_sample_args.distribution.")
    return loader_class(config, train, sampler, shuffle=config["shuffle"])


def _pretrain(bundle: ModelBundle, loader: Any, deadline: float) -> None:
    """Run the stages that RecBole leaves to separate commands. Each starts from the weights of the one before."""
    adapter, config = get_adapter(bundle.config.spec), bundle.train.config
    for stage in adapter.pretraining_stages:
        logger.info("Stage %s: %d epochs", stage, config["pretrain_epochs"])
        adapter.enter_stage(bundle.model, stage)
        trainer = BaseTrainer(config, bundle.model)
        for epoch in range(config["pretrain_epochs"]):
            trainer._run_epoch(loader, epoch, None, config["show_progress"])
            if perf_counter() > deadline:
                logger.warning("max_train_minutes ended the stage %s after %d epochs", stage, epoch + 1)
                break
    adapter.enter_stage(bundle.model, "finetune")
