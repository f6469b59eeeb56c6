"""The keys that all native models share. Defaults are in properties/model/shared.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from recbole_carca.config.groups import ModelConfig, TrainingConfig
from recbole_carca.config.schema import Many, Rate
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.ensemble.linear import list_feature_names
from recbole_carca.errors import make_unknown_name_error


def _validate_feature_name(name: str) -> str:
    if name not in list_feature_names():
        raise ValueError(str(make_unknown_name_error("ensemble feature", name, list_feature_names())).rstrip("."))
    return name


type UnusedKeyRule = tuple[object, str, str]  # a condition, the keys that it leaves without effect, and the reason

HiddenSize = Annotated[int, Field(ge=1, le=8192)]
LayerCount = Annotated[int, Field(ge=1, le=48)]
NegativeCount = Annotated[int, Field(ge=1, le=65_536)]


class SequenceModelConfig(ModelConfig):
    hidden_size: HiddenSize
    dropout_prob: Rate
    use_attributes: bool
    review_field: str | None
    review_size: Annotated[int, Field(ge=1, le=1024)]
    id_dropout_prob: Rate
    repeat_bonus: bool
    evidence: Many[Annotated[str, AfterValidator(_validate_feature_name)]]
    loss_type: Literal["sampled_softmax", "CE", "NLL", "BCE", "BPR", "TOP1"]
    n_negatives: NegativeCount
    negative_sampling: Literal["uniform", "popularity", "unseen"]
    train_targets: Literal["all", "recent", "last", "prefix"]
    id_penalty: NonNegativeFloat
    adam_beta2: Rate
    adam_epsilon: PositiveFloat
    ema_decay: Rate

    @model_validator(mode="after")
    def _validate_negative_count(self) -> Self:
        if self.negative_sampling == "unseen" and self.n_negatives not in range(1, 129):
            raise ValueError("negative_sampling: unseen draws for each target, so set n_negatives to 128 or fewer")
        return self

    def get_preparation_options(self, training: TrainingConfig) -> dict[str, Any]:
        if not (self.review_field and self.use_attributes):
            return {"review_field": self.review_field}
        return {"review_field": self.review_field, "review_size": self.review_size, "review_seed": training.seed}

    def get_auto_values(self, data: PreparedData) -> dict[str, Any]:
        """Return what `auto` means on this data, for each of the model's keys that accepts it."""
        return {}

    def list_unused_key_rules(self) -> list[UnusedKeyRule]:
        return [
            (self.loss_type == "CE", "n_negatives negative_sampling", "loss_type: CE scores all items"),
            (not self.use_attributes, "review_field review_size", "use_attributes is false"),
            (not self.review_field, "review_size", "review_field is not set"),
        ]


class TransformerConfig(SequenceModelConfig):
    n_layers: LayerCount
    n_heads: PositiveInt
    inner_size: HiddenSize
    attn_dropout_prob: Rate
