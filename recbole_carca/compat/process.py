"""Process-wide state: random generators, hardware capabilities and the memory allocator."""

import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
lazy import ctypes

lazy import numpy as np
lazy import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@contextmanager
def preserve_random_state(use_gpu: bool) -> Iterator[None]:
    """Restore the global generators on exit: RecBole reseeds them, but they belong to the application."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if use_gpu or torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def has_native_bfloat16(device_type: str) -> bool:
    """Return whether the hardware multiplies bfloat16 natively. Emulation is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def retain_freed_memory() -> None:
    """Stop glibc from returning each freed tensor to the system: remapping it costs a quarter of a training step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
