"""What a newcomer finds in the folder that the demo leaves."""

import json
from pathlib import Path

import pytest
import urllib3

from streamsample.cli.demo import run_demo
from streamsample.core.times import system_clock
from support.project import Project


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run_demo(folder, system_clock)
    return Project(folder)


@pytest.mark.parametrize("section", ["answers", "feedback"])
def test_the_report_has_figures(demo, section):
    figures = json.loads(demo.ok("report", "region", "--json").out)[section]
    accuracy = figures["accuracy"]
    assert 0.5 < accuracy["low"] < accuracy["estimate"] < accuracy["high"] < 1
    assert len(figures["classes"]) == len(figures["curves"]) == 7
    assert all(curve["auc"]["estimate"] > 0.5 for curve in figures["curves"])


def test_nothing_is_undefined_and_nothing_is_warned_of(demo):
    assert "undefined" not in demo.ok("report", "region").out
    assert demo.status()["warnings"] == []


def test_the_dashboard_gets_the_same_figures_as_the_report(demo):
    report = json.loads(demo.ok("report", "region", "--json").out)
    with demo.serve() as url:
        served = urllib3.request("GET", f"{url}/api/tasks/region/report").json()
    assert served["answers"]["accuracy"] == report["answers"]["accuracy"]


def test_a_folder_in_use_is_left_alone_and_the_demo_ends_by_pointing_to_serve(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    wanted = Path("my demo")
    wanted.mkdir()
    (wanted / "notes.txt").touch()

    run_demo(wanted, system_clock)

    printed = capsys.readouterr().out
    assert "rows that the stream does not use" in printed
    change_folder, serve = printed.splitlines()[-2:]
    assert change_folder == "  cd 'my demo-2'"
    assert serve.startswith("  streamsample serve")
    assert [path.name for path in wanted.iterdir()] == ["notes.txt"]
