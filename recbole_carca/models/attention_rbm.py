"""The attention-RBM as a RecBole model."""

from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from recbole.data.interaction import Interaction
from torch import Tensor

from recbole_carca.config.groups import TrainingConfig
from recbole_carca.config.schema import allow_auto
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.models.base import SequenceModel
from recbole_carca.models.config import HiddenSize, SequenceModelConfig, UnusedKeyRule
from recbole_carca.models.inputs import build_context_encoder, select_options
from recbole_carca.models.objective import TrainingLogits
from recbole_carca.nn.rbm.free_energy import FreeEnergyHead
from recbole_carca.nn.rbm.network import RBMNetwork, RBMOptions
from recbole_carca.registry import register_model


class AttentionRBMConfig(SequenceModelConfig):
    inner_size: HiddenSize
    hidden_units: Annotated[int, Field(ge=0, le=256, multiple_of=4)]
    history_attention: bool
    feature_attention: bool
    liked_rating: Annotated[float | str, allow_auto(float)]
    rbm_training: Literal["contrast", "cd", "both"]
    cd_steps: Annotated[int, Field(ge=1, le=1000)]

    @model_validator(mode="after")
    def _validate_negatives_for_cd(self) -> Self:
        samples_catalog = self.loss_type == "sampled_softmax" and self.negative_sampling != "unseen"
        if self.rbm_training != "contrast" and not (samples_catalog or self.loss_type == "CE"):
            raise ValueError(
                f"rbm_training: {self.rbm_training} needs loss_type: CE, "
                "or sampled_softmax with uniform or popularity negatives"
            )
        return self

    def get_preparation_options(self, training: TrainingConfig) -> dict[str, Any]:
        return super().get_preparation_options(training) | {"liked_rating": self.liked_rating}

    def list_unused_key_rules(self) -> list[UnusedKeyRule]:
        return [
            *super().list_unused_key_rules(),
            (self.rbm_training == "contrast", "cd_steps", "rbm_training: contrast runs no Gibbs sampling"),
        ]


@register_model(config_schema=AttentionRBMConfig, property_file="model/AttentionRBM")
class AttentionRBM(SequenceModel):
    """A conditional RBM with attention, after Bao et al. (Acta Automatica Sinica, 2023)."""

    concatenates_attributes = True
    options: AttentionRBMConfig
    network: RBMNetwork

    def build_network(self, data: PreparedData) -> RBMNetwork:
        self.group_names = [self.ITEM_ID, *self.attribute_names]
        if data.negative_feedback_field:
            self.history_fields.append(data.negative_feedback_field)
        options = select_options(self.options, RBMOptions)
        context = build_context_encoder(self.run_config, data, self.time_context, options.hidden_size)
        return RBMNetwork(options, len(self.group_names), context, data.negative_feedback_field)

    def explain(self, interaction: Interaction) -> tuple[dict[str, Tensor], dict[str, float]]:
        batch = self.build_batch(interaction)
        user, _ = self.network.encode_user(batch, *self.embed_items(batch.items))
        weights = self.network.compute_feature_weights(user)[0, 0].tolist()
        return super().explain(interaction)[0], dict(zip(self.group_names, weights, strict=True))

    def compute_target_losses(self, logits: TrainingLogits) -> Tensor:
        if self.options.rbm_training == "contrast":
            return super().compute_target_losses(logits)
        assert isinstance(logits.head, FreeEnergyHead)
        scores = torch.cat([logits.positive[:, None], logits.negative], dim=1).to(self.items.id_embedding.dtype)
        probabilities = logits.head.compute_reconstruction_probabilities(
            scores, logits.targets, logits.negatives, self.options.cd_steps
        )
        # The free energy of the target minus that of its reconstruction. Its gradient is contrastive divergence.
        divergence = (probabilities * scores.nan_to_num(neginf=0.0)).sum(1) - scores[:, 0]
        if self.options.rbm_training == "cd":
            return divergence
        return (divergence + super().compute_target_losses(logits)) / 2
