"""The base class and value types of config schemas, and their validation."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WrapSerializer,
)

from recbole_carca.errors import InputError, make_unknown_name_error

_BOUND = r"\s*[-+]?(inf|[\d.]+(e[-+]?\d+)?)\s*"
_INTERVAL = rf"\s*[\[(]{_BOUND},{_BOUND}[\])]\s*"


def validate_interval(text: Any) -> str:
    """Accept RecBole's interval syntax. RecBole itself ignores a malformed interval."""
    if not isinstance(text, str) or not re.fullmatch(f"{_INTERVAL}(;{_INTERVAL})*", text):
        raise ValueError('write an interval in quotes, such as "[5,inf)"')
    return text


def allow_auto(value_type: Any) -> BeforeValidator:
    """Accept `auto` or a `value_type`, and report errors as those of `value_type`."""
    return BeforeValidator(lambda value: value if value == "auto" else TypeAdapter(value_type).validate_python(value))


def convert_collections(value: Any, mapping_type: Any = frozendict, sequence_type: Any = tuple) -> Any:
    """Return a deep copy in the given types, which by default are immutable."""
    if isinstance(value, Mapping):
        return mapping_type({key: convert_collections(value[key], mapping_type, sequence_type) for key in value})
    if isinstance(value, list | tuple):
        return sequence_type(convert_collections(child, mapping_type, sequence_type) for child in value)
    return value


def _convert_to_sequence(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


type Many[Item] = Annotated[tuple[Item, ...], BeforeValidator(_convert_to_sequence)]
type FrozenMap[Key, Value] = Annotated[
    Mapping[Key, Value],
    AfterValidator(lambda value: convert_collections(value)),
    WrapSerializer(lambda value, serialize: serialize(dict(value))),
]
Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Interval = Annotated[str, BeforeValidator(validate_interval)]
AutoBool = Annotated[bool | str, allow_auto(bool)]


class StrictConfig(BaseModel):
    """An immutable group of keys, in which an unknown key is an error. Defaults are in properties/."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


def validate_config[Schema: StrictConfig](schema: type[Schema], values: Mapping[str, Any]) -> Schema:
    """Raise an InputError that lists every invalid value."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_describe_error(schema, details) for details in error.errors())) from None


def _describe_error(schema: Any, details: Any) -> str:
    key = ".".join(str(part) for part in details["loc"] if part != "[key]")
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "extra_forbidden":
        *parents, name = details["loc"]
        for parent in parents:
            annotation = schema.model_fields[parent].annotation
            schema = getattr(annotation, "__args__", [annotation])[0]  # of `Schema | None`
        return str(make_unknown_name_error("key", name, schema.model_fields, f"in {'.'.join(parents)}"))
    if details["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
        return str(make_unknown_name_error("value", str(details["input"]), choices, f"for {key}"))
    if details["type"] == "missing":
        return f"{key} must be set."
    return f"{key}={details['input']!r}: {message}." if key else f"{message}."
