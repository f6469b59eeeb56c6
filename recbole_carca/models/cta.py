"""CTA as a RecBole model."""

from copy import deepcopy
from logging import getLogger
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from torch import nn

from recbole_carca.config.schema import Many
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.models.base import SequenceModel
from recbole_carca.models.config import HiddenSize, TransformerConfig, UnusedKeyRule
from recbole_carca.models.inputs import build_context_encoder, get_field_sizes, select_options
from recbole_carca.nn.context import FieldEncoder, includes_time_context
from recbole_carca.nn.cta.kernels import TemporalKernels
from recbole_carca.nn.cta.network import CTANetwork, CTAOptions
from recbole_carca.registry import register_model

logger = getLogger(__name__)


class CTAConfig(TransformerConfig):
    architecture: Literal["default", "cta"]
    window_size: Annotated[int, Field(ge=1, le=256)]
    kernels: Annotated[
        Many[Literal["exponential", "logarithmic", "linear", "constant"]], Field(min_length=1, max_length=64)
    ]
    kernel_mixture: Literal["context", "local", "global"]
    rnn_size: HiddenSize
    flat_attention: bool
    use_positions: bool
    tied_embeddings: bool

    @model_validator(mode="after")
    def _validate_window_size(self) -> Self:
        if self.window_size > self.MAX_ITEM_LIST_LENGTH:
            raise ValueError(f"window_size={self.window_size} is more than MAX_ITEM_LIST_LENGTH. Change either")
        return self

    def list_unused_key_rules(self) -> list[UnusedKeyRule]:
        block_keys = "n_layers n_heads inner_size dropout_prob attn_dropout_prob use_positions"
        return [
            *super().list_unused_key_rules(),
            (len(self.kernels) == 1, "kernel_mixture rnn_size", "there is only one kernel"),
            (self.kernel_mixture != "context", "rnn_size", "only kernel_mixture: context has an RNN"),
            (self.architecture == "cta" and self.flat_attention, block_keys, "flat_attention bypasses the blocks"),
        ]


@register_model(config_schema=CTAConfig, property_file="model/CTA")
class CTA(SequenceModel):
    """Contextualized temporal attention (Wu, Cai and Wang, WWW 2020)."""

    options: CTAConfig

    def select_time_context(self) -> str:
        if set(self.options.kernels) == {"constant"}:
            return "order"
        time_context = self.options.time_context
        return "request" if time_context == "date" and self.options.architecture == "cta" else time_context

    def build_network(self, data: PreparedData) -> CTANetwork:
        options, is_published = self.options, self.options.architecture == "cta"
        calendar_context = "order" if is_published else self.time_context
        if data.time_unit == "order":  # the kernels need no calendar, so they work on a time column in any unit
            self.time_context = self.select_time_context().replace("date", "request")
        time_scale = data.interactions.median_gap if includes_time_context(self.time_context, "past") else 1.0
        logger.info("CTA's time scale is %g", time_scale)
        if is_published:
            nn.init.normal_(self.items.id_embedding)
        return CTANetwork(
            select_options(options, CTAOptions),
            self.time_context,
            TemporalKernels(options.kernels, time_scale, learn_rates=not is_published),
            FieldEncoder(get_field_sizes(data), options.hidden_size),
            build_context_encoder(self.run_config, data, calendar_context, options.hidden_size, {"gap"}),
            None if options.tied_embeddings else deepcopy(self.items),
        )
