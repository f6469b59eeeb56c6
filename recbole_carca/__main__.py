"""`python -m recbole_carca` is the `recbole-carca` command."""

import sys

from recbole_carca.cli.main import main

sys.exit(main())
