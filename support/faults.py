"""Runs three workers on real Kafka and Redis under every kind of fault, and verifies what they make."""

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

WINDOW, SPAN, ROUND, ROUND_ITEMS = 60, 7200, 300, 25  # seconds, but for the last
SESSION_S = 3
COUNTRIES = ["US", "DE", "FR", "JP", "NZ"]
SAMPLES = {
    "uniform": {"size": 1000},
    "weighted": {"size": 1000, "weight": "amount"},
    "strata": {"size": 20, "by": "country", "every": "10m"},
    "trace": {"rate": 0.01},
    "labelled": {"of": "t", "size": 200, "by": "label"},
}
REDIS_OPTIONS = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", "0")


def traffic(count, rng):
    events, labels = [], []
    for n in range(count):
        x, at = round(rng.gauss(0, 1), 3), T0 + round(n * SPAN / count * 64) / 64  # exact as floats and microseconds
        events.append({"id": f"e{n}", "ts": at, "country": rng.choice(COUNTRIES), "amount": rng.randint(1, 99), "x": x})
        if x + rng.gauss(0, 0.5) > 1.4:
            labels.append({"id": f"e{n}", "ts": at + round(rng.expovariate(2 / WINDOW))})
    return events, sorted(labels, key=lambda label: label["ts"])


def configure(project, topics, event_topic, label_topic):
    feedback = {"topic": label_topic, "id": "id", "time": "ts", "window": f"{WINDOW}s", "default": False}
    queue = {"budget": f"{ROUND_ITEMS * 3600 // ROUND}/hour", "round": f"{ROUND}s"}
    return project.configure(
        shards=6,
        kafka={"bootstrap": topics.bootstrap, "session_timeout": f"{SESSION_S}s"},
        events={"topic": event_topic, "id": "id", "time": "ts", "features": "x"},
        samples=SAMPLES,
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": queue}},
        output={"topic": project.settings["name"]},
    )


