"""Workers on real Redis whose every move a test decides: which partition speaks next, and for how long."""

import json

import numpy as np

from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition
from streamsample.services import lifecycle
from streamsample.worker.assembly import assemble
from streamsample.worker.consumer import Consumer

NO_BROKER = {"bootstrap": "127.0.0.1:1"}  # never dialled


class ScriptedSource:
    def __init__(self, logs, clock):
        self.clock = clock
        self.logs, self.next, self.has_joined = logs, {}, True
        self._positions = dict.fromkeys(logs)

    def poll(self):
        wanted, self.next = self.next, {}
        return [chunk for partition, count in wanted.items() for chunk in self._chunks(Partition(*partition), count)]

    def _chunks(self, partition, count):
        start = self._positions[partition]
        values = [json.dumps(record).encode() for record in self.logs[partition][start : start + count]]
        stop = self._positions[partition] = start + len(values)
        arrivals = np.full(len(values), self.clock())
        return [Chunk(*partition, start, stop, range(start, stop), values, arrivals)] if values else []

    def positions(self):
        return dict(self._positions)

    def seek(self, partition, offset):
        self._positions[partition] = offset or 0
        return offset or 0

    def ends(self):
        return {partition: len(log) for partition, log in self.logs.items()}

    def open_transactions(self):
        return {}

    def pause(self, partitions):
        pass

    def acknowledge(self, offsets):
        pass


class ScriptedWorker:
    """Each one believes that it owns every partition, as a worker frozen through a rebalance does."""

    def __init__(self, session, logs):
        lifecycle.prepare(session)
        self.parts = assemble(session)
        self.source = ScriptedSource({Partition(*partition): log for partition, log in logs.items()}, session.clock)
        self.consumer = Consumer(session.store, self.source, self.parts.readers)

    def read(self, partition, count=10**9):
        return self.read_together({partition: count})

    def read_together(self, counts):
        self.source.next = counts
        return self.consumer.step()

    def settle(self):
        for matcher in self.parts.matchers:
            while not matcher.is_idle():
                matcher.step()
        for queue_manager in self.parts.queue_managers:
            while queue_manager.close_rounds():
                pass

    def confirm(self):
        """Twice, since a quiet partition follows its source one confirmation behind."""
        for _ in range(2):
            self.consumer.step()
            self.consumer.confirm()

    def finish(self):
        self.confirm()
        for partition in self.source.logs:
            while self.read(partition):
                pass
        self.confirm()
        self.settle()
