"""Prometheus metrics. The pipeline's come from Redis, so every worker reports the same ones."""

from collections.abc import Iterable, Iterator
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
    "clock_seconds": (("source",), "The source's clock, as an epoch time"),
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
        self._session, self._worker = session, worker

    def collect(self) -> Iterable[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"streamsample_{name}", meaning, labels=["pipeline", *labels]
            )
            for name, (labels, meaning) in METRICS.items()
        }
        points = list(self._worker_points())
        with suppress(ServerError), redis_errors():  # worker_ready tells of that
            points += self._pipeline_points()
        for name, *labels, value in points:
            families[name].add_metric([self._session.config.name, *labels], value)
        return families.values()

    def _worker_points(self) -> Iterator[Point]:
        worker = self._worker
        yield "worker_ready", why_not_ready(worker, self._session.config.monitoring.stall_after) is None
        yield "worker_stalled_seconds", stalled_for(worker)
        for consumer in worker.consumers:
            yield from (("worker_records_total", *each) for each in list(consumer.records_read.items()))

    def _pipeline_points(self) -> Iterator[Point]:
        config = self._session.config
        report = status(config, self._session.store)
        for name, source in report["sources"].items():
            yield from (("records", name, *each) for each in ({"dead": 0} | source["counts"]).items())
            yield "lag_records", name, source["lag"]
            if source["clock"]:
                yield "clock_seconds", name, times.from_iso(source["clock"]) / times.SECOND
        for name, counts in report["samples"].items():
            yield from (("sample_events", name, *each) for each in counts.items())
        for name, task in report["tasks"].items():
            for side in ("events", "labels") if task["join"] else ():
                yield from ((f"join_{side}", name, *each) for each in task["join"][side].items())
            if queue := task["queue"]:
                yield "queue_open_items", name, queue["open"]
                yield from (("queue_items_total", name, *each) for each in queue["items"].items())
        yield "outbox_batches", report["outbox"]
        yield "redis_used_bytes", report["memory"]["used"]
        yield "redis_limit_bytes", report["memory"]["limit"]
        yield from (("warning", *subject.partition(":")[::2], 1) for subject in warnings(config, report))
