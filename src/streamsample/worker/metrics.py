"""Prometheus metrics. The pipeline's come from Redis, so every worker reports the same ones."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamsample.core import times
from streamsample.errors import ServerError
from streamsample.services.advice import warnings
from streamsample.services.session import Session
from streamsample.services.status import status
from streamsample.store.connection import redis_errors
from streamsample.worker.health import stalled_for, why_not_ready
from streamsample.worker.loop import Worker

# Name: its labels besides `pipeline`, and its meaning. Counts that corrections can lower are gauges.
METRICS = {
    "worker_ready": ((), "1 unless this worker is waiting for a server, joining or stalled"),
    "worker_stalled_seconds": ((), "How long this worker has made no progress that it could have"),
    "worker_records_total": (("stream",), "Records that this worker has read since it started"),
    "records": (("source", "outcome"), "Records of each source, by outcome"),
    "lag_records": (("source",), "Records not read yet"),
    "clock_seconds": (("source",), "The source's watermark, as an epoch time"),
    "sample_events": (("sample", "outcome"), "Events by what each sample did with them"),
    "join_events": (("task", "state"), "Events by their state in each join"),
    "join_labels": (("task", "state"), "Labels by their state in each join"),
    "queue_open_items": (("task",), "Items waiting for an answer"),
    "queue_items_total": (("task", "outcome"), "Items queued, flagged, answered and expired"),
    "outbox_batches": ((), "Batches of rows not written to the output yet"),
    "redis_used_bytes": ((), "Redis's memory in use"),
    "redis_limit_bytes": ((), "Redis's maxmemory, or else its machine's memory"),
    "warning": (("kind", "subject"), "1 for each warning that `status` shows"),
}
Point = tuple[Any, ...]  # a metric's name, its labels' values, its value


class PipelineCollector(Collector):
    def __init__(self, session: Session, worker: Worker) -> None:
        self._session = session
        self._worker = worker

    def collect(self) -> Iterable[Metric]:
        families = {name: _family(name) for name in METRICS}
        points = list(self._worker_points())
        with suppress(ServerError), redis_errors():  # worker_ready shows that Redis is down
            points += self._pipeline_points()
        for name, *labels, value in points:
            families[name].add_metric([self._session.config.name, *labels], value)
        return families.values()

    def _worker_points(self) -> Iterator[Point]:
        worker = self._worker
        yield "worker_ready", why_not_ready(worker, self._session.config.monitoring.stall_after) is None
        yield "worker_stalled_seconds", stalled_for(worker)
        for consumer in worker.consumers:
            yield from _counts("worker_records_total", counts=consumer.records_read.copy())

    def _pipeline_points(self) -> Iterator[Point]:
        config = self._session.config
        report = status(config, self._session.store)
        for name, source in report["sources"].items():
            yield from _counts("records", name, counts={"dead": 0} | source["counts"])
            yield "lag_records", name, source["lag"]
            if source["clock"]:
                yield "clock_seconds", name, times.from_iso(source["clock"]) / times.SECOND
        for name, counts in report["samples"].items():
            yield from _counts("sample_events", name, counts=counts)
        for name, task in report["tasks"].items():
            if join := task["join"]:
                yield from _counts("join_events", name, counts=join["events"])
                yield from _counts("join_labels", name, counts=join["labels"])
            if queue := task["queue"]:
                yield "queue_open_items", name, queue["open"]
                yield from _counts("queue_items_total", name, counts=queue["items"])
        yield "outbox_batches", report["outbox"]
        yield "redis_used_bytes", report["memory"]["used"]
        yield "redis_limit_bytes", report["memory"]["limit"]
        for subject in warnings(config, report):
            kind, _, name = subject.partition(":")
            yield "warning", kind, name, 1


def _family(name: str) -> CounterMetricFamily | GaugeMetricFamily:
    labels, meaning = METRICS[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"streamsample_{name}", meaning, labels=["pipeline", *labels])


def _counts(metric: str, *labels: str, counts: Mapping[str, int]) -> Iterator[Point]:
    """Returns a point for each count, whose key is the metric's last label."""
    return ((metric, *labels, key, count) for key, count in counts.items())
