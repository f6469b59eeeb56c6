"""Fix built-in models whose loss or scores are wrong. State-dict keys are unchanged."""

from types import ModuleType
from typing import Any

lazy import torch
lazy from recbole.data.interaction import Interaction

from recbole_carca.compat.hooks import Patch, create_module_proxy, patch_method, patch_module


@patch_method("recbole.model.sequential_recommender.shan", "SHAN.full_sort_predict")
def _use_left_padded_history(wrapped: Patch, model: Any, interaction: Any) -> Any:
    """SHAN takes the last columns as its short-term items, and is trained on left-padded histories."""
    return wrapped(Interaction(interaction.interaction | {model.ITEM_SEQ: interaction[model.INVERSE_ITEM_SEQ]}))


@patch_method("recbole.model.general_recommender.ngcf", "NGCF.forward")
@patch_method("recbole.model.sequential_recommender.gru4reckg", "GRU4RecKG.forward")
def _disable_dropout_in_evaluation(wrapped: Patch, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Both construct `nn.Dropout` inside `forward`, so it is always in training mode."""
    name = "message_dropout" if hasattr(model, "message_dropout") else "dropout"
    probability = getattr(model, name)
    setattr(model, name, probability if model.training else 0.0)
    try:
        return wrapped(*args, **kwargs)
    finally:
        setattr(model, name, probability)


@patch_module("recbole.model.general_recommender.fism")
def _remove_sigmoids(module: ModuleType) -> None:
    """FISM's `forward` applies a sigmoid, although `BCEWithLogitsLoss` and `predict` expect logits."""
    vars(module)["torch"] = create_module_proxy(torch, sigmoid=lambda logits: logits)


@patch_method("recbole.model.general_recommender.fism", "FISM.predict")
def _restore_output_sigmoid(wrapped: Patch, model: Any, interaction: Any) -> Any:
    """`predict` returns a probability, as RecBole's value metrics require."""
    return wrapped(interaction).sigmoid()


@patch_method("recbole.model.sequential_recommender.bert4rec", "BERT4Rec.calculate_loss")
def _include_first_position_targets(wrapped: Patch, model: Any, interaction: Any) -> Any:
    """BERT4Rec takes MASK_INDEX 0 for an unused slot. Offset each target's index by the sequence length."""
    offsets = (interaction[model.POS_ITEMS] > 0) * interaction[model.MASK_ITEM_SEQ].shape[1]  # [B, M]
    return wrapped(Interaction(interaction.interaction | {model.MASK_INDEX: interaction[model.MASK_INDEX] + offsets}))


@patch_method("recbole.model.sequential_recommender.bert4rec", "BERT4Rec.multi_hot_embed")
def _remove_index_offset(wrapped: Patch, model: Any, masked_index: Any, max_length: int) -> Any:
    return wrapped(masked_index % max_length, max_length)


@patch_method("recbole.model.sequential_recommender.bert4rec", "BERT4Rec.predict")
@patch_method("recbole.model.sequential_recommender.bert4rec", "BERT4Rec.full_sort_predict")
def _keep_oldest_item(wrapped: Patch, model: Any, interaction: Any) -> Any:
    """BERT4Rec drops the oldest item to make room for the mask token. Where there is room, prepend padding to drop."""
    items, lengths = interaction[model.ITEM_SEQ], interaction[model.ITEM_SEQ_LEN]
    has_room = lengths < model.max_seq_length
    items = torch.nn.functional.pad(items, (0, 1))
    items = torch.where(has_room[:, None], items.roll(1, 1), items)[:, : model.max_seq_length]
    return wrapped(
        Interaction(interaction.interaction | {model.ITEM_SEQ: items, model.ITEM_SEQ_LEN: lengths + has_room})
    )


@patch_method("recbole.model.general_recommender.random", "Random.full_sort_predict")
def _sample_scores_per_user(wrapped: Patch, model: Any, interaction: Any) -> Any:
    """Random repeats one ranking for all users of a batch."""
    return torch.rand(len(interaction) * model.n_items, dtype=torch.float64)


@patch_method("recbole.model.sequential_recommender.core", "CORE.predict")
def _normalize_item_embeddings(wrapped: Patch, model: Any, interaction: Any) -> Any:
    """CORE is trained on cosine similarity, but `predict` omits the item's norm."""
    return wrapped(interaction) / model.item_embedding(interaction[model.ITEM_ID]).norm(dim=-1).clamp_min(1e-12)


@patch_method("recbole.model.general_recommender.diffrec", "DiffRec.predict")
@patch_method("recbole.model.general_recommender.ldiffrec", "LDiffRec.predict")
def _score_each_pair_once(wrapped: Patch, model: Any, interaction: Any) -> Any:
    """Return [B] scores, where RecBole returns [B, B]: every user with every item of the batch."""
    return model.full_sort_predict(interaction).gather(1, interaction[model.ITEM_ID][:, None])[:, 0]
