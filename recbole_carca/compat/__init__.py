"""Workarounds for specific versions of RecBole, NumPy, pandas, SciPy and torch. Importing it imports none of them."""

from recbole_carca.compat import dataset, dependencies, model_correctness, model_runtime  # noqa: F401  (they declare patches)
from recbole_carca.compat.hooks import install_patches
from recbole_carca.compat.process import has_native_bfloat16, preserve_random_state, retain_freed_memory
from recbole_carca.compat.trainer import clear_cached_embeddings, disable_trainer_output

__all__ = [
    "clear_cached_embeddings",
    "disable_trainer_output",
    "has_native_bfloat16",
    "install_patches",
    "preserve_random_state",
    "retain_freed_memory",
]
