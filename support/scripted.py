"""Workers on real Redis whose every move a test decides: which partition is read next, and how far."""

import json

import numpy as np

from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition
from streamsample.services import lifecycle
from streamsample.worker.assembly import assemble
from streamsample.worker.consumer import Consumer

NO_BROKER = {"bootstrap": "127.0.0.1:1"}  # nothing connects to it


class ScriptedSource:
    """Partitions as lists of records. A poll returns as many from each partition as `next` says."""

    def __init__(self, logs, clock):
        self.clock = clock
        self.logs = logs
        self.next = {}
        self.has_joined = True
        self._positions = dict.fromkeys(logs)

    def poll(self):
        chunks = [self._chunk(Partition(*partition), count) for partition, count in self.next.items()]
        self.next = {}
        return [chunk for chunk in chunks if chunk.values]

    def _chunk(self, partition, count):
        start = self._positions[partition]
        values = [json.dumps(record).encode() for record in self.logs[partition][start : start + count]]
        stop = start + len(values)
        self._positions[partition] = stop
        return Chunk(*partition, start, stop, range(start, stop), values, np.full(len(values), self.clock()))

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
    """Each one acts as if it owned every partition, as a worker that was frozen through a rebalance does."""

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

    def process_stored(self):
        """Matches labels and closes rounds, until nothing is left to do."""
        for matcher in self.parts.matchers:
            while not matcher.is_idle():
                matcher.step()
        for queue_manager in self.parts.queue_managers:
            while queue_manager.close_rounds():
                pass

    def confirm(self):
        """Confirms twice, since a quiet partition gets its source's watermark one confirmation later."""
        for _ in range(2):
            self.consumer.step()
            self.consumer.confirm()

    def finish(self):
        self.confirm()
        for partition in self.source.logs:
            while self.read(partition):
                pass
        self.confirm()
        self.process_stored()
