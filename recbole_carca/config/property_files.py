"""Read config values from property files, dictionaries and the command line, and merge them.

YAML is parsed with every scalar left as text, and one function then gives text its type. So a value means the same
in all three places, a column called `no` or a data set called `010` keeps its name, and nothing is evaluated.
"""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path, PurePath
from typing import Any

import yaml

from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.utils.paths import PROPERTIES_DIRECTORY

ConfigValues = dict[str, Any]

MAX_DEPTH, MAX_VALUE_COUNT = 32, 100_000
_TOO_DEEP = f"is nested too deeply: the limit is {MAX_DEPTH} levels"

_KEYWORDS = {"": None, "~": None, "null": None, "none": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?\d{1,100}")
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_VERBATIM_KEYS = {"field_separator", "seq_separator", "inter_matrix_type"}  # DMF takes "01"
_TEXT_KEYS = re.compile(r"model|extends|baseline|dataset|gpu_id|item_attribute|.*_(FIELD|field|path|dir|num_interval)")
_TEXT_COLLECTION_KEYS = re.compile(r"load_col|unload_col|val_interval|selected_features|.*_fields")
_UNMERGED_KEYS = {"split"}  # its one key names the method, so two of them cannot be merged


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


def read_property_file(name: str | Path, extended_by: tuple[Path, ...] = ()) -> ConfigValues:
    """Read a YAML file, given by its path or by a shipped name such as `protocol/uni100`.

    Its key `extends` names a file or a list of files to read first: shipped ones, or paths from this file's directory.
    """
    directory = extended_by[-1].parent if extended_by else Path()
    search_paths = [
        directory / Path(name).expanduser(),
        PROPERTIES_DIRECTORY / f"{name}.yaml",
        PROPERTIES_DIRECTORY / name,
    ]
    path = next((path for path in search_paths if path.is_file()), None)
    if path is None:
        shipped = [
            file.relative_to(PROPERTIES_DIRECTORY).with_suffix("").as_posix()
            for file in PROPERTIES_DIRECTORY.glob("*/*.yaml")
        ]
        raise make_unknown_name_error("property file", str(name), shipped, "(neither a path nor a shipped name)")
    if path.resolve() in extended_by:
        raise InputError(f"{path} extends itself. Remove an `extends`.")
    if len(extended_by) >= MAX_DEPTH:
        raise InputError(f"The `extends` of {extended_by[0]} {_TOO_DEEP}.")
    try:
        with path.open("rb") as stream:
            content = _load_yaml(stream, str(path)) or {}
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that: {error}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Indent with spaces, and quote intervals: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form 'key: value', with a space after the colon.")
    chain = (*extended_by, path.resolve())
    values = parse_values(content)
    if isinstance(values.get("models"), dict):
        values["models"] = {label: resolve_extends(entry, chain) for label, entry in values["models"].items()}
    return resolve_extends(values, chain)


def resolve_extends(values: ConfigValues, extended_by: tuple[Path, ...] = ()) -> ConfigValues:
    """Merge `values` over the property files that their key `extends` names."""
    overrides = {key: value for key, value in values.items() if key != "extends"}
    extends = values.get("extends") or []
    bases = extends if isinstance(extends, list) else [extends]
    return merge_layers(*(read_property_file(str(base), extended_by) for base in bases), overrides)


def parse_values(values: Mapping[str, Any]) -> ConfigValues:
    """Give text values their types, and turn `a.b: 1` into `a: {b: 1}`."""
    result: ConfigValues = {}
    for path, value in values.items():
        key, *inner_keys = str(path).split(".")
        if isinstance(value, str) and not (key in _VERBATIM_KEYS or _TEXT_KEYS.fullmatch(key)):
            value = _parse_collection(key, value)
        for inner_key in reversed(inner_keys):
            value = {inner_key: value}
        _validate_size(value, key)
        if key == "models" and isinstance(value, Mapping):  # a comparison's entries are configs themselves
            value = {str(label): parse_values(_validate_entry(label, entry)) for label, entry in value.items()}
        elif key in _VERBATIM_KEYS:
            value = "\t" if value == r"\t" else value
        else:
            value = _parse_scalars(
                value, keep_text=bool(_TEXT_KEYS.fullmatch(key) or _TEXT_COLLECTION_KEYS.fullmatch(key))
            )
        result = merge_layers(result, {key: value})
    return result


def merge_layers(*layers: Mapping[str, Any]) -> ConfigValues:
    """Merge `layers` key by key, at every depth. Later layers win."""
    result: ConfigValues = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                previous = result.get(key)
                value = merge_layers(
                    previous if isinstance(previous, dict) and key not in _UNMERGED_KEYS else {}, value
                )
            result[key] = value
    return result


def _load_yaml(source: Any, name: str) -> Any:
    try:
        content = yaml.load(source, _TextLoader)
    except RecursionError:
        raise InputError(f"{name} {_TOO_DEEP}.") from None
    _validate_size(content, name)
    return content


def _validate_size(value: Any, name: str) -> None:
    """YAML aliases share their values until they are copied, so a small file can expand exponentially."""
    pending, count = [(value, 0)], 0
    while pending:
        value, depth = pending.pop()
        children = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
        count += len(children)
        if depth > MAX_DEPTH:
            raise InputError(f"{name} {_TOO_DEEP}.")
        if count > MAX_VALUE_COUNT:
            raise InputError(f"{name} has too many values: the limit is {MAX_VALUE_COUNT:,}, with aliases expanded.")
        pending.extend((child, depth + 1) for child in children)


def _validate_entry(label: str, entry: Any) -> Mapping[str, Any]:
    if entry and not isinstance(entry, Mapping):
        raise InputError(f"models.{label} must hold config keys, as in {label}: {{model: CARCA, n_layers: 1}}.")
    return entry or {}


def _parse_collection(key: str, text: str) -> Any:
    if not text.lstrip().startswith(("[", "{")):
        return text
    try:
        return _load_yaml(text, key)
    except yaml.YAMLError:
        if key == "val_interval":  # "[3,inf)" is not a list
            return text
        raise InputError(f"{key}={text} is neither a list like [a, b] nor a mapping like {{a: 1}}.") from None


def _parse_scalars(value: Any, keep_text: bool) -> Any:
    if isinstance(value, Mapping):
        return {key: _parse_scalars(inner, keep_text) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_parse_scalars(inner, keep_text) for inner in value]
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "tolist"):  # NumPy numbers, as parameter sweeps produce
        return value.tolist()
    if not isinstance(value, str):
        return value
    word = value.strip().casefold()
    if keep_text:
        return None if _KEYWORDS.get(word, word) is None else value
    if word in _KEYWORDS:
        return _KEYWORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    return float(word) if _DECIMAL.fullmatch(word) else value
