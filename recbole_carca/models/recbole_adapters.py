"""One table of what each of RecBole's models needs from the pipeline. Patches for its bugs are in compat."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.loss import BPRLoss
from recbole.sampler import SeqSampler
from recbole.utils import FeatureSource, FeatureType

from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.feature_encoding import EncodedFeature
from recbole_carca.data.preparation import MAX_TOKENS_PER_VALUE
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.registry import ModelSpec

_ATTRIBUTE_KEYS = ("selected_features", "item_attribute")
DATA_DEPENDENT_KEYS = frozenset({*_ATTRIBUTE_KEYS, "pretrain_epochs"})  # unless they are set explicitly


@dataclass(frozen=True)
class RecBoleAdapter:
    """The defaults fit a model that needs nothing special.

    Attributes:
        find_config_error: returns why the model cannot run with these config values, if so.
        ignores_padding: its outputs do not depend on padding, so batches may be bucketed by length. Each is tested.
        reads_all_attributes: it reads every item column. Other models name theirs in one of `_ATTRIBUTE_KEYS`.
        pretraining_stages: the values of `train_stage` to run before "finetune"; `enter_stage` switches to one.
        prepare_splits: adds what the model reads from the training, validation and test datasets.
    """

    find_config_error: Callable[[Mapping[str, Any]], str | None] = lambda values: None
    ignores_padding: bool = False
    reads_all_attributes: bool = False
    pretraining_stages: tuple[str, ...] = ()
    enter_stage: Callable[[Any, str], None] = lambda model, stage: None
    prepare_splits: Callable[[list[InteractionDataset]], None] = lambda splits: None

    def resolve_defaults(self, config: RunConfig, data: PreparedData) -> dict[str, Any]:
        values, resolved = config.recbole_values, dict[str, Any]()
        if self.pretraining_stages:
            resolved["train_stage"] = self.pretraining_stages[0]
            if "pretrain_epochs" not in config.explicit_keys:
                resolved["pretrain_epochs"] = min(values["pretrain_epochs"], config.training.epochs)
        if key := _find_attribute_key(config):
            attributes = _get_token_attributes(data)
            if not attributes:
                requirement = "a .item file with a token, token_seq or float column"
                raise InputError(f"{config.spec.name} needs item attributes: {requirement}.")
            if key not in config.explicit_keys:
                # S3Rec takes one bag of tags. The one with the smallest vocabulary most likely holds categories.
                bags = [name for name in attributes if data.item_types.get(name) == "token_seq"] or list(attributes)
                smallest_bag = min(bags, key=lambda name: attributes[name].tokens.shape[1])
                resolved[key] = smallest_bag if key == "item_attribute" else list(attributes)
        return resolved

    def attach_attributes(self, config: RunConfig, train: InteractionDataset) -> list[str]:
        """Give the model the same attribute tokens as the native models get, and return their column names."""
        attributes, key = _get_token_attributes(train.data), _find_attribute_key(config)
        if not key and not self.reads_all_attributes:
            return []
        names = np.atleast_1d(config.recbole_values[key]).tolist() if key else list(attributes)
        columns = {train.iid_field: torch.arange(train.item_num)}
        for name in names:
            if name not in attributes:
                raise make_unknown_name_error("attribute", name, attributes, f"in {key} (vectors cannot be selected)")
            ids = torch.from_numpy(attributes[name].pad_tokens(MAX_TOKENS_PER_VALUE))
            is_bag = ids.shape[1] > 1 or key == "item_attribute"
            columns[name] = ids if is_bag else ids[:, 0]
            train.set_field_property(
                name, FeatureType("token_seq" if is_bag else "token"), FeatureSource.ITEM, ids.shape[1]
            )
            # S3Rec treats the last id as padding.
            train.field2id_token[name] = np.arange(attributes[name].tokens.shape[1] + (key == "item_attribute"))
        train.item_feat = Interaction(columns)
        return names


def _find_attribute_key(config: RunConfig) -> str | None:
    return next((key for key in _ATTRIBUTE_KEYS if key in config.recbole_values and not config.spec.is_native), None)


def _get_token_attributes(data: PreparedData) -> dict[str, EncodedFeature]:
    return {name: feature for name, feature in data.attributes.items() if not feature.dense_features.shape[1]}


def _materialize_histories(splits: list[InteractionDataset]) -> None:
    """FEARec looks up other rows' histories."""
    splits[0].inter_feat = splits[0][:]


