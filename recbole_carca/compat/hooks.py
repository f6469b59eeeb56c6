"""Declare patches, and apply each when the RecBole module that needs it is imported."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import wrapt

type Patch = Callable[..., Any]

_pending_hooks: list[tuple[Patch, str]] = []


def install_patches() -> None:
    """Register the declared patches once. Those for modules that are already imported apply immediately."""
    while _pending_hooks:
        wrapt.register_post_import_hook(*_pending_hooks.pop(0))


def patch_module(module_name: str) -> Callable[[Patch], Patch]:
    """Declare `patch(module)`, which runs after `module_name` is imported."""

    def declare(patch: Patch) -> Patch:
        _pending_hooks.append((patch, module_name))
        return patch

    return declare


def patch_method(module_name: str, method_name: str) -> Callable[[Patch], Patch]:
    """Declare `patch(wrapped, instance, *args, **kwargs)`, which wraps the method `Class.method` of `module_name`."""

    def declare(patch: Patch) -> Patch:
        def call_patch(wrapped: Patch, instance: Any, args: Any, kwargs: Any) -> Any:
            return patch(wrapped, instance, *args, **kwargs)

        patch_module(module_name)(partial(wrapt.wrap_function_wrapper, name=method_name, wrapper=call_patch))
        return patch

    return declare


def create_module_proxy(module: ModuleType, **overrides: Any) -> ModuleType:
    """Return a view of `module` with `overrides`, to change a library for one of its importers only."""
    proxy = ModuleType(module.__name__)
    vars(proxy).update(overrides, __getattr__=partial(getattr, module))
    return proxy
