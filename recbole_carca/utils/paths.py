"""Where shipped files and data sets are found, from any working directory."""

from importlib.util import find_spec
from pathlib import Path

from recbole_carca.errors import InputError, make_unknown_name_error

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel carries the two top-level directories inside the package; a clone has them beside it.
_SHIPPED_DIRECTORY = (
    _PACKAGE_DIRECTORY / "shipped" if (_PACKAGE_DIRECTORY / "shipped").is_dir() else _PACKAGE_DIRECTORY.parent
)
PROPERTIES_DIRECTORY = _SHIPPED_DIRECTORY / "properties"


def get_recbole_directory() -> Path:
    """Locate the installed RecBole without importing it."""
    spec = find_spec("recbole")
    assert spec is not None and spec.submodule_search_locations is not None
    return Path(next(iter(spec.submodule_search_locations)))


def find_dataset(name: str, data_path: str | None) -> Path:
    """Return the directory that holds NAME.inter. Nothing is ever downloaded."""
    examples = get_recbole_directory() / "dataset_example"
    if data_path is None:
        parents = [Path("dataset"), Path("dataset_atomic"), _SHIPPED_DIRECTORY / "dataset_atomic", examples]
        directories = [parent / name for parent in parents]
    else:
        parents = [Path(data_path).expanduser()]
        # As in RecBole, ml-100k is found wherever data_path points.
        directories = [parents[0] / name, parents[0], examples / name]
    for directory in directories:
        if (directory / f"{name}.inter").is_file():
            return directory
    available = {file.stem for parent in parents for file in parent.glob("*/*.inter") if file.stem == file.parent.name}
    location = f"(no file {directories[0] / name}.inter)"
    error = make_unknown_name_error("dataset", name, available, location)
    raise InputError(f"{error} Set --data_path to the directory that holds {name}/.")
