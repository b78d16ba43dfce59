import subprocess
import sys
from importlib import metadata

import pytest

from streamsample.cli.main import main


def test_version_prints_the_installed_version(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["--version"])
    assert capsys.readouterr().out == f"streamsample {metadata.version('streamsample')}\n"


def test_help_imports_nothing_slow():
    script = "import sys; from streamsample.cli.main import parser; parser().format_help(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"importlib.metadata", "numpy", "pydantic", "redis"} & set(modules)
