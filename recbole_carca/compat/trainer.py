"""Workarounds for RecBole's Trainer: checkpoint reloading, output directories and stale embeddings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import torch
lazy from recbole.trainer import trainer as trainer_module

from recbole_carca.compat.hooks import Patch, patch_method
lazy from recbole_carca.utils.files import compute_file_digest


@patch_method("recbole.trainer.trainer", "Trainer._save_checkpoint")
def _record_checkpoint_digest(wrapped: Patch, trainer: Any, *args: Any, **kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if Path(trainer.saved_model_file).is_file():
        trainer.checkpoint_digest = compute_file_digest(trainer.saved_model_file)


@patch_method("recbole.trainer.trainer", "Trainer.evaluate")
def _load_trusted_checkpoint(
    wrapped: Patch,
    trainer: Any,
    eval_data: Any,
    load_best_model: bool = True,
    model_file: Any = None,
    show_progress: bool = False,
) -> Any:
    """Unpickle only the checkpoint that this trainer wrote. torch refuses any other, since a pickle can run code."""
    path = model_file or trainer.saved_model_file
    if eval_data and load_best_model and compute_file_digest(path) == getattr(trainer, "checkpoint_digest", None):
        checkpoint = torch.load(path, map_location=trainer.device, weights_only=False)
        trainer.model.load_state_dict(checkpoint["state_dict"])
        trainer.model.load_other_parameter(checkpoint.get("other_parameter"))
        load_best_model = False
    return wrapped(eval_data, load_best_model, model_file, show_progress)


class _NullSummaryWriter:
    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *args, **kwargs: None


@contextmanager
def disable_trainer_output() -> Iterator[None]:
    """Prevent Trainer.__init__ from creating log_tensorboard/ and saved/ in the working directory."""
    originals = trainer_module.get_tensorboard, trainer_module.ensure_dir
    trainer_module.get_tensorboard, trainer_module.ensure_dir = lambda logger: _NullSummaryWriter(), lambda path: None
    try:
        yield
    finally:
        trainer_module.get_tensorboard, trainer_module.ensure_dir = originals


def clear_cached_embeddings(model: Any) -> None:
    """Graph models cache their embeddings between evaluations, even if other weights are loaded."""
    for name in ("restore_user_e", "restore_item_e", "i_embedding"):
        if hasattr(model, name):
            setattr(model, name, None)
