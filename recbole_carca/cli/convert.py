"""The commands that prepare data: `convert` and `embed`."""

import argparse
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import recbole_carca
from recbole_carca.cli.arguments import Commands, add_command, add_property_files, get_property_files, reject_flags
from recbole_carca.errors import InputError

_FORMATS = {
    "csv": (
        "any log: CSV, TSV, JSON Lines, Parquet or a spreadsheet, compressed or not",
        "the log, a row for each interaction",
    ),
    "amazon": ("Amazon reviews of 2014, 2018 or 2023", "the reviews, or the ratings-only CSV"),
    "movielens": ("a MovieLens release", "its zip file or directory"),
    "yelp": ("the Yelp Open Dataset", "the review file"),
    "taobao": ("Taobao UserBehavior", "UserBehavior.csv"),
    "carca": ("the CARCA authors' text files", "lines of 'user item time' or 'user item'"),
}
_PARSER_KEYS = {"run", "takes_overrides", "overrides", "command", "format", "file"}


def register_commands(commands: Commands) -> None:
    convert = add_command(commands, "convert", "turn a log or a published dataset into atomic files", _run_convert)
    formats = convert.add_subparsers(dest="format", required=True, metavar="FORMAT")
    for name, (description, file) in _FORMATS.items():
        command = formats.add_parser(
            name,
            help=description,
            description=f"Convert {description}.",
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        command.add_argument("file", metavar="FILE", help=file)
        command.add_argument("--name", required=True, help="the dataset's name")
        command.add_argument("--out", required=True, metavar="DIR", help="the files go in DIR/NAME")
        if name == "csv":
            _add_log_arguments(command)
        if name in ("amazon", "yelp"):
            command.add_argument("--items", metavar="FILE", help="the metadata or business file")
            command.add_argument("--reviews", action="store_true", help="keep the reviews' text")
        if name == "carca":
            command.add_argument("--features", metavar="FILE", help="a .npy matrix with a row for each item")
        _add_shared_arguments(command)

    examples = "--ITEM_ID_FIELD=product_id --field_separator=, --seq_separator=';' --encoding=cp1252"
    embed = add_command(commands, "embed", "add pretrained item embeddings", _run_embed, examples, "convert.md")
    add_property_files(embed)
    embed.add_argument("--dataset", "-d", required=True, help="a directory of atomic files under --data_path")
    embed.add_argument("--data_path", metavar="DIR")
    source = embed.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", metavar="COL,COL", help="the .item columns to read")
    source.add_argument("--images", metavar="DIR", help="a directory of images named ITEM_ID.jpg, .png and so on")
    embed.add_argument("--image_column", metavar="COL", help="the .item column that has the images' file names")
    embed.add_argument(
        "--model",
        help="a Hugging Face name or directory, such as sentence-transformers/all-MiniLM-L6-v2 or microsoft/resnet-50",
    )
    embed.add_argument("--column", metavar="NAME", help="the new attribute (default: text_vector or image_vector)")
    embed.add_argument("--overwrite", action="store_true", help="replace vectors of that name")


def _add_log_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--items", metavar="FILE", help="a table of item attributes, or the log again if its rows hold them")
    for role in ("user", "item", "time"):
        add(f"--{role}", metavar="COL", help=f"the {role} column: a name or, without a header, a position from 1")
    add("--items_id", metavar="COL", help="the id column of --items")
    add("--time_format", metavar="FORMAT", help="dmy, mdy, ymd, s, ms, us, ns, excel, order, or a strptime pattern")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where numbers like 1,234 do not show it")
    add("--literal_quotes", action="store_true", help="read quotes as ordinary characters")


def _add_shared_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--types", action="append", metavar="COL=TYPE,...", help="category, tags, text, number, date, vector or skip")
    add("--encoding", help="the encoding of a log that is not UTF-8")
    add("--items_encoding", metavar="ENCODING", help="that of an item table that is not UTF-8 (default: --encoding)")
    add("--k_core", type=int, metavar="K", help="drop users and items with fewer than K interactions, iteratively")
    add("--single_pass", type=int, metavar="K", help="the same in one pass, as in the CARCA paper")
    add("--skip_bad_rows", action="store_true", help="drop and list unreadable rows instead of stopping")
    add("--overwrite", action="store_true", help="replace an earlier conversion of this name")


def _run_convert(options: argparse.Namespace) -> None:
    keywords: dict[str, Any] = {key: value for key, value in vars(options).items() if key not in _PARSER_KEYS}
    pairs = [pair.rpartition("=") for text in keywords.get("types", []) for pair in text.split(",")]
    if not all(column for column, _, _ in pairs):
        raise InputError("Write --types as COLUMN=TYPE,COLUMN=TYPE, for example --types zip=category,notes=skip.")
    keywords["types"] = {column.strip(): column_type.strip().lower() for column, _, column_type in pairs}
    if len(keywords["types"]) < len(pairs):
        raise InputError("--types names a column twice. Keep one.")
    with _configure_process():
        print(getattr(recbole_carca, f"convert_{options.format}")(options.file, **keywords))


def _run_embed(options: argparse.Namespace) -> None:
    keywords = {
        "data_path": options.data_path,
        "overwrite": options.overwrite,
        "config_files": get_property_files(options),
    }
    keywords |= options.overrides | ({} if options.column is None else {"column": options.column})
    with _configure_process():
        if options.images is not None:
            result = recbole_carca.embed_images(
                options.dataset, options.images, options.model, image_column=options.image_column, **keywords
            )
        else:
            reject_flags("--text", options, "image_column")
            result = recbole_carca.embed_text(options.dataset, options.text.split(","), options.model, **keywords)
    print(result)


@contextmanager
def _configure_process() -> Iterator[None]:
    """Log progress to stderr, and handle SIGTERM like Ctrl-C, so that partial output is removed."""
    logger, handler = logging.getLogger("recbole_carca"), logging.StreamHandler()
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        if not logger.hasHandlers():
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield
