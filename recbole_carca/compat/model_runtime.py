"""Fix the running time and memory use of built-in models, without changing what they compute."""

from types import ModuleType
from typing import Any

lazy import torch

from recbole_carca.compat.hooks import Patch, patch_method, patch_module


@patch_module("recbole.model.sequential_recommender.sine")
def _disable_anomaly_detection(_: ModuleType) -> None:
    """SINE, which is imported with every sequential model, enables autograd's slow debugging mode process-wide."""
    torch.autograd.set_detect_anomaly(False)


@patch_method("recbole.model.sequential_recommender.fearec", "FEARec.get_same_item_index")
def _collapse_identical_histories(wrapped: Patch, model: Any, dataset: Any) -> Any:
    """FEARec resamples the rows of a target until a history differs, which never terminates if all are identical."""
    histories = dataset.inter_feat[model.ITEM_SEQ]
    return {
        item: rows[:1] if (histories[rows] == histories[rows[0]]).all() else rows
        for item, rows in wrapped(dataset).items()
    }


class _SparseOneHot:
    """The [B, S, N] one-hot encoding of [B, S] items, as the right operand of a product with [B, 1, S] weights."""

    def __init__(self, items: Any, device: Any, max_index: int) -> None:
        self.items, self.item_count = items, max_index

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any) -> Any:
        weights, one_hot = args
        return weights.new_zeros(len(weights), 1, one_hot.item_count).scatter_add(2, one_hot.items[:, None], weights)


@patch_module("recbole.model.sequential_recommender.repeatnet")
def _use_sparse_one_hot(module: ModuleType) -> None:
    """RepeatNet's dense one-hot histories take 5 GB per batch for 12,000 items."""
    vars(module).update(dense_map=module.build_map, build_map=_SparseOneHot)
