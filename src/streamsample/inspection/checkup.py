"""`streamsample check`: tries a config on real records and servers, and stores nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.core.batch import Batch, composite_keys
from streamsample.core.fields import lookup
from streamsample.core.values import for_message, loads, to_float
from streamsample.decoding.decoder import Decoder
from streamsample.errors import ConfigError, StreamsampleError
from streamsample.inspection.peeking import Peek, peek_file, peek_topic
from streamsample.joining.packing import Packer
from streamsample.learning.learner import Learner
from streamsample.services import lifecycle, sources
from streamsample.services.advice import memory_advice, size
from streamsample.services.session import open_session
from streamsample.store.joins import stored_bytes
from streamsample.store.server import require_supported, server_facts
from streamsample.transport.kafka.client import Client
from streamsample.transport.kafka.connect import open_client

OK = "ok"
WARN = "warn"
FAIL = "FAIL"
Findings = Iterator[tuple[str, str]]  # each a verdict and a message
_MAX_RECORDS = 100_000  # per source


@dataclass(frozen=True, slots=True)
class SourceExcerpt:
    """The events or labels that were read from one source."""

    batch: Batch
    is_whole: bool  # whether they are all that the source has


def checkup(config: Config, clock: times.Clock) -> Findings:
    """Runs every check and yields its findings. An error in one check is a finding, and the other checks still run."""
    with ExitStack() as stack:
        kafka = stack.enter_context(closing(open_client(config.kafka, clock))) if config.kafka else None
        checker = Checker(config, clock, kafka)
        # These are generators, so each runs only when the loop below reaches it.
        checks = [
            checker.check_redis_and_output(),
            *map(checker.check_source, sources.decoders(config).values()),
            checker.check_fields(),
            *map(checker.check_model, config.tasks),
            *map(checker.check_join, config.feedbacks()),
            checker.check_memory(),
        ]
        for check in checks:
            try:
                yield from check
            except StreamsampleError as error:
                yield FAIL, str(error)


class Checker:
    """The checks, in the order that they run. Later ones use what earlier ones read, and are skipped without it."""

    def __init__(self, config: Config, clock: times.Clock, kafka: Client | None) -> None:
        self._config = config
        self._clock = clock
        self._kafka = kafka
        self._excerpts: dict[str, SourceExcerpt] = {}  # by the source's key in the config
        self._dropped_fields: set[str] = set()
        self._redis_limit_bytes = 0
        self._join_bytes: dict[str, int] = {}  # by task: the memory that its join is expected to need

    def check_redis_and_output(self) -> Findings:
        """Checks the settings of Redis and of the output, and that the config fits the stored state."""
        with open_session(self._config, self._clock) as session:
            facts = server_facts(session.store)
            self._redis_limit_bytes = facts.limit_bytes
            require_supported(facts)
            yield OK, f"Redis {facts.version} will not evict our keys, and has {size(facts.limit_bytes)}"
            if not facts.is_persistent:
                yield WARN, "Redis has appendonly off: after a restart, workers must read again all that it lost"
            if facts.idle_nodes:
                yield WARN, f"{facts.idle_nodes} of the cluster's primaries hold no shard; raise redis.shards"
            for flaw in session.output.flaws():
                yield FAIL if flaw.is_fatal else WARN, flaw.message
            lifecycle.verify(session)

    def check_source(self, decoder: Decoder) -> Findings:
        """Decodes some of a source's records, and reports their outcomes, times and repeated ids."""
        name = decoder.name
        settings = decoder.settings
        peek = self._peek(decoder)
        results = [decoder.decode(chunk) for chunk in peek.chunks]
        counts: Counter[str] = sum((result.counts for result in results), Counter())
        batch = Batch.concatenate([result.batch for result in results])
        self._dropped_fields |= decoder.dropped

        if peek.is_whole:
            which = "all"
        elif settings.topic:
            which = "the newest"
        else:
            which = "the first"
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
        yield OK if batch else WARN, f"{name}: of {which} {counts.total():,} records: {outcomes or 'none to try'}"
        dead_reasons = Counter(letter.reason for result in results for letter in result.dead)
        for reason, count in dead_reasons.most_common(3):
            yield FAIL if counts["dead"] > len(batch) else WARN, f"{name}: {count:,} would be dead letters: {reason}"
        if not batch:
            return

        self._excerpts[name] = SourceExcerpt(batch, peek.is_whole)
        if settings.time:
            example = lookup(loads(batch.payloads[0]), settings.time)  # a batch of labels has it only in its payloads
            time_format = times.describe_format(to_float(example))
            time_range = f"{times.iso(int(batch.times.min()))} to {times.iso(int(batch.times.max()))}"
            yield OK, f"{name}: {settings.time} = {for_message(example)} is read as {time_format}; from {time_range}"
        repeats = len(batch) - len(set(batch.ids))
        if settings is self._config.events and repeats > len(batch) // 100:
            yield WARN, f"events: {repeats:,} of {len(batch):,} have the id of another, and would count as one with it"

    def check_fields(self) -> Findings:
        """Checks that the events have the fields that the config reads or drops."""
        events = self._excerpts.get("events")
        if not events:
            return
        for field in self._config.event_fields():
            share = np.mean([value is not None for value in events.batch.column(field)])
            if share > 0.5:
                verdict = OK
            elif share > 0:
                verdict = WARN
            else:
                verdict = FAIL
            yield verdict, f'events: "{field}" is in {share:.0%} of them'
        for field in sorted(set(self._config.events.drop) - self._dropped_fields):
            yield WARN, f'events: none has "{field}" to drop; is that its name?'

    def check_model(self, name: str) -> Findings:
        """Checks that a task's model can be built, and that production's probabilities are valid."""
        try:
            learner = Learner.of(self._config, name)
        except ConfigError as error:
            raise ConfigError(f"tasks.{name}.{error}") from None
        events = self._excerpts.get("events")
        if events and self._config.tasks[name].has_production_scores:
            share = np.mean(learner.score(events.batch.records).confidence >= 0)  # an invalid one is NaN
            message = f"{name}: production's probability is from 0 to 1 in {share:.0%} of events"
            yield OK if share > 0.5 else FAIL, message

    def check_join(self, name: str) -> Findings:
        """Checks that a task's topics keep their records long enough, and that its labels match events in time."""
        config = self._config
        packer = Packer(name, config.tasks[name], config.feedbacks()[name], config.seed)
        yield from self._check_retention(name, packer.rules.window + packer.rules.late)
        events = self._excerpts.get("events")
        if not events:
            return
        self._estimate_join_memory(name, packer, events.batch)
        labels = self._excerpts.get(f"tasks.{name}.feedback")
        if labels:
            yield from self._check_matches(name, packer, events, labels.batch)

    def check_memory(self) -> Findings:
        """Checks that Redis has room for the joins, at the rate of the events that were read."""
        advice_by_key = dict(memory_advice(self._config, self._join_bytes, self._redis_limit_bytes))
        for name, needed_bytes in self._join_bytes.items():
            advice = advice_by_key.get(f"memory:{name}")
            if advice:
                yield FAIL, advice
            else:
                yield OK, f"{name}: at this rate its join will need {size(needed_bytes)} of Redis"

    def _peek(self, decoder: Decoder) -> Peek:
        settings = decoder.settings
        if self._kafka and settings.topic:
            return peek_topic(self._kafka, settings.topic, _MAX_RECORDS)
        path = self._config.resolve(settings.path or "")
        peek = peek_file(path, sources.columns(self._config, settings), _MAX_RECORDS, self._clock())
        decoder.detect_day_order(value or b"" for value in peek.chunks[0].values)
        return peek

    def _check_retention(self, name: str, needed: int) -> Findings:
        for topic in dict.fromkeys([self._config.events.topic, self._config.feedbacks()[name].topic]):
            if not topic or not self._kafka:
                continue
            settings = self._kafka.topic_settings(topic)
            if settings is None:
                yield WARN, f"{name}: the settings of {topic} may not be read, so its retention is unknown"
                continue
            retention = int(settings["retention.ms"]) * 1000  # negative means for ever
            if 0 <= retention < needed:
                too_short = (
                    f"{times.format_duration(retention)}, less than window + late ({times.format_duration(needed)})"
                )
                yield WARN, f"{name}: {topic} keeps {too_short}; if Redis is lost, older open windows cannot be rebuilt"
            else:
                yield OK, f"{name}: {topic} keeps its records long enough to rebuild the open windows"

    def _estimate_join_memory(self, name: str, packer: Packer, events: Batch) -> None:
        """Scales the stored size of these events up to the time for which a join holds each event."""
        config = self._config
        # Pack all the events and then scale by the share that is held, since a small share of a few would say little.
        hold_all = config.feedbacks()[name].model_copy(update={"hold": 1.0})
        packed = Packer(name, config.tasks[name], hold_all, config.seed).events(events)
        held_bytes = sum(map(stored_bytes, packed.block_batches.values())) * packer.hold_probabilities(events).mean()
        # Measure the middle 80% of the times, since one straggler would stretch their whole range.
        duration = int(np.ptp(np.quantile(events.times, [0.1, 0.9])) / 0.8)
        if duration and config.events.topic:
            self._join_bytes[name] = int(held_bytes * packer.rules.held_for / duration)

    def _check_matches(self, name: str, packer: Packer, events: SourceExcerpt, labels: Batch) -> Findings:
        feedback = self._config.feedbacks()[name]
        event_keys = composite_keys(events.batch.records, feedback.on) if feedback.on else events.batch.ids
        event_times = dict(zip(event_keys, events.batch.times.tolist(), strict=True))
        label_times = zip(labels.ids, labels.times.tolist(), strict=True)
        delays = np.array([time - event_times[key] for key, time in label_times if key in event_times])

        message = f"{name}: {len(delays):,} of {len(labels):,} labels have an event among those tried"
        if len(delays) < 0.05 * len(labels):
            examples = f"ids of events: {for_message(list(event_keys[:3]))}; of labels: {for_message(labels.ids[:3])}"
            yield FAIL if events.is_whole and not len(delays) else WARN, f"{message}; {examples}"
            return
        yield OK, message
        if feedback.on:
            return  # many events may share a key, so the delays above need not be the real ones
        on_time = np.mean((delays >= -packer.rules.early) & (delays <= feedback.window))
        median = int(np.median(delays))
        sign = "-" if median < 0 else ""
        timing = (
            f"{on_time:.0%} of those fall in the window; the median delay is {sign}{times.format_duration(abs(median))}"
        )
        yield OK if on_time > 0.5 else WARN, f"{name}: {timing}"
