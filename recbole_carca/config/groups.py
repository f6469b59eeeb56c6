"""The keys that every model accepts, in groups by what they affect. Property files list them flat."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from recbole_carca.config.schema import AutoBool, FrozenMap, Interval, Many, Seed, StrictConfig

MAX_HISTORY_LENGTH = 2048
MAX_TOPK = 10_000


def _validate_mode(mode: str) -> str:
    if not re.fullmatch(r"full|(uni|pop)[1-9]\d*", mode):
        raise ValueError("use full, or uni or pop and a number of negatives, such as uni100")
    return mode


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("Unknown encoding. Use a text encoding such as utf-8, utf-16 or cp1252") from None
    return name


Mode = Annotated[str, AfterValidator(_validate_mode)]
LogLevel = Annotated[
    Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], BeforeValidator(lambda level: str(level).upper())
]
type Columns = FrozenMap[Literal["inter", "item", "user"], Many[str]]


class RuntimeConfig(StrictConfig):
    """Describes the machine. It affects no result, is not exported, and may change when a run is reopened."""

    data_path: str | None
    checkpoint_dir: str
    gpu_id: str | int | None
    use_gpu: bool
    state: LogLevel
    show_progress: bool


RUNTIME_KEYS = frozenset(RuntimeConfig.model_fields)


class DialectConfig(StrictConfig):
    """How atomic files are written."""

    field_separator: Annotated[str, Field(min_length=1, max_length=1)]
    seq_separator: Annotated[str, Field(min_length=1)]
    encoding: Annotated[str, AfterValidator(_validate_encoding)]


class SourceConfig(DialectConfig):
    """Which files hold the interactions, and in which columns."""

    dataset: str
    USER_ID_FIELD: str
    ITEM_ID_FIELD: str
    TIME_FIELD: str

    @model_validator(mode="after")
    def _validate_distinct_fields(self) -> Self:
        if len({self.USER_ID_FIELD.casefold(), self.ITEM_ID_FIELD.casefold(), self.TIME_FIELD.casefold()}) < 3:
            raise ValueError("USER_ID_FIELD, ITEM_ID_FIELD and TIME_FIELD must name three different columns")
        return self


class DataConfig(SourceConfig):
    """Determines the interactions and their order, so it is the same for all models of a comparison."""

    rm_dup_inter: Literal["first", "last"] | None
    val_interval: FrozenMap[str, Any] | None
    filter_inter_by_user_or_item: bool
    user_inter_num_interval: Interval | None
    item_inter_num_interval: Interval | None
    filter_outliers: AutoBool
    shuffle_ties: AutoBool
    time_unit: Literal["auto", "s", "ms", "us", "ns", "days", "digits", "order"]


class ColumnConfig(StrictConfig):
    """Which further columns are loaded."""

    RATING_FIELD: str | None
    load_col: Columns | None
    unload_col: Columns | None
    seq_len: FrozenMap[str, PositiveInt] | None


class FeatureConfig(ColumnConfig):
    """Determines how item attributes and context are encoded."""

    context_fields: Many[str]
    request_fields: Many[str]
    number_encoding: Literal["binned", "continuous"]
    number_bins: Annotated[int, Field(ge=2, le=1024)]
    min_token_count: PositiveInt


class Split(StrictConfig):
    """Exactly one of leave-one-out (LS), by user (US) and by time (TS)."""

    LS: Literal["valid_and_test"] | None = None
    US: Annotated[tuple[PositiveFloat, ...], Field(min_length=3, max_length=3)] | None = None
    TS: tuple[PositiveFloat | str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _validate_single_method(cls, split: Any) -> Any:
        if not isinstance(split, dict) or len(split) != 1 or not any(map(split.get, cls.model_fields)):
            raise ValueError(
                "use {LS: valid_and_test} (leave one out), {US: [0.8, 0.1, 0.1]} (by user) "
                "or {TS: [0.8, 0.1, 0.1]} (by time)"
            )
        return split

    @model_validator(mode="after")
    def _validate_temporal_split(self) -> Self:
        types = [type(part) for part in self.TS or [1.0] * 3]
        if types == [str, str]:
            valid_start, test_start = (date.fromisoformat(str(part)) for part in self.TS or [])
            if valid_start < test_start:
                return self
        if types != [float] * 3:
            raise ValueError("TS takes three fractions, or the first days of validation and of test as YYYY-MM-DD")
        return self


class Modes(StrictConfig):
    valid: Mode
    test: Mode


class EvalArgs(StrictConfig):
    split: Split
    group_by: Literal["user"]
    order: Literal["TO"]
    mode: Modes


class ProtocolConfig(StrictConfig):
    """Determines the evaluation samples, their candidates and the metrics: the same for all models of a comparison."""

    eval_args: EvalArgs
    eval_seed: Seed
    exclude_seen: AutoBool
    min_history: PositiveInt
    metrics: Annotated[Many[str], Field(min_length=1)]
    topk: Annotated[Many[Annotated[int, Field(ge=1, le=MAX_TOPK)]], Field(min_length=1)]
    valid_metric: str
    tail_ratio: PositiveFloat
    metric_decimal_place: Annotated[int, Field(ge=1, le=15)]


class EvaluationConfig(ProtocolConfig):
    """May change after training, except for the split."""

    eval_batch_size: PositiveInt


class NegativeSamplingArgs(StrictConfig):
    distribution: Literal["uniform", "popularity"] | None
    sample_num: PositiveInt | None
    alpha: NonNegativeFloat | None
    dynamic: bool
    candidate_num: NonNegativeInt

    @model_validator(mode="after")
    def _validate_sampling(self) -> Self:
        if self.distribution and (not self.sample_num or (self.distribution == "popularity" and self.alpha is None)):
            raise ValueError(f"distribution: {self.distribution} needs sample_num, and popularity needs alpha")
        if self.dynamic and not self.candidate_num:
            raise ValueError("dynamic: true needs a candidate_num of at least 1")
        return self


class GradientClippingArgs(StrictConfig):
    max_norm: PositiveFloat
    norm_type: PositiveFloat = 2.0


class TrainingConfig(StrictConfig):
    seed: Seed
    reproducibility: bool
    epochs: PositiveInt
    train_batch_size: PositiveInt
    learner: Annotated[
        Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"], BeforeValidator(lambda name: str(name).lower())
    ]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    clip_grad_norm: GradientClippingArgs | None
    train_neg_sample_args: NegativeSamplingArgs | None
    enable_amp: AutoBool
    eval_step: NonNegativeInt
    stopping_step: NonNegativeInt
    max_train_minutes: PositiveFloat | None


class ModelConfig(StrictConfig):
    """A registered model declares its keys in a subclass."""

    model: str
    MAX_ITEM_LIST_LENGTH: Annotated[int, Field(ge=1, le=MAX_HISTORY_LENGTH)]
    time_context: Literal["order", "past", "request", "date"]

    def get_preparation_options(self, training: TrainingConfig) -> dict[str, Any]:
        """Return the optional fields of `PreparationConfig` that this model needs."""
        return {}
