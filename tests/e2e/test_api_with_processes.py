"""The HTTP API with a real broker, and with a server that is killed."""

import pytest

from support.api import ApiClient, fill_queue
from support.openapi import SchemaChecker
from support.project import answers
from support.servers import free_port, wait_for


@pytest.mark.parametrize("journal_in_kafka", [False, True])
def test_an_acknowledged_answer_survives_a_killed_server_and_a_wiped_redis(project, request, journal_in_kafka):
    if journal_in_kafka:
        kafka = {"bootstrap": request.getfixturevalue("topics").bootstrap}
        project.configure(kafka=kafka, output={"topic": project.settings["name"]})
    address = f"127.0.0.1:{free_port()}"
    api = ApiClient(f"http://{address}")
    acknowledged = {}
    with fill_queue(project, overlap=2).spawn("serve", "--listen", address):
        wait_for(lambda: answers(f"{api.url}/openapi.json"))
        for annotator in "abbb":
            [item_id] = api.claim(annotator)
            api.post("answer", annotator, id=item_id, label=True)
            revision = 2 if item_id in acknowledged else 1
            acknowledged[item_id] = ("observed", True, revision)
    project.wipe_redis()
    assert project.run("--rebuild").outcomes("t") == acknowledged
    queue = project.status()["tasks"]["t"]["queue"]
    assert queue["items"] == {"queued": 6, "answered": 1}
    assert queue["open"] == 5
    with project.serve() as url:
        assert not acknowledged.keys() & ApiClient(url).claim("b", count=6)


def test_the_status_of_a_kafka_source_fits_its_schema(project, topics):
    topic = topics.create()
    topics.send(topic, [{"id": 1}])
    project.configure(
        kafka={"bootstrap": topics.bootstrap}, events={"topic": topic, "id": "id"}, samples={"s": {"size": 1}}
    )
    with project.run().serve() as url:
        assert SchemaChecker(url).request("/api/status").json()["sources"]["events"]["topic"] == topic
