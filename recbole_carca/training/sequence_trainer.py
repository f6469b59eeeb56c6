"""Train the native models on windows of interactions, with an exponential moving average (EMA) of the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging import INFO, WARNING
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from torch import Tensor
from tqdm import tqdm

from recbole_carca.artifacts.checkpoint import TrainerState
from recbole_carca.data.batching import plan_epoch
from recbole_carca.distributed import DistributedContext
from recbole_carca.ensemble.fitting import EnsembleFitter
from recbole_carca.ensemble.linear import list_feature_names
from recbole_carca.models.base import MAX_DENSE_ID_WEIGHTS, SequenceModel
from recbole_carca.nn.items import ItemEncoder
from recbole_carca.training.base_trainer import BaseTrainer, get_dataset


class SequenceTrainer(BaseTrainer):
    """Between epochs the model holds the EMA weights, so those are validated and saved.

    Updating a million id embeddings costs far more than a batch. So with a large catalog their gradient accumulates
    over several steps, in which few ids occur twice, and they are then updated together.
    """

    model: SequenceModel
    progress_attributes = (*BaseTrainer.progress_attributes, "step_count")

    def __init__(self, config: Config, model: SequenceModel, distributed: DistributedContext | None = None) -> None:
        super().__init__(config, model, distributed)
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._ema_parameters = [parameter.detach().clone() for parameter in self._parameters if model.options.ema_decay]
        self.step_count = 0
        self._fitter: EnsembleFitter | None = None
        self._id_update_interval = -(-model.items.id_embedding.numel() // MAX_DENSE_ID_WEIGHTS)
        encoders = [module for module in model.modules() if isinstance(module, ItemEncoder)]
        self._accumulating_encoders = encoders if self._id_update_interval > 1 else []

    def get_state(self) -> TrainerState:
        state = super().get_state()
        state.tensors["other"] = {str(index): tensor for index, tensor in enumerate(self._ema_parameters)}
        return state

    def load_state(self, state: TrainerState) -> None:
        super().load_state(state)
        for index, tensor in enumerate(self._ema_parameters):
            tensor.data.copy_(state.tensors["other"][str(index)])

    def _build_optimizer(self, **kwargs: Any) -> torch.optim.Optimizer:
        if self.learner not in ("adam", "adamw"):
            return super()._build_optimizer(**kwargs)
        return (torch.optim.AdamW if self.learner == "adamw" else torch.optim.Adam)(
            self.model.parameters(),
            lr=self.learning_rate,
            betas=(0.9, self.model.options.adam_beta2),
            eps=self.model.options.adam_epsilon,
            weight_decay=self.weight_decay,
            fused=True,
        )

    def _run_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any, show_progress: bool) -> float:
        dataset, model, training = get_dataset(train_data), self.model, self.run_config.training
        rng = np.random.default_rng([training.seed, epoch_idx])
        if not self._fitter:
            # The default lists all features, and no data set uses every one.
            level = INFO if set(model.options.evidence) == set(list_feature_names()) else WARNING
            self._fitter = EnsembleFitter(model.ensemble, dataset, model.build_batch, training.seed, level)
        sizes = model.options.MAX_ITEM_LIST_LENGTH, training.train_batch_size
        steps = plan_epoch(self._fitter.interactions, model.options.train_targets, *sizes, rng, self.enable_amp)
        total_loss, rank, shard = torch.zeros((), device=self.device), self.distributed.rank, self.distributed.shard
        model.train()
        self._swap_ema_parameters()
        progress = tqdm(steps, desc=f"Epoch {epoch_idx + 1}", leave=False, disable=not show_progress)
        with self._accumulate_id_gradients() as id_gradients:
            for step, groups in enumerate(progress, start=1):
                target_count = sum(windows.n_targets for windows in groups)
                for parameter in self._parameters:
                    parameter.grad = id_gradients.get(parameter)
                for windows in (group[shard] for group in groups if len(group.starts) > rank):
                    with torch.autocast(self.device.type, torch.bfloat16, enabled=self.enable_amp):
                        loss = model.compute_window_loss(dataset, windows) / target_count
                    loss.backward()
                    total_loss += loss.detach()
                self._update_parameters(
                    id_gradients, update_ids=step % self._id_update_interval == 0 or step == len(steps)
                )
        self._swap_ema_parameters()
        self.distributed.all_reduce([total_loss])
        return total_loss.item() / len(steps)

    @contextmanager
    def _accumulate_id_gradients(self) -> Iterator[dict[Tensor, Tensor]]:
        encoders = self._accumulating_encoders
        for encoder in encoders:
            encoder.sparse_gradient = True
        try:
            yield {encoder.id_embedding: torch.zeros_like(encoder.id_embedding) for encoder in encoders}
        finally:
            for encoder in encoders:
                encoder.sparse_gradient, encoder.id_embedding.grad = False, None

    @torch.no_grad()
    def _update_parameters(self, id_gradients: dict[Tensor, Tensor], update_ids: bool) -> None:
        deferred = set() if update_ids else set(id_gradients)
        for parameter in deferred:
            parameter.grad = None  # the optimizer skips it
        updated = [parameter for parameter in self._parameters if parameter not in deferred]
        self._all_reduce_gradients(updated)
        if self.clip_grad_norm:
            torch.nn.utils.clip_grad_norm_(updated, **self.clip_grad_norm)
        self.optimizer.step()
        for parameter in id_gradients.keys() - deferred:
            id_gradients[parameter].zero_()
        self.step_count += 1
        decay = min(self.model.options.ema_decay, self.step_count / (self.step_count + 9))  # a warm-up
        for average, parameter in zip(self._ema_parameters, self._parameters, strict=False):
            if parameter not in deferred:
                average.lerp_(parameter, 1 - decay ** (self._id_update_interval if parameter in id_gradients else 1))

    def _prepare_for_evaluation(self) -> None:
        assert self._fitter
        self._fitter.fit(self.model.eval().create_network_scorer)

    def _all_reduce_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.distributed.world_size == 1:
            return
        for parameter in parameters:
            if parameter.grad is None:  # this rank's shard was empty
                parameter.grad = torch.zeros_like(parameter)
        self.distributed.all_reduce([parameter.grad for parameter in parameters if parameter.grad is not None])

    def _swap_ema_parameters(self) -> None:
        for parameter, average in zip(self._parameters, self._ema_parameters, strict=False):
            parameter.data, average.data = average.data, parameter.data
