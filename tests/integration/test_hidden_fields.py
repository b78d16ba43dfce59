"""The values of dropped and masked fields reach no report, status or log."""

import urllib3

from support.project import T0

SOURCE = {"id": "id", "time": "ts"}
RULES = """
def failing(event):
    raise ValueError(event["email"])

def failing_strategy(beliefs):
    raise ValueError(beliefs.events[0]["email"])
"""


def test_a_report_is_not_cut_by_a_field_that_has_since_been_dropped(project):
    project.append("events.jsonl", [{"id": 1, "ts": T0, "user": {"email": "secret@example.com"}}])
    project.append("labels.jsonl", [{"id": 1, "ts": T0}])
    task = {"classes": [0, 1], "feedback": SOURCE | {"path": "labels.jsonl", "window": "1h"}}
    project.configure(events=SOURCE | {"path": "events.jsonl"}, tasks={"t": task}).run()
    project.configure(events=project.settings["events"] | {"drop": ["user.email"]})
    for field in ("user.email", "user"):
        assert "would show a field that events.drop removes" in project.fails("report", "t", "--by", field)


def test_status_and_the_log_show_no_masked_value(project):
    (project.folder / "leaky_rules.py").write_text(RULES)
    events = [{"id": n, "ts": T0 + n, "email": f"secret{n}@example.com", "p": 0.5} for n in range(30)]
    labels = [{"mail": f"SECRET{n}@example.com", "ts": T0 + n, "verdict": 1} for n in range(30)]
    project.append("events.jsonl", events)
    project.append("labels.jsonl", [*labels, labels[0] | {"verdict": "secret"}])
    feedback = {"path": "labels.jsonl", "id": "mail", "on": "email", "time": "ts", "label": "verdict", "window": "1h"}
    task = {
        "classes": [0, 1],
        "score": "p",
        "strategy": "leaky_rules:failing_strategy",
        "functions": {"rule": {"python": "leaky_rules:failing"}},
        "feedback": feedback,
        "queue": {"budget": "20/day", "mask": ["email", "verdict"]},
    }
    log = project.configure(events=SOURCE | {"path": "events.jsonl", "features": "p"}, tasks={"t": task}).ok("run").err
    with project.serve() as url:
        served = urllib3.request("GET", f"{url}/api/status").data.decode()
    assert "secret" not in (log + served).lower()
    assert "events: xxxxxx9@xxxxxxx.xxx" in log
    assert "the function rule has failed on an event: ValueError" in log
    assert "the model is failing, so picks are uniform: ValueError" in log
