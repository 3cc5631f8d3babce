"""The guide's shell examples run, and print what it shows."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

from elinfer.cli import main

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "guides" / "command-line.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^\$ elinfer (.*)\n((?:(?!\$ |```).*\n)*)", GUIDE, re.MULTILINE)


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[each[0][:40] for each in EXAMPLES])
def test_example(command, shown, capsys, monkeypatch, tmp_path, request):
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(command)) == (2 if shown.startswith("elinfer: error") else 0)
    printed = "".join(capsys.readouterr())
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), printed
    if request.config.getoption("--update-figures"):
        for figure in tmp_path.glob("*.png"):
            shutil.copy(figure, DOCS / "figures" / f"command-line-{figure.name}")
