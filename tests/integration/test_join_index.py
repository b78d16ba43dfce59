"""Each worker searches its own copy of a join's index. No copy may ever lack a record that is still held."""

import random
from itertools import count

import pytest
import redis
from xxhash import xxh3_64_intdigest

from streamsample.core.times import MINUTE
from streamsample.core.watermarks import NEVER
from streamsample.joining.index import concatenated
from streamsample.store import join_index
from streamsample.store.join_index import StoredIndex
from streamsample.store.outbox import outbox_key
from streamsample.store.shards import Commit, Store
from support import reference
from support.joins import (
    BINARY,
    SOURCE,
    addresses_under,
    index_entries,
    join_on_files,
    join_on_topics,
    join_status,
    record,
)
from support.lost_writes import snapshot
from support.project import DAY, HOUR, T0
from support.scripted import ScriptedWorker

EVENTS = ("events", 0)
LABELS = ("labels", 0)


@pytest.fixture
def small_pages(monkeypatch):
    """Makes a few records fill many pages, and a copy take several reads."""
    monkeypatch.setattr(join_index, "PAGE_BYTES", 16 + 5 * 16)
    monkeypatch.setattr(join_index, "PAGES_PER_READ", 3)


class IndexLog:
    """A stored index with no join around it, and three workers' copies of it."""

    def __init__(self, store):
        self.shard = store.home
        self.pages_key = self.shard.key("pages")
        self.expiries_key = self.shard.key("expiries")
        self.workers = [StoredIndex(self.shard, self.pages_key, self.expiries_key) for _ in range(3)]

    def write(self, worker, entries, watermark):
        commit = Commit(self.shard)
        worker.append(commit, entries)
        worker.expire(commit, watermark)
        commit.apply()


@pytest.fixture
def log(project, redis_url, small_pages):
    with redis.Redis.from_url(redis_url, protocol=2) as client:
        yield IndexLog(Store(client, project.settings["name"], 1, project.clock))


@pytest.mark.parametrize("seed", range(4))
def test_every_copy_follows_the_log_through_turns_lost_writes_and_expiry(log, seed):
    """Lost addresses are given out again, under other keys. The third worker seldom has a turn."""
    rng = random.Random(seed)
    new_keys = count()
    written = []  # by address: a key, and the time until which it is needed
    watermark = 0
    saved = (snapshot(log.shard.store), written, watermark)
    for _ in range(250):
        chance = rng.random()
        if chance < 0.1:
            saved = (snapshot(log.shard.store), written, watermark)
        elif chance < 0.2:
            restore, written, watermark = saved
            restore()
        [worker] = rng.choices(log.workers, [10, 10, 1])
        copy = worker.synced_copy(watermark, may_expire=True)
        still_needed = {key: address for address, (key, until) in enumerate(written) if until >= watermark}
        assert addresses_under(copy, list(still_needed)) == set(still_needed.values())
        lost_keys = set(range(next(new_keys))) - {key for key, _ in written}
        assert addresses_under(copy, sorted(lost_keys)) == set()

        addresses = range(len(written), len(written) + rng.choice([0, 0, 1, 5, 12]))
        keys = [next(new_keys) for _ in addresses]
        needed_until = [watermark + rng.randrange(8 * MINUTE) for _ in addresses]
        written = [*written, *zip(keys, needed_until, strict=True)]  # a new list, since `saved` may have the old one
        watermark += rng.choice([0, MINUTE, 3 * MINUTE])
        log.write(worker, index_entries(keys, addresses, needed_until), watermark)

    assert len(concatenated(worker.scan())) < 80
    assert log.shard.client.zcard(log.expiries_key) == log.shard.client.zcard(log.pages_key) - 1


def test_a_copy_notices_a_changed_page_behind_a_last_page_that_is_the_same(log):
    first, second, _ = log.workers
    restore = snapshot(log.shard.store)
    log.write(first, index_entries([1, 2, 3, 4, 5, 6], range(6)), NEVER)
    first.synced_copy(NEVER, may_expire=True)
    restore()
    log.write(second, index_entries([9, 2, 3, 4, 5, 6], range(6)), NEVER)
    assert addresses_under(first.synced_copy(NEVER, may_expire=True), [9]) == {0}


def test_a_copy_gets_back_what_it_expired_if_redis_loses_that_step(log):
    worker = log.workers[0]
    log.write(worker, index_entries([7], [0]), NEVER)
    assert addresses_under(worker.synced_copy(5 * MINUTE, may_expire=False), [7]) == {0}
    assert addresses_under(worker.synced_copy(5 * MINUTE, may_expire=True), [7]) == set()
    assert addresses_under(worker.synced_copy(NEVER, may_expire=True), [7]) == {0}


