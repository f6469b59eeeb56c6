"""Helpers shared by the benchmarks. It imports no torch, because a child's peak memory starts at its parent's."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter
from typing import Any

# Published figures, and those in docs/, keep the file order of interactions with equal timestamps.
BENCHMARK_CONFIG = {"shuffle_ties": False, "show_progress": False}
BENCHMARK_FLAGS = [f"--{key}={str(value).lower()}" for key, value in BENCHMARK_CONFIG.items()]


def create_parser(description: str | None) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=formatter, allow_abbrev=False)


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start_time = perf_counter()
    function(*arguments)
    return perf_counter() - start_time


def measure_process(*arguments: object) -> tuple[float, float]:
    """Return a new Python process's seconds and peak memory in GB."""
    start_time = perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    stderr = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(stderr.decode())
    return perf_counter() - start_time, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a new process, which inherits no allocator state and no cache."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()
