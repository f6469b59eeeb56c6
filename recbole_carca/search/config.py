"""The schema of the search config. Defaults are in properties/search/default.yaml."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from recbole_carca.config.groups import RUNTIME_KEYS, ColumnConfig, LogLevel, SourceConfig
from recbole_carca.config.property_files import merge_layers, parse_values, read_property_file
from recbole_carca.config.schema import Many, Seed, validate_config
from recbole_carca.errors import InputError, make_unknown_name_error

MAX_ABS_RATING = 1e9

PropertyFiles = Sequence[str | Path] | str | Path | None


def _unwrap_singleton(value: Any) -> Any:
    """RecBole writes topk as a list."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _validate_scale(scale: tuple[float, ...]) -> tuple[float, ...]:
    if len(scale) != 2 or not -MAX_ABS_RATING <= scale[0] < scale[1] <= MAX_ABS_RATING:
        raise ValueError("expected the minimum and the maximum rating, such as [1, 5]")
    return scale


class SearchConfig(SourceConfig, ColumnConfig):
    data_path: str | None
    checkpoint_dir: str
    state: LogLevel
    seed: Seed

    RATING_FIELD: str
    title_field: str | None
    review_field: str | None
    review_size: Annotated[int, Field(ge=1, le=512)]
    max_tags: Annotated[int, Field(ge=1, le=1024)]
    rating_scale: Annotated[Many[float], AfterValidator(_validate_scale)] | None
    liked_rating: Annotated[float | None, BeforeValidator(lambda value: None if value == "auto" else value)]
    filter_outliers: bool

    hidden_size: Annotated[int, Field(ge=1, le=512)]
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    epochs: Annotated[int, Field(ge=0, le=1000)]
    update_epochs: Annotated[int, Field(ge=0, le=1000)]
    refit_error: NonNegativeFloat
    max_ratings: Annotated[int, Field(ge=1, le=4096)]
    prior_examples: Annotated[int, Field(ge=1, le=1024)]
    rating_map: Literal["line", "range"]

    method: str
    topk: Annotated[int, BeforeValidator(_unwrap_singleton), Field(ge=1, le=100)]
    population: Annotated[int, Field(ge=1, le=1000)]

    methods: Many[str]
    item_mean_shrinkage: PositiveFloat
    min_history: PositiveInt
    train_share: Annotated[float, Field(gt=0, lt=1)]
    generations: Annotated[int, Field(ge=1, le=100)]
    runs: Annotated[int, Field(ge=1, le=100)]
    inner_split: bool

    def export_config(self) -> dict[str, Any]:
        return {key: value for key, value in self.to_dict().items() if key not in RUNTIME_KEYS}


def load_search_config(dataset: str | None, files: PropertyFiles, overrides: Mapping[str, Any] | None) -> SearchConfig:
    """Merge the defaults, the property files in order, and then `overrides`."""
    defaults = read_property_file("search/default")
    names = [files] if isinstance(files, str | Path) else files or []
    user_config = merge_layers(
        *map(read_property_file, names), parse_values(overrides or {}), {"dataset": dataset} if dataset else {}
    )
    for key in sorted(user_config.keys() - defaults.keys()):
        raise make_unknown_name_error("setting", key, defaults, "for search")
    config = validate_config(SearchConfig, merge_layers(defaults, user_config))
    if config.population < config.topk:
        raise InputError(f"population={config.population} is less than topk={config.topk}. Raise population.")
    fields = [config.USER_ID_FIELD, config.ITEM_ID_FIELD, config.TIME_FIELD]
    if config.RATING_FIELD.casefold() in map(str.casefold, fields):
        raise InputError("USER_ID_FIELD, ITEM_ID_FIELD, TIME_FIELD and RATING_FIELD must name different columns.")
    return config
