"""The demo, from installed copies, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    """Runs a command that must succeed, and returns what it printed. No PYTHONPATH may lead it to the checkout."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_the_demo_runs_and_leaves_a_config_to_go_on_with(tmp_path, package):
    source = tmp_path / "source"
    environment = tmp_path / "env"
    elsewhere = tmp_path / "elsewhere"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create(environment)
    # The dependencies are borrowed from this environment, to save fetching them again.
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin/python"
    command = environment / "bin/streamsample"
    options = ("--no-deps", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *options, package(source), cwd=tmp_path)
    elsewhere.mkdir()
    assert str(packages) in run(python, "-c", "import streamsample; print(streamsample.__file__)", cwd=elsewhere)

    printed = run(command, "demo", cwd=elsewhere)

    assert all(word in printed for word in ("Simulated", "Sampled", "Joined", "flagged"))
    queue_error, random_error = map(float, re.findall(r"(?:queue|random) +([\d.]+)%", printed))
    assert queue_error < random_error
    assert run(command, "queue", "region", cwd=elsewhere / "streamsample-demo").count("\n") >= 5
