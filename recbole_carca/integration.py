"""Make RecBole's own entry points find the registered native models, their dataset, trainer and config."""

import sys
from collections.abc import Callable
from copy import deepcopy
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, cast

import wrapt

from recbole_carca.registry import ModelSpec, get_model_spec, get_registered_models

_SEQUENTIAL_PACKAGE = "recbole.model.sequential_recommender"
# Named by string and resolved on first use, so that importing the package imports neither torch nor RecBole.
_DATASET = "recbole_carca.data.recbole_dataset:InteractionDataset"
_CONFIG_MODULE = "recbole_carca.config.recbole_config"


def install_integration() -> None:
    sys.meta_path.append(_ModelModuleFinder())
    _add_lookup(_SEQUENTIAL_PACKAGE, "", lambda spec: spec.model_class)
    _add_lookup("recbole.data.dataset", "Dataset", lambda spec: resolve_name(_DATASET))
    _add_lookup("recbole.trainer", "Trainer", lambda spec: resolve_name(spec.trainer))
    wrapt.register_post_import_hook(_patch_config, "recbole.config.configurator")


class _ModelModuleFinder:
    """RecBole's `get_model` imports a module with the model's lower-case name."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module_name = fullname.rpartition(".")
        if package != _SEQUENTIAL_PACKAGE:
            return None
        specs = (spec for spec in get_registered_models().values() if spec.name.lower() == module_name)
        return ModuleSpec(fullname, cast(Any, self)) if any(spec.is_native for spec in specs) else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Use the default module type."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: getattr(sys.modules[_SEQUENTIAL_PACKAGE], name)


def _add_lookup(module_name: str, suffix: str, get_value: Callable[[ModelSpec], Any]) -> None:
    """Give a RecBole module the attribute `<model name><suffix>` for each native model."""

    def get_attribute(name: str) -> Any:
        is_class_name = name[0].isupper() and name.endswith(suffix)
        spec = get_registered_models().get(name.removesuffix(suffix)) if is_class_name else None
        if not spec or not spec.is_native:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        return get_value(spec)

    wrapt.register_post_import_hook(lambda module: vars(module).update(__getattr__=get_attribute), module_name)


def _patch_config(module: ModuleType) -> None:
    """Give a stock `Config` of a native model this package's defaults, its validation and a `run_config`."""

    def get_final_values(wrapped: Callable[[], Any], config: Any, args: Any, kwargs: Any) -> Any:
        is_native = get_model_spec(config.model_class).is_native
        return resolve_name(_CONFIG_MODULE).adopt_stock_config(config) if is_native else wrapped()

    def initialize(wrapped: Callable[..., None], config: Any, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if "initial_run_config" in vars(config):
            config.initial_values = deepcopy(config.final_config_dict)

    wrapt.wrap_function_wrapper(module, "Config._get_final_config_dict", get_final_values)
    wrapt.wrap_function_wrapper(module, "Config.__init__", initialize)
    module.Config.run_config = property(lambda config: resolve_name(_CONFIG_MODULE).apply_assignments(config))
