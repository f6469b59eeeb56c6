"""`explain`"""

import argparse
from pathlib import Path

from recbole_carca.cli.arguments import Commands, add_command
from recbole_carca.cli.recommend import RUNTIME_EXAMPLES, add_request_arguments, parse_request
from recbole_carca.errors import InputError
lazy from recbole_carca.inference.recommender import Recommender


def register_commands(commands: Commands) -> None:
    description = "Show what a saved run attends to for one item."
    command = add_command(commands, "explain", description, _run_explain, RUNTIME_EXAMPLES)
    add_request_arguments(command)
    command.add_argument("--item", metavar="ID", help="the item to explain (default: the first recommendation)")
    command.add_argument("--picture", metavar="FILE.html", help="the plot (default: RUN_DIR/explanation.html)")


def _run_explain(options: argparse.Namespace) -> None:
    plot_path = Path(options.picture or Path(options.run_dir, "explanation.html"))
    if plot_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The plot is an HTML page: end --picture with .html, not {plot_path.suffix!r}.")
    recommender = Recommender(options.run_dir, options.new_items, options.overrides)
    explanation = recommender.explain(options.user, item=options.item, **parse_request(options))
    explanation.save_picture(plot_path)
    print(f"{explanation}\n\nThe plot is {plot_path}")
