"""The fault run: three workers on real Kafka and Redis, under every kind of fault, and a check of what they make."""

import json
import math
import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from itertools import pairwise

import redis

from support import reference
from support.project import T0, Project
from support.servers import LocalCluster, LocalKafka, LocalRedis, wait_for
from support.topics import Topics

WINDOW_S = 60
TRAFFIC_S = 7200
ROUND_S = 300
ROUND_ITEMS = 25
SESSION_S = 3
COUNTRIES = ["US", "DE", "FR", "JP", "NZ"]
SAMPLES = {
    "uniform": {"size": 1000},
    "weighted": {"size": 1000, "weight": "amount"},
    "strata": {"size": 20, "by": "country", "every": "10m"},
    "trace": {"rate": 0.01},
    "labelled": {"of": "t", "size": 200, "by": "label"},
}
# The same rules again, as arguments for reference.priority_sample.
REFERENCE_RULES = {
    "uniform": {},
    "weighted": {"weight": lambda event: event["amount"]},
    "strata": {"group": lambda event: (event["country"], event["ts"] // 600)},
}
REDIS_OPTIONS = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", "0")
CLIENTS = ("kafka-python", "kafka-python", "confluent")  # one for each worker
SERVER_DOWN_EXIT_CODE = 75


def traffic(count, rng):
    """Returns `count` events and the labels of the positive ones, each in time order. Some labels are late."""
    events = []
    labels = []
    for n in range(count):
        x = round(rng.gauss(0, 1), 3)
        ts = T0 + round(n * TRAFFIC_S / count * 64) / 64  # 64ths of a second are exact as floats and as microseconds
        events.append({"id": f"e{n}", "ts": ts, "country": rng.choice(COUNTRIES), "amount": rng.randint(1, 99), "x": x})
        if x + rng.gauss(0, 0.5) > 1.4:
            labels.append({"id": f"e{n}", "ts": ts + round(rng.expovariate(2 / WINDOW_S))})
    return events, sorted(labels, key=lambda label: label["ts"])


def configure(project, topics, event_topic, label_topic):
    feedback = {"topic": label_topic, "id": "id", "time": "ts", "window": f"{WINDOW_S}s", "default": False}
    queue = {"budget": f"{ROUND_ITEMS * 3600 // ROUND_S}/hour", "round": f"{ROUND_S}s"}
    return project.configure(
        shards=6,
        kafka={"bootstrap": topics.bootstrap, "session_timeout": f"{SESSION_S}s"},
        events={"topic": event_topic, "id": "id", "time": "ts", "features": "x"},
        samples=SAMPLES,
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": queue}},
        output={"topic": project.settings["name"]},
    )


class FaultInjector(ExitStack):
    """Runs the workers, and injects faults into them and their servers. Each fault returns a note of what happened."""

    def __init__(self, project, broker, redis_nodes, rng):
        super().__init__()
        self.project = project
        self.broker = broker
        self.redis_nodes = redis_nodes
        self.rng = rng
        self.workers = [self.spawn(number) for number in range(len(CLIENTS))]
        self.answers = {}  # the labels given to the queue, by id
        self.failed_starts = 0

    def spawn(self, number):
        return self.enter_context(self.project.spawn("run", STREAMSAMPLE_KAFKA__CLIENT=CLIENTS[number]))

    def status(self):
        """Returns the pipeline's status, waiting for Redis if it is down."""

        def try_status():
            result = self.project.call("status", "--json")
            return json.loads(result.out) if result.code == 0 else None

        return wait_for(try_status, what="Redis")

    def events_read(self):
        """Returns how many events have been read.

        First, as a process manager would, it restarts the workers that found a server down when they started.
        """
        for number, worker in enumerate(self.workers):
            if worker.poll() is not None:
                log = self.project.folder / "stderr.log"
                assert worker.returncode == SERVER_DOWN_EXIT_CODE, log.read_text()[-3000:]
                self.workers[number] = self.spawn(number)
                self.failed_starts += 1
        return self.status()["sources"]["events"]["read"]

    def running_workers(self):
        """Returns the numbers of the workers that the status lists, waiting until there is one."""

        def find():
            pids = {int(name.rpartition("-")[2]) for name in self.status()["workers"]}
            return [number for number, worker in enumerate(self.workers) if worker.pid in pids]

        return wait_for(find, what="a running worker")

    def primary_of_shard_0(self):
        """Returns the Redis node that serves shard 0, or None if none does just now."""
        for node in self.redis_nodes:
            with suppress(redis.RedisError), node.client() as client:
                client.exists(f"streamsample:{{{self.project.settings['name']}/0}}:")
                return node
        return None

    def replace_a_worker(self, signal_number):
        number = self.rng.choice(self.running_workers())
        self.workers[number].send_signal(signal_number)
        code = self.workers[number].wait(60)
        self.workers[number] = self.spawn(number)
        return f"exit code {code}"

    def kill(self):
        return self.replace_a_worker(signal.SIGKILL)

    def rebalance(self):
        return self.replace_a_worker(signal.SIGTERM)

    def freeze(self):
        """Stops a worker until its partitions have gone to others, and then lets it go on."""
        worker = self.workers[self.rng.choice(self.running_workers())]
        worker.send_signal(signal.SIGSTOP)
        time.sleep(3 * SESSION_S)
        worker.send_signal(signal.SIGCONT)
        return f"for {3 * SESSION_S} s"

    def restart_broker(self):
        self.broker.kill()
        self.broker.start()
        return "by SIGKILL"

    def lose_tail(self):
        """Makes Redis lose its latest writes, by killing it and cutting off the end of its append-only file."""
        # The workers are stopped so that the loss can be measured. They wake mid-batch, with no warning of it.
        for worker in self.workers:
            worker.send_signal(signal.SIGSTOP)
        before = self.events_read()
        node = wait_for(self.primary_of_shard_0)
        [log] = node.folder.glob("appendonlydir/*.incr.aof")
        after = before
        bytes_cut = 0
        while after == before:  # the last writes may all be heartbeats
            node.kill()
            size = log.stat().st_size
            assert size > 1000, "Redis lost nothing"
            tail_size = min(size // 4, 20_000_000)
            os.truncate(log, size - tail_size)
            bytes_cut += tail_size
            node.start()
            after = self.events_read()
        for worker in self.workers:
            worker.send_signal(signal.SIGCONT)
        assert after < before
        return f"{bytes_cut:,} bytes cut; the count of events went back from {before:,} to {after:,}"

    def fill_redis(self, write_more_traffic):
        with wait_for(self.primary_of_shard_0).client() as client:
            client.config_set("maxmemory", 1)
            write_more_traffic()
            wait_for(lambda: any("out of memory" in state for state in self.status()["workers"].values()))
            time.sleep(2)
            client.config_set("maxmemory", 0)
        return "workers waited"

    def fail_over(self):
        old_primary = wait_for(self.primary_of_shard_0)
        old_primary.kill()
        new_primary = wait_for(self.primary_of_shard_0, what="a failover")
        old_primary.start()
        return f"shard 0 moved from port {old_primary.port} to {new_primary.port}"

    def answer(self):
        """Answers some items. This is no fault, but gives the later faults some answers to lose."""
        items = wait_for(lambda: self.project.rows("queue", "t", "--limit", 20), what="a round")
        labels = {item["id"]: item["event"]["x"] > 1.4 for item in items}
        assert self.project.answer("t", [{"id": key, "label": label} for key, label in labels.items()]).code == 0
        self.answers |= labels
        return f"{len(labels)} answers"

    def stop_workers(self):
        """Stops the running workers, each of which must exit cleanly, and kills any others."""
        for number in self.running_workers():
            self.workers[number].terminate()
            assert self.workers[number].wait(60) == 0
        self.close()


def verify(project, topics, events, labels, answers):
    """Checks the raw output topics and the commands' output against the plain reference.

    Returns the results that every run on this traffic must share, and a summary to print.
    """
    keyed_events = [(event["id"], event["id"], event["ts"]) for event in events]
    keyed_labels = [(label["id"], label["ts"], True) for label in labels]
    expected = reference.batch_join(keyed_events, keyed_labels, WINDOW_S, default=False)
    expected_states = Counter(state for state, _, _ in expected.values())
    output_topic = project.settings["name"]

    repeated_rows = _verify_labelled_rows(topics.rows(output_topic), expected, answers)
    samples = {name: project.rows("sample", name) for name in SAMPLES}
    _verify_samples(samples, events)
    status = project.status()
    _verify_counts(status, len(events), len(labels), expected_states)
    task_status = status["tasks"]["t"]
    queued = task_status["queue"]["items"]["queued"]
    budget = ROUND_ITEMS * (int(events[-1]["ts"] - T0) // ROUND_S + 1)
    assert queued <= budget, "the budget was overspent"
    _verify_round_sizes(topics.rows(f"{output_topic}.queue"))

    summary = {"outcomes": dict(expected_states), "repeated_rows": repeated_rows, "queued": queued, "budget": budget}
    return (samples, task_status["join"]["events"]), summary


def _verify_labelled_rows(rows, expected, answers):
    """Checks the final outcomes and the answers, and returns how many rows were repeats or earlier revisions."""
    final_outcomes = {}
    answered = {}
    row_count = 0
    for row in rows:
        row_count += 1
        if row["source"] == "answer":
            answered[row["id"]] = row["label"]
            continue
        expected_state, _, _ = expected[row["id"]]
        assert (row["state"], expected_state) != ("defaulted", "observed"), f"a false default: {row}"
        _, _, latest_revision = final_outcomes.get(row["id"], (None, None, -1))
        if row["revision"] >= latest_revision:
            final_outcomes[row["id"]] = (row["state"], row["label"], row["revision"])
    assert final_outcomes == expected, "final outcomes"
    assert answered == answers, "answers"
    return row_count - len(final_outcomes) - len(answered)


def _verify_samples(samples, events):
    for name, rules in REFERENCE_RULES.items():
        expected = reference.priority_sample(0, name, events, SAMPLES[name]["size"], **rules)
        probabilities = {event_id: probability for (_, event_id), probability in expected.items()}
        assert {row["id"] for row in samples[name]} == probabilities.keys(), name
        assert all(math.isclose(row["probability"], probabilities[row["id"]]) for row in samples[name]), name
    traced = {event["id"] for event in events if reference.uniform(0, "sample/trace", event["id"]) < 0.01}
    assert {row["id"] for row in samples["trace"]} == traced, "trace"


def _verify_counts(status, event_count, label_count, expected_states):
    assert status["balanced"]
    source_counts = [source["counts"] for source in status["sources"].values()]
    assert source_counts == [{"accepted": event_count}, {"accepted": label_count}]
    assert all(status["samples"][name]["offered"] == event_count for name in (*REFERENCE_RULES, "trace"))
    join = status["tasks"]["t"]["join"]
    assert sum(join["events"].values()) == event_count
    assert sum(join["labels"].values()) == label_count
    assert {state: join["events"][state] for state in expected_states} == expected_states


def _verify_round_sizes(items):
    ids_by_round = defaultdict(set)
    for item in items:
        ids_by_round[item["window"]].add(item["id"])
    assert max(map(len, ids_by_round.values())) <= ROUND_ITEMS, "a round was overspent"


def _schedule(injector, kills, cluster, write_slice):
    """Returns the faults in their order: the kills, with the other kinds spread evenly among them."""

    def fill_redis():
        return injector.fill_redis(write_slice)

    others = [injector.freeze, injector.restart_broker, injector.answer, injector.lose_tail, fill_redis]
    others += [injector.rebalance] * (1 + kills // 20)
    if cluster:
        others.append(injector.fail_over)
    faults = [injector.kill] * kills
    for index, fault in enumerate(others):
        kills_before = (index + 1) * kills // (len(others) + 1)
        faults.insert(kills_before + index, fault)
    return faults


def run(folder, count, kills, cluster=False, say=print):
    """Runs `count` events under faults, and again under none. Verifies both runs, and returns a summary.

    The traffic is written slice by slice, and each fault strikes while a slice is being read.
    """
    rng = random.Random(0)
    events, labels = traffic(count, rng)
    with ExitStack() as stack:
        broker = stack.enter_context(LocalKafka())
        if cluster:
            store = stack.enter_context(LocalCluster(*REDIS_OPTIONS, replicas=True))
            redis_nodes = store.nodes
        else:
            store = stack.enter_context(LocalRedis(*REDIS_OPTIONS))
            redis_nodes = [store]
        topics = Topics(broker.bootstrap)
        event_topic = topics.create(6)
        label_topic = topics.create(4)
        project = configure(Project(folder / "faulty", store.url), topics, event_topic, label_topic)
        injector = stack.enter_context(FaultInjector(project, broker, redis_nodes, rng))

        def write_slice():
            start, stop = next(slices)
            topics.pour(event_topic, (event for event in events if start <= event["ts"] < stop))
            topics.pour(label_topic, (label for label in labels if start <= label["ts"] < stop))

        faults = _schedule(injector, kills, cluster, write_slice)
        slice_count = len(faults) + 2  # fill_redis takes a second slice, and one is left for the end
        slices = pairwise([*(T0 + TRAFFIC_S * n / slice_count for n in range(slice_count)), math.inf])
        for fault in faults:
            before = injector.events_read()
            write_slice()
            wait_for(lambda before=before: injector.events_read() > before, 120, "the workers to read on")
            time.sleep(rng.uniform(0, 0.2))
            read_so_far = injector.events_read()
            note = fault()
            say(f"{read_so_far:>9,} read  {fault.__name__}: {note}")
        write_slice()
        wait_for(lambda: injector.events_read() == count, 600, "the workers to finish")
        injector.stop_workers()

        results, summary = verify(project.run(), topics, events, labels, injector.answers)
        clean_project = configure(Project(folder / "clean", store.url), topics, event_topic, label_topic)
        clean_results, _ = verify(clean_project.run(), topics, events, labels, answers={})
        assert results == clean_results, "the run differs from a clean one"
        return {
            "events": count,
            "labels": len(labels),
            "faults": dict(Counter(fault.__name__ for fault in faults)),
            "failed_starts": injector.failed_starts,
            **summary,
        }
