"""Train and evaluate one model: the same as `recbole-carca train`."""

import sys

from recbole_carca.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
