"""Types the tutorial's commands, as the page has them, and compares what they print with what it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()


def without_figures(output):
    """Which depend on batches, or on the machine."""
    return re.sub(r"\d+([.,]\d+)*(e-\d+)?", "0", " ".join(output.split()))


def follow(page, folder, redis_url):
    """Returns all that was printed."""
    shutil.copytree(ROOT / "examples/tutorial", folder, dirs_exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment, transcript = os.environ | {"PATH": path, "STREAMSAMPLE_REDIS__URL": redis_url}, ""
    for kind, block in re.findall(r"```(toml|console)\n(.*?)```", page, re.DOTALL):
        if kind == "toml":
            (folder / "streamsample.toml").write_text(block)
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*?)(?=\$ |\Z)", block, re.MULTILINE):
            done = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
            pattern = ".*".join(re.escape(without_figures(part)) for part in shown.split("..."))
            assert re.fullmatch(pattern, without_figures(done.stdout)), f"{command}\n{done.stdout}"
            transcript += f"$ {command}\n{done.stdout}"
    return transcript


def test_the_tutorial_runs_as_it_is_written(tmp_path, topics, redis_url):
    transcript = follow(PAGE.replace("localhost:9092", topics.bootstrap), tmp_path, redis_url)
    assert transcript.count("$ ") == PAGE.count("\n$ ")
    production, new = re.findall(r"AUC ([\d.]+)$", transcript, re.MULTILINE)
    assert float(new) > float(production) + 0.05
