"""What the pipeline needs to know about each model class, and the lookup of models by name."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from inspect import isabstract
from pathlib import Path
from typing import Any

from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.utils.paths import get_recbole_directory

_MODELS_PACKAGE = "recbole_carca.models"


@dataclass(frozen=True)
class ModelSpec:
    """The defaults describe a plain RecBole model.

    Attributes:
        config_schema: the `ModelConfig` subclass that declares the model's keys, if it has one.
        property_files: the model's defaults, by path or shipped name. Later files win.
        trainer: the trainer class as "module:Class". The pipeline calls its class method `create`.
        is_native: whether it is a `SequenceModel`, which has `create_scorer` and supports data-parallel training.
    """

    model_class: Any
    config_schema: Any = None
    property_files: tuple[str | Path, ...] = ()
    trainer: str = "recbole_carca.training.recbole_trainer:RecBoleTrainer"
    is_native: bool = False

    @property
    def name(self) -> str:
        return self.model_class.__name__

    @property
    def is_builtin(self) -> bool:
        """Whether RecBole ships this class."""
        return self.model_class.__module__.startswith("recbole.")

    @property
    def accepts_unknown_keys(self) -> bool:
        """An unregistered class of the user's may read keys that no schema or property file declares."""
        return not self.is_builtin and self.model_class not in _SPECS


_SPECS: dict[type, ModelSpec] = {}


def register_model(
    model_class: type | None = None, /, *, property_file: str | Path | None = None, **fields: Any
) -> Any:
    """Make a model class available by name. Use it as a decorator, with or without arguments.

    Args:
        property_file: defaults that are merged over those of the nearest registered base class.
        fields: attributes of `ModelSpec` that differ from that base class's.
    """

    def register(model_class: type) -> type:
        spec = get_model_spec(model_class)
        property_files = (*spec.property_files, *filter(None, [property_file]))
        _SPECS[model_class] = replace(spec, property_files=property_files, **fields)
        return model_class

    return register if model_class is None else register(model_class)


def get_model_spec(model: str | type) -> ModelSpec:
    """Look up a name among the registered models and then RecBole's. A class inherits its base class's spec."""
    if isinstance(model, type):
        base = next((base for base in model.__mro__ if base in _SPECS), None)
        return replace(_SPECS[base], model_class=model) if base else ModelSpec(model)
    if model in (registered := get_registered_models()):
        return registered[model]
    if model in list_builtin_models():
        get_model: Callable[[str], type] = pkgutil.resolve_name("recbole.utils:get_model")
        return ModelSpec(get_model(model))
    if model in _list_recbole_property_files():
        raise InputError(f"{model} is neither a sequential nor a general model. Run it with RecBole's own run_recbole.")
    raise make_unknown_name_error("model", model, [*registered, *list_builtin_models()])


def get_registered_models() -> dict[str, ModelSpec]:
    """Of two classes with one name, the one that was registered later wins."""
    _import_models()
    return {spec.name: spec for spec in _SPECS.values() if not isabstract(spec.model_class)}


def list_native_models() -> list[str]:
    return [name for name, spec in get_registered_models().items() if spec.is_native]


def list_builtin_models() -> list[str]:
    """List the sequential and general models of the installed RecBole."""
    families = ("sequential_recommender", "general_recommender")
    modules = {file.stem for family in families for file in (get_recbole_directory() / "model" / family).glob("*.py")}
    return sorted(name for name in _list_recbole_property_files() | {"Random"} if name.lower() in modules)


def _list_recbole_property_files() -> set[str]:
    return {file.stem for file in (get_recbole_directory() / "properties" / "model").glob("*.yaml")}


@cache
def _import_models() -> None:
    """Deferred until a name is looked up, because the model modules import torch."""
    for module in pkgutil.iter_modules(import_module(_MODELS_PACKAGE).__path__):
        import_module(f"{_MODELS_PACKAGE}.{module.name}")
