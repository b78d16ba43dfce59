"""Runs the tutorial's commands as they are written, and compares their output with what the page shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()


def without_figures(output):
    """Replaces each number with 0, since the figures depend on batching and on the machine, and evens out spaces."""
    return re.sub(r"\d+([.,]\d+)*(e-\d+)?", "0", " ".join(output.split()))


def follow(page, folder, redis_url):
    """Writes the page's config and runs its commands, in order. Returns a transcript of the commands and output."""
    shutil.copytree(ROOT / "examples/tutorial", folder, dirs_exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "STREAMSAMPLE_REDIS__URL": redis_url}
    transcript = ""
    for language, block in re.findall(r"```(toml|console)\n(.*?)```", page, re.DOTALL):
        if language == "toml":
            (folder / "streamsample.toml").write_text(block)
        for command, shown_output in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*?)(?=\$ |\Z)", block, re.MULTILINE):
            result = subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
            pattern = ".*".join(re.escape(without_figures(part)) for part in shown_output.split("..."))
            assert re.fullmatch(pattern, without_figures(result.stdout)), f"{command}\n{result.stdout}"
            transcript += f"$ {command}\n{result.stdout}"
    return transcript


def test_the_tutorial_runs_as_it_is_written(tmp_path, topics, redis_url):
    transcript = follow(PAGE.replace("localhost:9092", topics.bootstrap), tmp_path, redis_url)
    assert transcript.count("$ ") == PAGE.count("\n$ ")
    production_auc, new_auc = re.findall(r"AUC ([\d.]+)$", transcript, re.MULTILINE)
    assert float(new_auc) > float(production_auc) + 0.05
