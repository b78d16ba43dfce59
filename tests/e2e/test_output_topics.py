"""Output topics that an operator has set up, trimmed or recreated. Every test runs with each client library."""

import pytest

from streamsample.core import times
from support.kafka_scenarios import CLIENTS, SOURCE, events

WEEK_MS = str(7 * 86_400_000)


@pytest.fixture(params=CLIENTS)
def project(project, topics, request):
    return project.configure(kafka={"bootstrap": topics.bootstrap, "client": request.param})


def configure_queue(project, topics):
    """Configures a queue that one run fills with 24 items. Returns the output topic."""
    output_topic = project.settings["name"]
    project.configure(
        events=SOURCE | {"path": project.append("events.jsonl", events(0, 1440))},
        samples={"trace": {"rate": 0.01}},
        tasks={"t": {"classes": [False, True], "queue": {"budget": "24/day"}}},
        output={"topic": output_topic},
    )
    return output_topic


def answer_some(project, count):
    """Answers the next items of the queue, and returns their ids."""
    ids = [item["id"] for item in project.rows("queue", "t", "--limit", count)]
    assert project.answer("t", [{"id": item_id, "label": True} for item_id in ids]).code == 0
    return set(ids)


@pytest.mark.parametrize(
    ("suffix", "settings", "advice"),
    [
        ("", {"cleanup.policy": "compact"}, "cleanup.policy=delete"),
        (".journal", {"cleanup.policy": "compact,delete"}, "cleanup.policy=delete"),
        (".journal", {"retention.ms": WEEK_MS}, "retention.ms=-1"),
        (".journal", {"retention.bytes": "1000000"}, "retention.bytes=-1"),
    ],
)
def test_an_output_topic_that_would_lose_answers_or_merge_rows_is_refused(project, topics, suffix, settings, advice):
    topic = topics.create(settings=settings, name=configure_queue(project, topics) + suffix)
    assert advice in project.fails("run")
    checked = project.call("check")
    assert checked.code == 1
    assert f"FAIL  the output topic {topic} " in checked.out


def test_answers_are_exported_after_the_labelled_topic_has_lost_them(project, topics):
    output_topic = topics.create(2, {"retention.ms": WEEK_MS}, name=configure_queue(project, topics))
    project.run()
    answer_some(project, 10)
    before = project.rows("export", "t")
    topics.trim(output_topic)
    assert project.rows("export", "t") == before != []
    assert f"warn  the output topic {output_topic} keeps rows for 7d" in project.ok("check").out


def test_a_topic_says_before_when_its_rows_may_have_been_deleted(project, topics):
    output_topic = configure_queue(project, topics)
    with project.run().session() as session:
        assert session.output.deleted_before("labelled") is None
        session.output.write("labelled", b'{"id":"a"}\n')
        assert session.output.deleted_before("labelled") is None
        between = times.system_clock()
        session.output.write("labelled", b'{"id":"a"}\n')
        after = times.system_clock() + 1000
        topics.trim(output_topic, 1)
        assert between <= session.output.deleted_before("labelled") <= after
        topics.trim(output_topic)
        assert session.output.deleted_before("labelled") > after
        topics.recreate(output_topic)
        assert session.output.deleted_before("labelled") > after


def test_a_journal_that_has_lost_its_first_entries_still_starts_resets_and_rebuilds(project, topics):
    output_topic = configure_queue(project, topics)
    project.run().ok("reset", "sample", "trace")
    project.run()
    early_entries = len(topics.read(f"{output_topic}.journal"))
    answered = answer_some(project, 5)
    topics.trim(f"{output_topic}.journal", early_entries)
    topics.trim(output_topic)

    project.wipe_redis()
    assert "--rebuild" in project.fails("run")
    traced = len(project.run("--rebuild").rows("sample", "trace"))
    assert project.outcomes("t").keys() == answered
    project.ok("reset", "task", "t")
    project.append("events.jsonl", events(1440, 2880))
    assert len(project.run().rows("sample", "trace")) > traced  # the reset that the journal has lost still counts
    assert project.outcomes("t").keys() == answered


@pytest.mark.parametrize("regrown", [0, 60])
def test_a_recreated_journal_is_read_from_its_first_entry(project, topics, regrown):
    journal = f"{configure_queue(project, topics)}.journal"
    answered = answer_some(project.run(), 2)
    [item] = project.rows("queue", "t", "--limit", 1)
    vote = {"action": "answer", "label": True, "annotator": None, "via": "api", "time": times.iso(times.system_clock())}
    topics.recreate(journal)
    answer = {"type": "answer", "id": item["id"], "item": item, "votes": [vote]}
    topics.send(journal, [answer, *[{"type": "start", "id": project.settings["name"]}] * regrown])
    assert item not in project.run().rows("queue", "t")
    answered |= answer_some(project, 2)
    assert project.outcomes("t").keys() == answered | {item["id"]}


def test_a_journal_recreated_under_a_reader_and_writer_is_followed(project, topics):
    journal = f"{configure_queue(project, topics)}.journal"
    with project.run().session() as session:
        session.output.write("journal", b'{"id":"old"}\n')
        _, offset, _ = session.output.journal_after(0)
        topics.recreate(journal)
        session.output.write("journal", b'{"id":"new"}\n' * 100)
        assert session.output.journal_after(offset)[0] == [b'{"id":"new"}'] * 100
