"""Skip the padding of RecBole's sequential models, which is most of a batch, without changing what they compute."""

from collections.abc import Callable
from typing import Any

import torch
from recbole.data.interaction import Interaction
from recbole.model.layers import FeedForward
from torch import Tensor

from recbole_carca.nn.dropout import Dropout

_BUCKET_BOUNDARIES = torch.tensor([2, 4, 7, 12, 20, 32, 50, 100, 200, 500])


def replace_slow_layers(model: torch.nn.Module) -> None:
    """Use a dropout with cheaper sampling, and torch's fused GELU in place of RecBole's five-pass formula."""
    for module in list(model.modules()):
        if isinstance(module, FeedForward) and module.intermediate_act_fn == module.gelu:
            module.intermediate_act_fn = torch.nn.functional.gelu
        for name, child in module.named_children():
            if type(child) is torch.nn.Dropout:
                setattr(module, name, Dropout(child.p))


def trim_histories(model: Any, batch: Interaction) -> Interaction:
    """Truncate the [B, S] histories to the longest in `batch`."""
    max_length = int(batch[model.ITEM_SEQ_LEN].max())
    histories = {name: batch[name][:, :max_length] for name in batch.columns if name.endswith(model.ITEM_SEQ)}
    return Interaction(batch.interaction | histories)


def create_bucketed_loss(model: Any) -> Callable[[Interaction], Tensor]:
    """Return the loss of a model that ignores padding, as a weighted mean over length buckets."""

    def compute_loss(batch: Interaction) -> Tensor:
        bucket_ids = torch.bucketize(batch[model.ITEM_SEQ_LEN].cpu(), _BUCKET_BOUNDARIES)
        buckets = [trim_histories(model, batch[(bucket_ids == index).nonzero()[:, 0]]) for index in bucket_ids.unique()]
        is_masked_model = hasattr(model, "MASK_INDEX")
        counts = [_drop_unused_mask_slots(model, bucket) if is_masked_model else len(bucket) for bucket in buckets]
        if not any(counts):  # BERT4Rec masked no item of a small batch, and would divide by zero
            return model.item_embedding.weight.sum() * 0
        losses = [model.calculate_loss(bucket) * count for bucket, count in zip(buckets, counts, strict=True) if count]
        return torch.stack(losses).sum() / sum(counts)

    return compute_loss


def _drop_unused_mask_slots(model: Any, bucket: Interaction) -> int:
    """Drop BERT4Rec's unused slots, each of which costs a softmax over all items. Return the target count."""
    is_target = bucket[model.POS_ITEMS] > 0  # [B, M]
    for name in (model.MASK_INDEX, model.POS_ITEMS, model.NEG_ITEMS):
        bucket[name] = bucket[name][:, is_target.any(0)]
    return int(is_target.sum())
