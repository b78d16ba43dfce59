"""Each worker searches its own copy of a join's index. No copy may ever lack a record that is still held."""

import random
from collections import defaultdict
from itertools import count

import numpy as np
import pytest
import redis
from xxhash import xxh3_64_intdigest

from streamsample.core.times import MINUTE
from streamsample.core.watermarks import NEVER
from streamsample.joining.index import Index, joined, listings
from streamsample.store import join_index
from streamsample.store.join_index import StoredIndex
from streamsample.store.outbox import outbox_key
from streamsample.store.shards import Commit, Store
from support import reference
from support.lost_writes import snapshot
from support.project import DAY, HOUR, T0
from support.scripted import ScriptedWorker
from tests.integration.test_joins import BINARY, SOURCE, at, books, on_files, on_topics

EVENTS, LABELS = ("events", 0), ("labels", 0)
PROBE = 10**12  # the place of a record that only looks


def listed(keys, places, until=0):
    return listings(np.array(keys, np.uint64), np.array(places, np.int64), np.broadcast_to(until, len(keys)))


def found_under(index, keys):
    probes = listed(keys, [PROBE + n for n in range(len(keys))])
    return {place for place in index.meetings(probes, probes).tolist() if place < PROBE}


@pytest.fixture
def small_pages(monkeypatch):
    """So that a few records fill many pages, and a copy takes several reads."""
    monkeypatch.setattr(join_index, "PAGE_BYTES", 16 + 5 * 16)
    monkeypatch.setattr(join_index, "_PAGES_PER_READ", 3)


class Log:
    """A stored index by itself, with three workers' copies."""

    def __init__(self, store):
        self.shard = store.home
        self.pages, self.expiries = self.shard.key("pages"), self.shard.key("expiries")
        self.workers = [StoredIndex(self.shard, self.pages, self.expiries) for _ in range(3)]

    def write(self, worker, new, clock):
        commit = Commit(self.shard)
        worker.append(commit, new)
        worker.expire(commit, clock)
        commit.apply()


@pytest.fixture
def log(project, redis_url, small_pages):
    with redis.Redis.from_url(redis_url, protocol=2) as client:
        yield Log(Store(client, project.settings["name"], 1, project.clock))


@pytest.mark.parametrize("seeks_own_key", [True, False])
def test_the_index_finds_what_a_dict_does(seeks_own_key):
    rng, numbers = random.Random(1), count()
    index, plain = Index(), defaultdict(set)
    for size in rng.choices([0, 1, 2, 50, 3000], k=60):
        places = [next(numbers) for _ in range(size)]
        keys = [rng.choice([0, 2**32 - 1]) if rng.random() < 0.001 else rng.randrange(60_000) for _ in places]
        wanted = keys if seeks_own_key else [key ^ rng.randrange(2) for key in keys]
        for key, place in zip(keys, places, strict=True):
            plain[key].add(place)
        met = [plain[key] | {place} for key, place in zip(wanted, places, strict=True) if plain[key] - {place}]

        new = listed(keys, places)
        assert index.meetings(new, new if seeks_own_key else listed(wanted, places)).tolist() == sorted(
            set().union(*met)
        )
        index.add(new)


