"""What the commands' parsers share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from recbole_carca.errors import InputError

Commands = argparse._SubParsersAction
Runner = Callable[[argparse.Namespace], None]

_CONFIG_HELP = """\
any config key:
  --KEY=VALUE           for example {examples}
                        These win over property files. docs/{page} lists them.
"""


def add_command(
    commands: Commands, name: str, description: str, run: Runner, examples: str = "", page: str = "settings.md"
) -> argparse.ArgumentParser:
    """Add a command. If it has `examples` of config keys, it takes any --KEY=VALUE, as `options.overrides`."""
    command = commands.add_parser(
        name,
        help=description,
        description=description,
        epilog=examples and _CONFIG_HELP.format(examples=examples, page=page),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.set_defaults(run=run, takes_overrides=bool(examples))
    return command


def add_run_arguments(command: argparse.ArgumentParser, run_dir_help: str = "a new directory for the results") -> None:
    command.add_argument("--dataset", "-d", help="a directory of atomic files under --data_path (default: ml-100k)")
    add_property_files(command)
    command.add_argument("--run_dir", metavar="DIR", help=f"{run_dir_help} (default: a new one under saved/)")


def add_property_files(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--config_files",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="property files by path or shipped name; later ones win",
    )


def get_property_files(options: argparse.Namespace) -> list[str]:
    """RecBole takes several files in one argument, separated by spaces. A path may hold spaces too."""
    return [name for text in options.config_files for name in ([text] if Path(text).is_file() else text.split())]


def parse_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Read `--key=value` and `--key value`. Values stay text: the config gives them their types."""
    overrides: dict[str, str] = {}
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        key, has_value, value = argument.removeprefix("--").partition("=")
        if not argument.startswith("--") or not (has_value or (remaining and not remaining[0].startswith("--"))):
            raise InputError(f"Cannot read the argument {argument!r}. Write a config key as --KEY=VALUE.")
        value = value if has_value else remaining.pop(0)
        if overrides.setdefault(key, value) != value:
            raise InputError(f"--{key} is given twice, as {overrides[key]!r} and {value!r}. Keep one.")
    return overrides


def reject_flags(flag: str, options: argparse.Namespace, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) or type(value) is int:
            raise InputError(f"--{name} has no meaning beside {flag}. Omit it.")
