import subprocess
import sys

import recbole_carca
from tests.support import ROOT


def test_import_and_help_load_no_heavy_modules():
    code = """
import argparse, contextlib, sys
from recbole_carca.cli import main
(commands,) = (action for action in main._build_parser()._actions if isinstance(action, argparse._SubParsersAction))
for arguments in [[], *([name] for name in commands.choices)]:
    with contextlib.suppress(SystemExit):
        main.main([*arguments, "--help"])
print({"torch", "recbole", "pandas"} & sys.modules.keys())
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "usage: recbole-carca train" in output and output.splitlines()[-1] == "set()"


def test_every_public_name_resolves():
    assert [getattr(recbole_carca, name).__name__ for name in recbole_carca.__all__] == recbole_carca.__all__