class Storm(ExitStack):
    """The workers, and what is done to them and their servers. Each fault returns what it saw happen."""

    def __init__(self, project, broker, nodes, rng):
        super().__init__()
        self.project, self.broker, self.nodes, self.rng = project, broker, nodes, rng
        self.workers = [self.spawn(number) for number in range(3)]
        self.answers, self.unasked_exits = {}, 0

    def spawn(self, number):
        client = "confluent" if number == 2 else "kafka-python"
        return self.enter_context(self.project.spawn("run", STREAMSAMPLE_KAFKA__CLIENT=client))

    def report(self):
        def ask():
            result = self.project.call("status", "--json")
            return result.code == 0 and json.loads(result.out)

        return wait_for(ask, what="Redis")

    def read(self):
        """Meanwhile, as a process manager would, start the workers that found a server down at their start."""
        for number, worker in enumerate(self.workers):
            if worker.poll() is not None:
                assert worker.returncode == 75, (self.project.folder / "stderr.log").read_text()[-3000:]
                self.workers[number], self.unasked_exits = self.spawn(number), self.unasked_exits + 1
        return self.report()["sources"]["events"]["read"]

    def replace(self, how):
        number = self.rng.choice(self.running())
        self.workers[number].send_signal(how)
        code = self.workers[number].wait(60)
        self.workers[number] = self.spawn(number)
        return f"exit code {code}"

    def running(self):
        def find():
            pids = {int(name.rpartition("-")[2]) for name in self.report()["workers"]}
            return [number for number, worker in enumerate(self.workers) if worker.pid in pids]

        return wait_for(find, what="a running worker")

    def kill(self):
        return self.replace(signal.SIGKILL)

    def rebalance(self):
        return self.replace(signal.SIGTERM)

    def freeze(self):
        worker = self.workers[self.rng.choice(self.running())]
        worker.send_signal(signal.SIGSTOP)
        time.sleep(3 * SESSION_S)
        worker.send_signal(signal.SIGCONT)
        return f"for {3 * SESSION_S} s"

    def restart_broker(self):
        self.broker.kill()
        self.broker.start()
        return "by SIGKILL"

    def home(self):
        """The node that is primary for shard 0."""
        for node in self.nodes:
            with suppress(redis.RedisError), node.client() as client:
                client.exists(f"streamsample:{{{self.project.settings['name']}/0}}:")
                return node
        return None

    def lose_tail(self):
        for worker in self.workers:  # so that the loss can be measured; they wake mid-batch, with no warning of it
            worker.send_signal(signal.SIGSTOP)
        before, node = self.read(), wait_for(self.home)
        [log] = node.folder.glob("appendonlydir/*.incr.aof")
        after = before
        cut = 0
        while after == before:  # the last writes may all be heartbeats
            node.kill()
            size = log.stat().st_size
            assert size > 1000, "Redis lost nothing"
            os.truncate(log, kept := size - min(size // 4, 20_000_000))
            cut += size - kept
            node.start()
            after = self.read()
        for worker in self.workers:
            worker.send_signal(signal.SIGCONT)
        assert after < before
        return f"{cut:,} bytes cut; the count of events went back from {before:,} to {after:,}"

    def fill_redis(self, more_traffic):
        with wait_for(self.home).client() as client:
            client.config_set("maxmemory", 1)
            more_traffic()
            wait_for(lambda: any("out of memory" in state for state in self.report()["workers"].values()))
            time.sleep(2)
            client.config_set("maxmemory", 0)
        return "workers waited"

    def fail_over(self):
        (old := wait_for(self.home)).kill()
        new = wait_for(self.home, what="a failover")
        old.start()
        return f"shard 0 moved from port {old.port} to {new.port}"

    def answer(self):
        items = wait_for(lambda: self.project.rows("queue", "t", "--limit", 20), what="a round")
        given = {item["id"]: item["event"]["x"] > 1.4 for item in items}
        assert self.project.answer("t", [{"id": key, "label": label} for key, label in given.items()]).code == 0
        self.answers |= given
        return f"{len(given)} answers"


def verify(project, topics, events, labels, answers):
    """From the raw output topics and the commands' output, by the plain reference."""
    out = project.settings["name"]
    keyed = [(event["id"], event["id"], event["ts"]) for event in events]
    expected = reference.batch_join(keyed, [(label["id"], label["ts"], True) for label in labels], WINDOW, False)
    final, answered, rows = {}, {}, 0
    for row in topics.rows(out):
        outcome, rows = (row["state"], row["label"], row["revision"]), rows + 1
        if row["source"] == "answer":
            answered[row["id"]] = row["label"]
        else:
            final[row["id"]] = max(outcome, final.get(row["id"], outcome), key=lambda one: one[2])
            assert (row["state"], expected[row["id"]][0]) != ("defaulted", "observed"), f"a false default: {row}"
    assert final == expected, "final outcomes"
    assert answered == answers, "answers"

    samples = {name: project.rows("sample", name) for name in SAMPLES}
    rules = {"uniform": {}, "weighted": {"weight": lambda e: e["amount"]}}
    rules["strata"] = {"group": lambda e: (e["country"], e["ts"] // 600)}
    for name, own in rules.items():
        wanted = {
            key: p for (_, key), p in reference.priority_sample(0, name, events, SAMPLES[name]["size"], **own).items()
        }
        assert {row["id"] for row in samples[name]} == wanted.keys(), name
        assert all(math.isclose(row["probability"], wanted[row["id"]]) for row in samples[name]), name
    traced = {event["id"] for event in events if reference.uniform(0, "sample/trace", event["id"]) < 0.01}
    assert {row["id"] for row in samples["trace"]} == traced, "trace"

    report = project.status()
    join, states = report["tasks"]["t"]["join"], Counter(state for state, _, _ in expected.values())
    assert report["balanced"]
    assert [source["counts"] for source in report["sources"].values()] == [
        {"accepted": len(x)} for x in (events, labels)
    ]
    assert all(report["samples"][name]["offered"] == len(events) for name in (*rules, "trace"))
    assert (sum(join["events"].values()), sum(join["labels"].values())) == (len(events), len(labels))
    assert {state: join["events"][state] for state in states} == states

    published = defaultdict(set)
    for item in topics.rows(f"{out}.queue"):
        published[item["window"]].add(item["id"])
    queued, budget = (
        report["tasks"]["t"]["queue"]["items"]["queued"],
        ROUND_ITEMS * (int(events[-1]["ts"] - T0) // ROUND + 1),
    )
    assert max(map(len, published.values())) <= ROUND_ITEMS, "a round was overspent"
    assert queued <= budget, "the budget was overspent"
    summary = {"outcomes": dict(states), "repeated_rows": rows - len(final) - len(answered), "queued": queued}
    return (samples, join["events"]), summary | {"budget": budget}


def run(folder, count, kills, cluster=False, say=print):
    rng = random.Random(0)
    events, labels = traffic(count, rng)
    with ExitStack() as stack:
        broker = stack.enter_context(LocalKafka())
        store = stack.enter_context(
            LocalCluster(*REDIS_OPTIONS, replicas=True) if cluster else LocalRedis(*REDIS_OPTIONS)
        )
        topics = Topics(broker.bootstrap)
        event_topic, label_topic = topics.create(6), topics.create(4)
        project = configure(Project(folder / "stormy", store.url), topics, event_topic, label_topic)
        storm = stack.enter_context(Storm(project, broker, store.nodes if cluster else [store], rng))

        def write_slice():
            start, stop = next(slices)
            topics.pour(event_topic, (event for event in events if start <= event["ts"] < stop))
            topics.pour(label_topic, (label for label in labels if start <= label["ts"] < stop))

        def fill_redis():
            return storm.fill_redis(write_slice)

        others = [storm.freeze, storm.restart_broker, storm.answer, storm.lose_tail, fill_redis]
        others += [storm.rebalance] * (1 + kills // 20) + [storm.fail_over] * cluster
        faults = [storm.kill] * kills
        for place, fault in enumerate(others):
            faults.insert((place + 1) * kills // (len(others) + 1) + place, fault)
        slices = pairwise([*(T0 + SPAN * n / (len(faults) + 2) for n in range(len(faults) + 2)), math.inf])
        for fault in faults:
            before = storm.read()
            write_slice()
            wait_for(lambda before=before: storm.read() > before, 120, "the workers to read on")
            time.sleep(rng.uniform(0, 0.2))
            say(f"{storm.read():>9,} read  {fault.__name__}: {fault()}")
        write_slice()
        wait_for(lambda: storm.read() == count, 600, "the workers to finish")
        for number in storm.running():
            storm.workers[number].terminate()
            assert storm.workers[number].wait(60) == 0
        storm.close()

        stormy, summary = verify(project.run(), topics, events, labels, storm.answers)
        clean_project = configure(Project(folder / "clean", store.url), topics, event_topic, label_topic)
        clean, _ = verify(clean_project.run(), topics, events, labels, {})
        assert stormy == clean, "the run differs from a clean one"
        done = dict(Counter(fault.__name__ for fault in faults))
        return {"events": count, "labels": len(labels), "faults": done, "failed_starts": storm.unasked_exits, **summary}
