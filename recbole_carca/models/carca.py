"""CARCA as a RecBole model."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator
from torch import nn

from recbole_carca.config.schema import allow_auto
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.models.base import SequenceModel
from recbole_carca.models.config import HiddenSize, LayerCount, NegativeCount, TransformerConfig, UnusedKeyRule
from recbole_carca.models.inputs import build_context_encoder, select_options
from recbole_carca.nn.carca.network import CARCANetwork, CARCAOptions
from recbole_carca.registry import register_model


class CARCAConfig(TransformerConfig):
    n_layers: Annotated[int | str, allow_auto(LayerCount)]  # type: ignore[assignment]
    n_negatives: Annotated[int | str, allow_auto(NegativeCount)]  # type: ignore[assignment]
    architecture: Literal["default", "carca", "sasrec"]
    feature_size: HiddenSize | None
    calendar_only: bool
    causal: bool
    position_encoding: Literal["relative", "absolute", "off"]
    residual: Literal["additive", "multiplicative"]
    scoring: Literal["cross_and_dot", "cross", "dot"]
    cross_size: HiddenSize
    cross_residual: bool

    @model_validator(mode="after")
    def _validate_residual(self) -> Self:
        if self.architecture == "default" and self.residual == "multiplicative":
            raise ValueError("residual: multiplicative belongs to the published blocks. Set architecture: carca too")
        return self

    def get_auto_values(self, data: PreparedData) -> dict[str, Any]:
        # A larger network is worth its time only with ids alone.
        has_attributes = self.use_attributes and data.attributes
        return {"n_layers": 1, "n_negatives": 512} if has_attributes else {"n_layers": 2, "n_negatives": 1024}

    def list_unused_key_rules(self) -> list[UnusedKeyRule]:
        return [
            *super().list_unused_key_rules(),
            (self.scoring == "dot", "cross_size cross_residual", "scoring: dot has no cross-attention"),
            (self.architecture == "default", "cross_residual", "only the published architectures use it"),
            (self.architecture != "default", "cross_size", "only architecture: default uses it"),
            (self.time_context == "order", "calendar_only", "time_context is order"),
        ]


@register_model(config_schema=CARCAConfig, property_file="model/CARCA")
class CARCA(SequenceModel):
    """Context- and attribute-aware sequential recommendation via cross-attention (Rashed et al., RecSys 2022)."""

    def build_network(self, data: PreparedData) -> CARCANetwork:
        options = select_options(self.options, CARCAOptions)
        excluded_features = {"gap", "hour"} if options.calendar_only else set()
        embedding_dim = options.feature_size or options.hidden_size
        context = build_context_encoder(self.run_config, data, self.time_context, embedding_dim, excluded_features)
        network = CARCANetwork(options, context, self.items.feature_projection)
        if options.architecture != "default":
            self._initialize_as_published(context)
        return network

    def _initialize_as_published(self, context: nn.Module) -> None:
        for name, parameter in [*self.items.named_parameters(), *context.named_parameters()]:
            if name == "id_embedding":
                nn.init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                nn.init.normal_(parameter, std=0.01)