def _add_negative_histories(splits: list[InteractionDataset]) -> None:
    """DIEN's auxiliary loss needs a negative item for each interaction."""
    train = splits[0]
    negatives = SeqSampler(train).sample_neg_sequence(train.data.interactions.items)
    for dataset in splits:
        dataset.columns = {**dataset.columns, train.config["NEG_PREFIX"] + train.iid_field: negatives}


def _validate_metrics_k(splits: list[InteractionDataset]) -> None:
    if (k := splits[0].config["metrics_k"]) > splits[0].item_num:
        raise InputError(f"metrics_k={k} is more than the {splits[0].item_num - 1} items. Lower it.")


def _enter_s3rec_stage(model: Any, stage: str) -> None:
    model.train_stage = stage
    if stage == "finetune":
        model.loss_fct = BPRLoss() if model.loss_type == "BPR" else torch.nn.CrossEntropyLoss()


def _enter_ract_stage(model: Any, stage: str) -> None:
    model.train_stage = stage
    model.requires_grad_(stage != "critic_pretrain").critic_net.requires_grad_(stage == "critic_pretrain")


_NO_KNOWLEDGE_GRAPH = "needs a knowledge graph and its embeddings. Run it with RecBole's own run_recbole."
_NO_FAISS = "needs another package: pip install faiss-cpu"
_NO_CATEGORIES = "does not support n_cate above 1 here: it would open item_emb.npy as a pickle. Remove the key."
ADAPTERS = {
    **dict.fromkeys(
        ["BERT4Rec", "CORE", "FDSA", "GRU4Rec", "GRU4RecF", "NARM", "SASRec", "SASRecF"],
        RecBoleAdapter(ignores_padding=True),
    ),
    **dict.fromkeys(["GRU4RecKG", "KSR"], RecBoleAdapter(lambda values: _NO_KNOWLEDGE_GRAPH)),
    "NCL": RecBoleAdapter(lambda values: None if find_spec("faiss") else _NO_FAISS),
    "LDiffRec": RecBoleAdapter(lambda values: _NO_CATEGORIES if values["n_cate"] > 1 else None),
    "DIN": RecBoleAdapter(reads_all_attributes=True),
    "DIEN": RecBoleAdapter(reads_all_attributes=True, prepare_splits=_add_negative_histories),
    "FEARec": RecBoleAdapter(prepare_splits=_materialize_histories),
    # RecBole switches stages by building the model again from a pickle.
    "S3Rec": RecBoleAdapter(pretraining_stages=("pretrain",), enter_stage=_enter_s3rec_stage),
    "RaCT": RecBoleAdapter(
        pretraining_stages=("actor_pretrain", "critic_pretrain"),
        enter_stage=_enter_ract_stage,
        prepare_splits=_validate_metrics_k,
    ),
}


def get_adapter(spec: ModelSpec) -> RecBoleAdapter:
    return ADAPTERS.get(spec.name if spec.is_builtin else "", RecBoleAdapter())


def is_closed_form(model: torch.nn.Module) -> bool:
    """A model that is fitted as it is built has at most one parameter, a dummy for RecBole's optimizer."""
    return sum(parameter.numel() for parameter in model.parameters()) <= 1


def validate_runnable(config: RunConfig) -> None:
    """Reject a model that cannot run here, before any data is read."""
    if reason := get_adapter(config.spec).find_config_error(config.recbole_values):
        raise InputError(f"{config.spec.name} {reason}")
    if config.recbole_values["log_wandb"] and not find_spec("wandb"):
        raise InputError("log_wandb needs another package: pip install wandb")
