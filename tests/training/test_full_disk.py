"""A full disk at any write ends `train` with one error, and the run can be finished afterwards."""

import errno
import io
import os
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
import safetensors.numpy
import safetensors.torch

from recbole_carca.artifacts import checkpoint
from tests.support import SMALL, load_synthetic_tables, run_command, write_dataset


@contextmanager
def fill_disk_after(write_count):
    """Fail every call that allocates space under the working directory, except the first `write_count`."""
    calls, root = count(), Path.cwd()

    def patch_write(module, name, is_write=lambda *_, **__: True, path_index=0):
        function = getattr(module, name)

        def write(*arguments, **options):
            path = arguments[path_index]
            is_local = isinstance(path, str | Path) and Path(path).absolute().is_relative_to(root)
            if is_local and is_write(*arguments, **options) and next(calls) >= write_count:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            return function(*arguments, **options)

        patch.setattr(module, name, write)

    with pytest.MonkeyPatch.context() as patch:
        patch_write(io, "open", lambda _, mode="r", *__, **___: mode[0] != "r")
        patch_write(os, "open", lambda _, flags, *__, **___: flags & os.O_CREAT)
        patch_write(os, "mkdir", lambda path, *_, **__: not Path(path).exists())
        for module in (safetensors.torch, safetensors.numpy):
            patch_write(module, "save_file", path_index=1)
        yield


def test_full_disk_at_each_write_is_recoverable(monkeypatch, capsys):
    monkeypatch.setattr(checkpoint, "_SAVE_INTERVAL_FACTOR", 0)
    overrides = SMALL | {"epochs": 2, "use_gpu": False, "show_progress": False}
    start = ["train", "-d", write_dataset(*load_synthetic_tables(3)), *(f"--{k}={v}" for k, v in overrides.items())]
    assert run_command(*start, "--run_dir=expected") == 0
    expected = {path.name: path.read_bytes() for path in Path("expected").iterdir()}
    errors = ""
    for write_count in count():
        run_dir = Path(f"run-{write_count}")
        capsys.readouterr()
        with fill_disk_after(write_count):
            status = run_command(*start, "--run_dir", run_dir)
        if status == 0:
            break
        error = capsys.readouterr().err
        assert status == 2 and "Traceback" not in error and error.count("Error") == error.count("No space left") == 1
        errors += error
        assert run_command("train", "--resume", run_dir) == 0 or run_command(*start, "--run_dir", run_dir) == 0
        assert {path.name for path in run_dir.iterdir()} == expected.keys()
        assert all((run_dir / name).read_bytes() == expected[name] for name in ("model.json", "ranks.tsv"))
    assert not [name for name in [*expected, "start.json", "state.safetensors"] if name not in errors]
