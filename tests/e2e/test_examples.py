"""The jobs in examples/ run as they stand."""

import json
import shutil
import tomllib
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from examples import generate

EXAMPLES = Path(generate.__file__).parent


@pytest.fixture
def example(project):
    """A function that copies an example into the project, under the project's own name."""

    def load(name):
        shutil.copytree(EXAMPLES / name, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
        settings = tomllib.loads(project.path.read_text())
        return project.configure(**settings | {"name": project.settings["name"]})

    return load


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_traffic_is_what_the_generator_writes(tmp_path):
    generate.write(tmp_path)
    generated = list(tmp_path.glob("*/*"))
    assert len(generated) == 7
    assert all(path.read_bytes() == (EXAMPLES / path.relative_to(tmp_path)).read_bytes() for path in generated)


@pytest.mark.parametrize("transport", ["files", "topics"])
def test_recommender(example, request, transport):
    project = example("recommender")
    actions = records(project.folder / "actions.jsonl")
    if transport == "topics":
        topics = request.getfixturevalue("topics")
        settings = project.settings
        topic_by_file = {"slates.jsonl": topics.create(2), "actions.jsonl": topics.create(3)}
        for file, topic in topic_by_file.items():
            topics.send(topic, records(project.folder / file), key="request")
        for source in (settings["events"], *(task["feedback"] for task in settings["tasks"].values())):
            source["topic"] = topic_by_file[source.pop("path")]
        project.configure(kafka={"bootstrap": topics.bootstrap})
    project.run("--complete-until", "now")

    clicks = project.rows("export", "click")
    revenue = project.rows("export", "revenue")
    assert len(clicks) == len(revenue) == 600
    clicked = {f"{action['request']}|{action['sku']}" for action in actions if action["type"] == "click"}
    assert {row["id"] for row in clicks if row["label"]} == clicked
    assert sum(row["label"] for row in revenue) == sum(action.get("price", 0) for action in actions)
    assert Counter(row["label"] for row in project.rows("sample", "clicks")) == {True: 50, False: 50}


def test_fraud(example):
    project = example("fraud").run()
    rows = project.rows("export", "fraud")
    assert {row["state"] for row in rows} == {"observed", "late", "defaulted"}
    assert Counter(row["stratum"] for row in project.rows("sample", "by_country")) == {"US": 20, "DE": 20, "NZ": 20}
    assert {item["model_version"].split("-")[0] for item in project.rows("queue", "fraud")} == {"production", "river"}
    assert project.status()["warnings"] == []


def test_trips(example):
    project = example("trips").run()
    rows = project.rows("export", "duration")
    assert len(rows) > 380
    _header, *arrivals = (EXAMPLES / "trips" / "arrivals.csv").read_text().splitlines()
    assert len(rows) + len(project.written("unmatched")) == len(arrivals)
    for row in rows:
        delay = datetime.fromisoformat(row["label_time"]) - datetime.fromisoformat(row["event"]["started"])
        assert row["label"] == delay.total_seconds()


def test_tickets(example):
    project = example("tickets").run()
    items = project.rows("queue", "team")
    assert len(items) == 3 * 20
    about_two_teams = [item for item in items if " and " in item["event"]["text"]]
    assert len(about_two_teams) > 0.35 * len(items)  # they are a fifth of the traffic
