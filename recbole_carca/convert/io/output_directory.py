"""The dataset directory, in which the output files appear only when all are complete."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from recbole_carca.errors import InputError

# The .inter file is moved last, because it makes the directory a dataset.
_SUFFIXES = ("item", "features.npz", "yaml", "dropped.tsv", "summary.json", "inter")
_LOCK_NAME = "convert.lock"


@contextmanager
def stage_output(directory: Path, name: str, overwrite: bool, input_paths: list[Path]) -> Iterator[Path]:
    """Yield a staging directory. On success its NAME.* files move to `directory`, whose other files are kept."""
    if not re.fullmatch(r"\w([\w .+-]{0,98}\w)?", name):
        raise InputError(f"--name {name!r} must be a plain name of up to 100 letters, digits, _ and -, like my_shop.")
    targets = [directory / f"{name}.{suffix}" for suffix in _SUFFIXES]

    def validate_targets() -> None:
        for target in filter(Path.exists, reversed(targets)):
            if any(path.exists() and path.samefile(target) for path in input_paths):
                raise InputError(f"The conversion would replace its own input, {target}. Choose another --name.")
            if not overwrite:
                raise InputError(f"{target} exists. Choose another --name or --out, or replace it with --overwrite.")

    # The operating system releases the lock of a killed conversion, which identifies its staging directory.
    for lock_path in directory.parent.glob(f"*/.partial-*/{_LOCK_NAME}"):
        with suppress(OSError):  # includes filelock's Timeout
            with FileLock(lock_path, timeout=0):
                pass
            shutil.rmtree(lock_path.parent)
    validate_targets()
    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            staging = tempfile.TemporaryDirectory(prefix=".partial-", dir=directory)
        except OSError as error:
            raise InputError(f"Cannot write in {directory}: {error.strerror}. Choose another --out.") from None
        with staging, FileLock(Path(staging.name, _LOCK_NAME)):
            yield Path(staging.name).resolve()
            validate_targets()  # a concurrent conversion may have finished
            targets[-1].unlink(missing_ok=True)
            for target in targets:
                if (staged_path := Path(staging.name, target.name)).exists():
                    staged_path.replace(target)
                elif target.suffix != ".npz":  # the user may have written it
                    target.unlink(missing_ok=True)
    finally:
        for path in new_directories:
            with suppress(OSError):  # not empty
                path.rmdir()
