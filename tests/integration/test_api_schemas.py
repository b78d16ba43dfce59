"""Real responses fit /openapi.json: each field that is sent is declared, and the other way round."""

import pytest
from jsonschema import ValidationError

from support.api import ANNOTATOR_TOKEN, OWNER_TOKEN, SERVE_WITH_TOKENS, fill_queue
from support.openapi import SchemaChecker
from support.project import HOUR, T0
from support.servers import wait_for

QUEUE = {"budget": "10/hour", "round": "1h"}
SAMPLES = {
    "hourly": {"size": 30, "every": "1h", "by": "country"},
    "plain": {"size": 200},
    "labelled": {"size": 500, "of": "t"},
    "answered": {"size": 50, "of": "topic"},
    "was_reset": {"rate": 0.5},
}
KAFKA_ONLY_FIELDS = {"SourceStatus.topic"}  # tests/e2e has a broker for these


def run_pipeline_with_every_feature(project):
    """Runs two tasks with feedback and a queue, one with only a queue, and an idle one."""
    events = [
        {
            "id": n,
            "ts": T0 + n * 60,
            "p": n % 10 / 10,
            "eta": n % 7,
            "text": f"mail {n}",
            "country": ["DE", None][n % 2],
        }
        for n in range(300)
    ]
    labels = [{"id": n, "ts": T0 + n * 60 + delay, "label": True} for n in range(9, 300, 10) for delay in (30, 90)]
    durations = [{"id": n, "ts": T0 + n * 60 + n % 9} for n in range(0, 300, 3)]
    project.append("events.jsonl", [*events, b"not JSON"])
    project.append("labels.jsonl", labels)
    project.append("durations.jsonl", durations)
    feedback = {"id": "id", "time": "ts", "window": "10m"}
    tasks = {
        "t": {
            "classes": [False, True],
            "score": "p",
            "feedback": feedback | {"path": "labels.jsonl", "label": "label", "default": False},
            "queue": QUEUE,
            "functions": {"seven": {"field": "text", "keywords": ["7"], "label": True}},
        },
        "duration": {
            "numeric": True,
            "prediction": "eta",
            "feedback": feedback | {"path": "durations.jsonl", "label": "@delay"},
            "queue": QUEUE | {"overlap": 2},
        },
        "topic": {"classes": ["ham", "spam"], "queue": QUEUE},
        "idle": {"numeric": True},
    }
    project.configure(events={"path": "events.jsonl", "id": "id", "time": "ts"}, tasks=tasks, samples=SAMPLES).run()
    project.ok("reset", "sample", "was_reset")
    project.append("events.jsonl", [events[-1] | {"id": n} for n in range(300, 320)])
    item_id = project.run().rows("queue", "topic")[0]["id"]
    project.answer("topic", [{"id": item_id, "label": "ham", "annotator": name} for name in "ab"])
    items = project.rows("queue", "duration")
    project.answer("duration", [{"id": item["id"], "label": 3, "annotator": name} for item in items for name in "ab"])
    return project


def use_labelling_routes(api):
    def post(action, annotator="a", status=200, **body):
        return api.request(f"/api/tasks/t/{action}", {"annotator": annotator, **body}, status)

    api.request("/api/pipeline")
    first, second, *others = (item["id"] for item in post("claim", count=100, guess=True).json()["items"])
    post("recall", id=first)
    post("answer", id=first, label=True)
    post("correct", id=first, label=False)
    post("recall", id=first)
    post("skip", id=second)
    post("undo", id=second)
    for item_id in others:
        post("answer", id=item_id, label=int(item_id) % 3 == 0)
    post("claim", "b")
    post("release", status=204)


def use_reporting_routes(api):
    api.request("/api/status")
    wait_for(lambda: api.request("/api/activity").json()["readings"])
    for task in ("t", "duration"):
        api.request(f"/api/tasks/{task}/report")
        api.request(f"/api/tasks/{task}/report?by=country&every=1h&precision=0.1&window=5m")
        api.request(f"/api/tasks/{task}/report?until={T0 - HOUR}")  # with no labels, so every figure is undefined
        api.request(f"/api/tasks/{task}/spending")
    for sample in SAMPLES:
        api.request(f"/api/samples/{sample}")
        api.request(f"/api/samples/{sample}?format=csv")
        api.request(f"/api/samples/{sample}/drift")


def test_every_route_sends_the_fields_that_it_declares_and_no_others(project):
    with run_pipeline_with_every_feature(project).serve() as url:
        api = SchemaChecker(url)
        use_labelling_routes(api)
        use_reporting_routes(api)
        api.request("/api/tasks/nonesuch/report", status=404)
    assert api.successful_routes == set(api.spec["paths"])
    assert api.seen_fields == api.declared_fields() - KAFKA_ONLY_FIELDS


def test_a_pipeline_with_no_times_and_no_events_yet_fits(project):
    project.append("events.jsonl", [])
    tasks = {"t": {"classes": ["ham", "spam"], "queue": QUEUE}}
    project.configure(events={"path": "events.jsonl", "id": "id"}, tasks=tasks, samples={"s": {"size": 5}}).run()
    with project.serve() as url:
        api = SchemaChecker(url)
        api.request("/api/tasks/t/claim", {"annotator": "a"})
        for route in ("pipeline", "status", "activity", "tasks/t/report", "tasks/t/spending", "samples/s/drift"):
            api.request(f"/api/{route}")


def test_every_error_status_is_declared_with_its_body(project):
    owner = {"Authorization": f"Bearer {OWNER_TOKEN}"}
    annotator = {"Authorization": f"Bearer {ANNOTATOR_TOKEN}"}
    with fill_queue(project).configure(serve=SERVE_WITH_TOKENS).serve() as url:
        api = SchemaChecker(url)
        api.request("/api/tasks/t/claim", b'{"annotator": "\xff"}', 400, owner)
        api.request("/api/pipeline", None, 401)
        api.request("/api/status", None, 403, annotator)
        api.request("/api/samples/nonesuch", None, 404, owner)
        api.request("/api/tasks/t/correct", {"id": "1", "label": True}, 409, owner)
        api.request("/api/tasks/t/answer", {"id": "1", "label": "x" * 70_000}, 413, owner)
        api.request("/api/tasks/t/answer", {"id": "1"}, 422, owner)
        api.request("/api/samples/s?since=soon", None, 422, owner)
        project.wipe_redis()
        api.request("/api/activity", None, 503, owner)
    assert api.seen_statuses == api.declared_statuses() - {"200", "204"}


def test_the_check_notices_an_undeclared_field_at_any_depth(project):
    with fill_queue(project).serve() as url:
        api = SchemaChecker(url)
        status = api.request("/api/status").json()
    status["tasks"]["t"]["queue"]["surprise"] = 1
    with pytest.raises(ValidationError) as raised:
        api.validate(status, {"$ref": "#/components/schemas/Status"})
    assert "QueueStatus does not declare surprise" in [cause.message for cause in raised.value.context]