@pytest.mark.parametrize(("seed", "on"), [(0, None), (1, "user")])
def test_workers_that_take_turns_while_redis_loses_writes_give_the_reference_outcomes(project, small_pages, seed, on):
    rng = random.Random(seed)
    key_field = on or "id"
    events = [record(n, 200 * n, user=rng.randrange(30)) for n in range(300)]
    labels = [record(event[key_field], event["ts"] - T0 + rng.randrange(3 * HOUR)) for event in rng.sample(events, 120)]
    labels = sorted([record("x", 0), *labels, record("x", 2 * DAY)], key=lambda label: label["ts"])
    delivered = [copy for event in events for copy in [event] * rng.choice([1, 1, 1, 2])]
    logs = {EVENTS: delivered, LABELS: labels}
    with join_on_topics(project, **{"on": on} if on else {}).session() as session:
        workers = [ScriptedWorker(session, logs) for _ in range(3)]
        restore = snapshot(session.store)
        for _ in range(120):
            chance = rng.random()
            if chance < 0.2:
                restore = snapshot(session.store)
            elif chance < 0.3:
                restore()
            workers[0].read(*rng.choice([(EVENTS, 12), (LABELS, 4)]))
            rng.choices(workers, [10, 10, 1])[0].process_stored()
        workers[2].finish()

    expected = reference.batch_join(
        [(str(event["id"]), event[key_field], event["ts"]) for event in events],
        [(label["id"], label["ts"], True) for label in labels],
        HOUR,
        False,
        shared=bool(on),
    )
    outcomes = project.outcomes("t")
    # These events are no longer held, so their revisions are final too.
    assert all(outcomes[str(n)] == expected[str(n)] for n in range(200))
    if on:
        outcomes, expected = reference.with_shared_keys(outcomes, expected)
    assert outcomes == expected
    assert join_status(project)["events"]["repeat"] == len(delivered) - len(events)


def test_a_new_partition_sets_the_watermark_back_and_its_labels_find_their_events(project, small_pages):
    events = [*(record(n, 600 * n) for n in range(100)), *(record(f"old-{n}", n) for n in range(20))]
    logs = {EVENTS: events, LABELS: [record("x", 0), record("x", 600 * 99)]}
    with join_on_topics(project).session() as session:
        first = ScriptedWorker(session, logs)
        first.read(EVENTS, 100)
        first.read(LABELS)
        first.process_stored()
        second = ScriptedWorker(session, logs | {("labels", 1): [record(f"old-{n}", n + 5) for n in range(20)]})
        turns = [(EVENTS, 10, first), (EVENTS, 10, second), (("labels", 1), 20, first)]
        for partition, record_count, matching_worker in turns:
            second.read(partition, record_count)
            matching_worker.process_stored()
    assert join_status(project)["events"]["observed"] == 20


def test_ids_whose_keys_collide_are_not_joined(project):
    unlabelled = "50446"
    labelled = "129050"
    assert xxh3_64_intdigest(unlabelled.encode()) % 2**32 == xxh3_64_intdigest(labelled.encode()) % 2**32
    events = [record(unlabelled, 0), record(labelled, 0)]
    join_on_files(project, events, [record(labelled, 5), record("x", DAY)], since=T0).run()
    assert project.outcomes("t") == {unlabelled: ("defaulted", False, 0), labelled: ("observed", True, 1)}


def test_a_step_fails_if_redis_keeps_its_lease_but_loses_the_arrivals_that_it_read(project, monkeypatch):
    monkeypatch.setattr("streamsample.store.shards.LEASE_MS", 0)  # a step that fails leaves its lease behind
    labels = [record("x", 0), record("a", 5), record("b", 6), record("x", DAY)]
    logs = {EVENTS: [record("a", 0), record("b", 0)], LABELS: labels}
    with join_on_topics(project).session() as session:
        reader = ScriptedWorker(session, logs)
        matcher = ScriptedWorker(session, logs).parts.matchers[0]
        [shard] = matcher.shards
        read_step_input = shard.read_step_input

        def read_during_a_failover(lease):
            restore = snapshot(session.store)
            reader.read(LABELS, 1)
            step_input = read_step_input(lease)
            restore()
            reader.consumer.start_over(*reader.source.logs)
            reader.read(LABELS, 2)  # again, in a batch of another size
            return step_input

        reader.read(EVENTS)
        reader.read(LABELS, 1)
        with monkeypatch.context() as patch:
            patch.setattr(shard, "read_step_input", read_during_a_failover)
            matcher.step()
        reader.read(LABELS)
        for _ in range(3):
            matcher.step()
        assert project.outcomes("t") == {"a": ("observed", True, 1), "b": ("observed", True, 1)}
        assert matcher.is_idle()


def test_labels_that_find_no_event_go_in_short_steps_without_a_default_too(project):
    logs = {EVENTS: [record("end", DAY)], LABELS: [*(record(n, 1) for n in range(10_000)), record("end", DAY)]}
    task = BINARY | {"feedback": SOURCE | {"topic": "labels", "window": "1h"}}
    with join_on_topics(project).configure(tasks={"t": task}).session() as session:
        ScriptedWorker(session, logs).finish()
        entries = session.store.client.xrange(outbox_key(session.store.home))
    sizes = [entry.get(b"unmatched", b"").count(b"\n") for _, entry in entries]
    assert sum(sizes) == 10_000
    assert max(sizes) <= 4096