@pytest.mark.parametrize("start", [-30_000_000, -50, 1_500_000_000], ids=["1912", "across 1970", "4821"])
def test_a_listing_lasts_to_its_last_microsecond_and_not_much_longer(start):
    rng, index, ends = random.Random(2), Index(), []
    for clock in range(start * MINUTE, (start + 100) * MINUTE, MINUTE // 2):
        places = range(len(ends), len(ends) + 20)
        ends += [clock + rng.randrange(10) * MINUTE // 2 for _ in places]
        index.add(listed(places, places, ends[places.start :]))
        index.expire(clock)
        live = [place for place, end in enumerate(ends) if end >= clock]
        assert found_under(index, live) == set(live)
        assert len(index) < 250


@pytest.mark.parametrize("seed", range(4))
def test_every_copy_follows_the_log_through_turns_lost_writes_and_expiry(log, seed):
    """Lost places are given out again, under other keys. The third worker is seldom there."""
    rng, keys = random.Random(seed), count()
    written, clock = [], 0  # a key and an end, by place
    saved = snapshot(log.shard.store), written, clock
    for _ in range(250):
        if (move := rng.random()) < 0.1:
            saved = snapshot(log.shard.store), written, clock
        elif move < 0.2:
            restore, written, clock = saved
            restore()
        [worker] = rng.choices(log.workers, [10, 10, 1])
        copy = worker.current(clock, is_tidy=True)
        live = {key: place for place, (key, end) in enumerate(written) if end >= clock}
        assert found_under(copy, list(live)) == set(live.values())
        assert found_under(copy, sorted(set(range(next(keys))) - {key for key, _ in written})) == set()

        places = range(len(written), len(written) + rng.choice([0, 0, 1, 5, 12]))
        new = [(next(keys), clock + rng.randrange(8 * MINUTE)) for _ in places]
        written, clock = written + new, clock + rng.choice([0, MINUTE, 3 * MINUTE])
        log.write(worker, listed([key for key, _ in new], places, [end for _, end in new]), clock)

    assert len(joined(worker.scan())) < 80
    assert log.shard.client.zcard(log.expiries) == log.shard.client.zcard(log.pages) - 1


def test_a_copy_notices_a_changed_page_behind_a_last_page_that_is_the_same(log):
    first, second, _ = log.workers
    restore = snapshot(log.shard.store)
    log.write(first, listed([1, 2, 3, 4, 5, 6], range(6)), NEVER)
    first.current(NEVER, is_tidy=True)
    restore()
    log.write(second, listed([9, 2, 3, 4, 5, 6], range(6)), NEVER)
    assert found_under(first.current(NEVER, is_tidy=True), [9]) == {0}


def test_a_copy_gets_back_what_it_expired_if_redis_loses_that_step(log):
    worker = log.workers[0]
    log.write(worker, listed([7], [0]), NEVER)
    assert found_under(worker.current(5 * MINUTE, is_tidy=False), [7]) == {0}
    assert found_under(worker.current(5 * MINUTE, is_tidy=True), [7]) == set()
    assert found_under(worker.current(NEVER, is_tidy=True), [7]) == {0}


@pytest.mark.parametrize(("seed", "on"), [(0, None), (1, "user")])
def test_workers_that_take_turns_while_redis_loses_writes_give_the_reference_outcomes(project, small_pages, seed, on):
    rng = random.Random(seed)
    events = [at(n, 200 * n, user=rng.randrange(30)) for n in range(300)]
    labels = [at(event[on or "id"], event["ts"] - T0 + rng.randrange(3 * HOUR)) for event in rng.sample(events, 120)]
    labels = sorted([at("x", 0), *labels, at("x", 2 * DAY)], key=lambda label: label["ts"])
    copies = [copy for event in events for copy in [event] * rng.choice([1, 1, 1, 2])]
    logs = {EVENTS: copies, LABELS: labels}
    with on_topics(project, **{"on": on} if on else {}).session() as session:
        workers = [ScriptedWorker(session, logs) for _ in range(3)]
        restore = snapshot(session.store)
        for _ in range(120):
            if (move := rng.random()) < 0.2:
                restore = snapshot(session.store)
            elif move < 0.3:
                restore()
            workers[0].read(*rng.choice([(EVENTS, 12), (LABELS, 4)]))
            rng.choices(workers, [10, 10, 1])[0].process_stored()
        workers[2].finish()

    timed = [(str(event["id"]), event[on or "id"], event["ts"]) for event in events]
    given = [(label["id"], label["ts"], True) for label in labels]
    expected = reference.batch_join(timed, given, HOUR, False, shared=bool(on))
    found = project.outcomes("t")
    assert all(found[str(n)] == expected[str(n)] for n in range(200))  # these have been let go
    if on:
        found, expected = reference.with_shared_keys(found, expected)
    assert found == expected
    assert books(project)["events"]["repeat"] == len(copies) - len(events)


def test_a_new_partition_sets_the_clock_back_and_its_labels_find_their_events(project, small_pages):
    events = [*(at(n, 600 * n) for n in range(100)), *(at(f"old-{n}", n) for n in range(20))]
    logs = {EVENTS: events, LABELS: [at("x", 0), at("x", 600 * 99)]}
    with on_topics(project).session() as session:
        first = ScriptedWorker(session, logs)
        first.read(EVENTS, 100)
        first.read(LABELS)
        first.process_stored()
        second = ScriptedWorker(session, logs | {("labels", 1): [at(f"old-{n}", n + 5) for n in range(20)]})
        for move, settling in [((EVENTS, 10), first), ((EVENTS, 10), second), ((("labels", 1),), first)]:
            second.read(*move)
            settling.process_stored()
    assert books(project)["events"]["observed"] == 20


def test_ids_whose_keys_collide_are_not_joined(project):
    one, other = "50446", "129050"
    assert xxh3_64_intdigest(one.encode()) % 2**32 == xxh3_64_intdigest(other.encode()) % 2**32
    on_files(project, [at(one, 0), at(other, 0)], [at(other, 5), at("x", DAY)], since=T0).run()
    assert project.outcomes("t") == {one: ("defaulted", False, 0), other: ("observed", True, 1)}


def test_a_step_is_void_if_redis_keeps_its_lease_but_loses_the_arrivals_that_it_read(project, monkeypatch):
    monkeypatch.setattr("streamsample.store.shards._LEASE_MS", 0)  # a void step leaves its lease behind
    logs = {EVENTS: [at("a", 0), at("b", 0)], LABELS: [at("x", 0), at("a", 5), at("b", 6), at("x", DAY)]}
    with on_topics(project).session() as session:
        reader, matcher = ScriptedWorker(session, logs), ScriptedWorker(session, logs).parts.matchers[0]
        [shard] = matcher.shards
        work_of = shard._work

        def with_a_failover(*leased):
            restore = snapshot(session.store)
            reader.read(LABELS, 1)
            work = work_of(*leased)
            restore()
            reader.consumer.start_over(*reader.source.logs)
            reader.read(LABELS, 2)  # again, in a batch of another size
            return work

        reader.read(EVENTS)
        reader.read(LABELS, 1)
        with monkeypatch.context() as patch:
            patch.setattr(shard, "_work", with_a_failover)
            matcher.step()
        reader.read(LABELS)
        for _ in range(3):
            matcher.step()
        assert project.outcomes("t") == {"a": ("observed", True, 1), "b": ("observed", True, 1)}
        assert matcher.is_idle()


def test_labels_that_find_no_event_go_in_short_steps_without_a_default_too(project):
    logs = {EVENTS: [at("end", DAY)], LABELS: [*(at(n, 1) for n in range(10_000)), at("end", DAY)]}
    task = BINARY | {"feedback": SOURCE | {"topic": "labels", "window": "1h"}}
    with on_topics(project).configure(tasks={"t": task}).session() as session:
        ScriptedWorker(session, logs).finish()
        entries = session.store.client.xrange(outbox_key(session.store.home))
    sizes = [entry.get(b"unmatched", b"").count(b"\n") for _, entry in entries]
    assert sum(sizes) == 10_000
    assert max(sizes) <= 4096
