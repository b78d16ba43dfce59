"""`init` and `check` on Kafka topics."""

import tomllib

from support.inspected_job import SOURCE
from support.project import DAY, T0


def test_init_finds_the_id_and_the_score_of_a_topic(project, topics):
    records = [{"userId": n % 5, "requestId": n, "amount": 1_700_000_000 - n, "p_click": 0.1} for n in range(50)]
    topic = topics.create(2)
    topics.send(topic, records, key="requestId")
    project.ok("init", topic, "--bootstrap", topics.bootstrap)
    assert tomllib.loads(project.path.read_text())["events"] == {"topic": topic, "id": "requestId"}
    assert '# score = "p_click"' in project.path.read_text()


def test_check_compares_retention_and_memory_with_the_window(project, topics):
    event_topic = topics.create(2)
    label_topic = topics.create(settings={"retention.ms": str(7 * DAY * 1000)})
    straggler = {"id": 0, "ts": T0 * 1000 - 10**9}  # must not make the rate of events look lower
    topics.pour(event_topic, [straggler, *({"id": n, "ts": T0 * 1000 + n} for n in range(1, 5000))])
    feedback = SOURCE | {"topic": label_topic, "window": "90d"}
    tasks = {"t": {"classes": [0, 1], "feedback": feedback}}
    project.configure(kafka={"bootstrap": topics.bootstrap}, events=SOURCE | {"topic": event_topic}, tasks=tasks)
    printed = project.call("check").out
    assert f"warn  t: {label_topic} keeps 7d, less than window + late (180d)" in printed
    assert "warn  Redis has appendonly off" in printed
    assert "is read as epoch milliseconds" in printed
    feedback["hold"] = float(printed.split("feedback.hold = ")[1].split()[0])
    assert "would fit" not in project.configure().ok("check").out
