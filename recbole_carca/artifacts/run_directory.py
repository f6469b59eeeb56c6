"""A run's directory and its log. Its files are written atomically."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError

from recbole_carca.config.property_files import ConfigValues, read_property_file
from recbole_carca.data.atomic_file import validate_file_size
from recbole_carca.errors import InputError
from recbole_carca.utils.files import list_changed_files, write_atomically
from recbole_carca.utils.logging import LogFileHandler, capture_log

FORMAT_VERSION = 2


class RunDirectory:
    """Only `create` makes the directory, so that rejected input leaves nothing behind."""

    def __init__(
        self, run_dir: str | Path | None, parent: str = "", name: str = "", reopen: bool = False, shared_as: str = ""
    ) -> None:
        """Without `run_dir` the directory is a new one under `parent`. With `reopen` it may hold files already.

        `shared_as` names a kind of directory, such as "study", that later calls and other processes may continue.
        """
        self._requested_path = path = None if run_dir is None else Path(run_dir).expanduser()
        self._parent, self._name = Path(parent).expanduser(), name
        self._log_handler = LogFileHandler()
        self._reopen, self._marker = reopen, shared_as and f".recbole-carca-{shared_as}"
        if reopen or not path or not path.exists():
            return
        is_in_use = not path.is_dir() or any(path.iterdir())
        if is_in_use and not (shared_as and (path / self._marker).exists()):
            alternative = shared_as and f" or an earlier {shared_as}"
            raise InputError(f"{path} exists and is not an empty directory{alternative}. Choose another directory.")

    def capture_log(self, level: str) -> AbstractContextManager[None]:
        """Send the package's log to train.log, including what is logged before `create`."""
        return capture_log(self._log_handler, level)

    def create(self, subdirectory: str = "") -> None:
        try:
            (self._requested_path or self._parent).mkdir(parents=True, exist_ok=True)
            prefix = f"{self._name}-{datetime.now():%Y%m%d-%H%M%S}-"
            self.path = self._requested_path or self._parent / Path(tempfile.mkdtemp("", prefix, self._parent)).name
            if self._marker:  # first, so that another process finds the directory either empty or marked
                (self.path / self._marker).touch()
            (self.path / subdirectory).mkdir(exist_ok=True)
            # Exclusive creation: of two runs that were given one directory, only one gets it.
            (self.path / "train.log").touch(exist_ok=bool(self._reopen or self._marker))
        except OSError as error:
            message = f"Cannot start a run in {error.filename}: {error.strerror}. Choose another directory."
            raise InputError(message) from None
        self._log_handler.path = (self.path / "train.log").absolute()

    def remove_log(self) -> None:
        self._log_handler.path = None
        (self.path / "train.log").unlink()

    def write_text(self, name: str, text: str) -> None:
        write_atomically(self.path / name, lambda path: path.write_text(text, encoding="utf-8", newline="\n"))

    def write_json(self, name: str, content: Any, indent: int | None = 2) -> None:
        self.write_text(name, json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")

    def write_config(self, values: Mapping[str, Any]) -> None:
        self.write_text("config.yaml", yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True))


@contextmanager
def wrap_read_errors(path: Path, *further_errors: type[Exception]) -> Iterator[Path]:
    """Report a missing, unparsable or incomplete file as an InputError. Other exceptions are bugs, and propagate."""
    read_errors: tuple[type[Exception], ...] = (OSError, ValueError, LookupError, SafetensorError, *further_errors)
    try:
        yield path
    except InputError:
        raise
    except read_errors as error:
        raise InputError(f"{path} is missing or damaged ({error!r:.200}). Copy the run again, or repeat it.") from None


def read_config(path: Path) -> ConfigValues:
    """Read a run's property file."""
    with wrap_read_errors(path):
        path.stat()  # so that a missing file is not taken for a shipped name
        return read_property_file(path)


def read_json(path: Path) -> dict[str, Any]:
    """Read one of a run's JSON files, each of which states its format."""
    with wrap_read_errors(path, TypeError):  # if the JSON has other types
        validate_file_size(path)
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {content['format']}, from a newer release: this one reads up to {FORMAT_VERSION}. "
                "Upgrade recbole-carca."
            )
        return content


def validate_data_unchanged(before: Mapping[str, str], after: Mapping[str, str], run_dir: Path) -> None:
    """Compare two sets of file digests."""
    if changed := list_changed_files(before, after):
        raise InputError(f"{', '.join(changed)} changed after {run_dir} began. Put the data back, or start a new run.")
