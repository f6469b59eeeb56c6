"""The state of an unfinished run, from which it resumes to the result of an uninterrupted one."""

import json
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from recbole_carca.artifacts.migrations import migrate_config, migrate_progress, migrate_weights
from recbole_carca.artifacts.run_directory import FORMAT_VERSION, read_json, wrap_read_errors
from recbole_carca.errors import InputError
from recbole_carca.utils.files import write_atomically

_SAVE_INTERVAL_FACTOR = 20  # times the duration of the last save, so that saving takes at most 5% of a run


@dataclass
class TrainerState:
    tensors: dict[str, dict[str, Tensor]]  # by group: "model", "best", "other", and one for each optimizer
    progress: dict[str, Any]  # the trainer's counters, as JSON values
    model_counters: dict[str, Any] = field(default_factory=dict)  # the model's, outside its state dict


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    # safetensors rejects tensors that share memory, as tied weights do.
    copies = {name: tensor.detach().to_dense().contiguous().to("cpu", copy=True) for name, tensor in tensors.items()}
    write_atomically(path, lambda temporary_path: safetensors.torch.save_file(copies, temporary_path, metadata))


class Checkpoint:
    """The subdirectory that a run has until it is finished: how it was started, and its latest state."""

    def __init__(self, run_dir: Path) -> None:
        self._directory = run_dir / "unfinished"
        self._start_path, self.state_path = self._directory / "start.json", self._directory / "state.safetensors"
        self._next_save_time = 0.0

    def exists(self) -> bool:
        return self._start_path.exists()

    def write_start_record(self, record: Mapping[str, Any]) -> None:
        self._directory.mkdir(exist_ok=True)
        write_atomically(
            self._start_path, lambda path: path.write_text(json.dumps({"format": FORMAT_VERSION, **record}))
        )

    def read_start_record(self) -> dict[str, Any]:
        record = read_json(self._start_path)
        with wrap_read_errors(self._start_path):
            values = migrate_config(record["settings"], record["format"])
            return {"settings": values} | {key: record[key] for key in ("saved", "nproc", "data_path", "data_files")}

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Keep a second process from training into the same directory. The OS releases the lock of a killed one."""
        try:
            lock = FileLock(self._directory / "lock").acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"{self._directory.parent} is being trained by another process. Stop that first."
            ) from None
        with lock:
            for partial_file in self._directory.parent.rglob(".*.partial"):
                partial_file.unlink()
            yield

    def remove(self) -> None:
        self._start_path.unlink(missing_ok=True)  # first, so that a partly removed checkpoint does not exist
        shutil.rmtree(self._directory, ignore_errors=True)

    def save_if_due(self, get_state: Callable[[], TrainerState]) -> None:
        start_time = perf_counter()
        if start_time < self._next_save_time:
            return
        state = get_state()
        tensors = {
            f"{group}/{name}": tensor for group, named in state.tensors.items() for name, tensor in named.items()
        }
        metadata = {"format": FORMAT_VERSION, "trainer": state.progress, "model": state.model_counters}
        write_tensors(self.state_path, tensors, {key: json.dumps(value) for key, value in metadata.items()})
        self._next_save_time = perf_counter() + _SAVE_INTERVAL_FACTOR * (perf_counter() - start_time)

    def load_state(self, evidence: Collection[str]) -> TrainerState | None:
        """Return None if no epoch was saved. `evidence` is the run's value of that key."""
        if not self.state_path.exists():
            return None
        with wrap_read_errors(self.state_path, TypeError), safetensors.safe_open(self.state_path, "pt") as file:
            tensors: dict[str, dict[str, Tensor]] = {"model": {}, "best": {}}
            for key in file.keys():  # noqa: SIM118  (not a dict)
                group, name = key.split("/", 1)
                tensors.setdefault(group, {})[name] = file.get_tensor(key).clone()
            metadata = {"format": "1"} | file.metadata()
            version, progress, model_counters = (json.loads(metadata[key]) for key in ("format", "trainer", "model"))
            tensors |= {group: migrate_weights(tensors[group], version, evidence) for group in ("model", "best")}
            return TrainerState(tensors, migrate_progress(progress, version), model_counters)
