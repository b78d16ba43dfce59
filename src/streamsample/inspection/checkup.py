"""Tries a config on real records and servers."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.core.batch import Batch, compound
from streamsample.core.fields import lookup
from streamsample.core.values import loads, number, shown
from streamsample.decoding.decoder import Decoder
from streamsample.errors import ConfigError, StreamsampleError
from streamsample.inspection.peeking import peek_file, peek_topic
from streamsample.joining.packing import Packer
from streamsample.learning.learner import Learner
from streamsample.services import lifecycle, sources
from streamsample.services.advice import memory_advice, size
from streamsample.services.session import open_session
from streamsample.store.joins import stored_bytes
from streamsample.store.server import refuse_unfit, server_facts
from streamsample.transport.kafka.client import Client
from streamsample.transport.kafka.connect import open_client

OK, WARN, FAIL = "ok", "warn", "FAIL"
Findings = Iterator[tuple[str, str]]
_RECORDS = 100_000


@dataclass(frozen=True, slots=True)
class Tried:
    batch: Batch
    is_whole: bool


def checkup(config: Config, clock: times.Clock) -> Findings:
    trial = Checkup(config, clock)
    with ExitStack() as stack:
        trial.kafka = stack.enter_context(closing(open_client(config.kafka, clock))) if config.kafka else None
        parts = [trial.redis(), *map(trial.source, sources.decoders(config).values()), trial.fields()]
        for part in (*parts, *map(trial.model, config.tasks), *map(trial.join, config.feedbacks()), trial.memory()):
            try:
                yield from part
            except StreamsampleError as error:
                yield FAIL, str(error)


class Checkup:
    """Later checks use what earlier ones read, and are passed over where those failed."""

    def __init__(self, config: Config, clock: times.Clock) -> None:
        self._clock = clock
        self._config = config
        self.kafka: Client | None = None
        self._tried: dict[str, Tried] = {}
        self._dropped: set[str] = set()
        self._memory_limit = 0
        self._needs: dict[str, int] = {}

    def redis(self) -> Findings:
        with open_session(self._config, self._clock) as session:
            facts = server_facts(session.store)
            self._memory_limit = facts.limit_bytes
            refuse_unfit(facts)
            yield OK, f"Redis {facts.version} will not evict our keys, and has {size(facts.limit_bytes)}"
            if not facts.is_persistent:
                yield WARN, "Redis has appendonly off: after a restart, workers must read again all that it lost"
            if facts.idle_nodes:
                yield WARN, f"{facts.idle_nodes} of the cluster's primaries hold no shard; raise redis.shards"
            for flaw in session.output.flaws():
                yield FAIL if flaw.is_fatal else WARN, flaw.message
            lifecycle.verify(session)

    def source(self, decoder: Decoder) -> Findings:
        name, own = decoder.name, decoder.settings
        if self.kafka and own.topic:
            peek = peek_topic(self.kafka, own.topic, _RECORDS)
        else:
            peek = peek_file(
                self._config.resolve(own.path or ""), sources.columns(self._config, own), _RECORDS, self._clock()
            )
            decoder.detect_day_order(value or b"" for value in peek.chunks[0].values)
        parts = [decoder.decode(chunk) for chunk in peek.chunks]
        counts: Counter[str] = sum((part.counts for part in parts), Counter())
        batch = Batch.joined([part.batch for part in parts])
        self._dropped |= decoder.dropped
        which = "all" if peek.is_whole else "the newest" if own.topic else "the first"
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())
        yield OK if batch else WARN, f"{name}: of {which} {counts.total():,} records: {outcomes or 'none to try'}"
        for reason, count in Counter(letter.reason for part in parts for letter in part.dead).most_common(3):
            yield FAIL if counts["dead"] > len(batch) else WARN, f"{name}: {count:,} would be dead letters: {reason}"
        if not batch:
            return
        self._tried[name] = Tried(batch, peek.is_whole)
        span = f"{times.iso(int(batch.times.min()))} to {times.iso(int(batch.times.max()))}"
        if own.time:
            example = lookup(loads(batch.payloads[0]), own.time)  # a batch of labels keeps no other fields
            yield OK, f"{name}: {own.time} = {shown(example)} is read as {times.unit(number(example))}; from {span}"
        if own is self._config.events and (repeats := len(batch) - len(set(batch.ids))) > len(batch) // 100:
            yield WARN, f"events: {repeats:,} of {len(batch):,} have the id of another, and would count as one with it"

    def fields(self) -> Findings:
        if not (events := self._tried.get("events")):
            return
        for field in self._config.event_fields():
            share = np.mean([value is not None for value in events.batch.column(field)])
            yield OK if share > 0.5 else WARN if share else FAIL, f'events: "{field}" is in {share:.0%} of them'
        for field in sorted(set(self._config.events.drop) - self._dropped):
            yield WARN, f'events: none has "{field}" to drop; is that its name?'

    def model(self, name: str) -> Findings:
        config, task = self._config, self._config.tasks[name]
        try:
            learner = Learner.of(config, name)
        except ConfigError as error:
            raise ConfigError(f"tasks.{name}.{error}") from None
        if task.has_production_scores and (events := self._tried.get("events")):
            share = np.mean(learner.score(events.batch.records).confidence >= 0)
            yield (
                OK if share > 0.5 else FAIL,
                f"{name}: production's probability is from 0 to 1 in {share:.0%} of events",
            )

    def join(self, name: str) -> Findings:
        config, feedback = self._config, self._config.feedbacks()[name]
        packer = Packer(name, config.tasks[name], feedback, config.seed)
        yield from self._retention(name, packer.rules.window + packer.rules.late)
        if not (events := self._tried.get("events")):
            return
        # As if all were held, since a small share of a few events would say little.
        holding_all = Packer(name, config.tasks[name], feedback.model_copy(update={"hold": 1.0}), config.seed)
        stored = sum(map(stored_bytes, holding_all.events(events.batch).block_batches.values()))
        stored *= packer.odds(events.batch).mean()
        # From the middle of the times, since one straggler would stretch the whole span.
        if (span := int(np.ptp(np.quantile(events.batch.times, [0.1, 0.9])) / 0.8)) and config.events.topic:
            self._needs[name] = int(stored * packer.rules.held_for / span)
        if not (labels := self._tried.get(f"tasks.{name}.feedback")):
            return
        keys = compound(events.batch.records, feedback.on) if feedback.on else events.batch.ids
        when = dict(zip(keys, events.batch.times.tolist(), strict=True))
        pairs = zip(labels.batch.ids, labels.batch.times.tolist(), strict=True)
        delays = np.array([time - when[key] for key, time in pairs if key in when])
        found = f"{name}: {len(delays):,} of {len(labels.batch):,} labels have an event among those tried"
        if len(delays) < 0.05 * len(labels.batch):
            examples = f"ids of events: {shown(list(keys[:3]))}; of labels: {shown(labels.batch.ids[:3])}"
            yield FAIL if events.is_whole and not len(delays) else WARN, f"{found}; {examples}"
            return
        yield OK, found
        if not feedback.on:
            on_time = np.mean((delays >= -packer.rules.early) & (delays <= feedback.window))
            median = times.span(abs(middle := int(np.median(delays))))
            verdict = f"{on_time:.0%} of those fall in the window; the median delay is {'-' * (middle < 0)}{median}"
            yield OK if on_time > 0.5 else WARN, f"{name}: {verdict}"

    def _retention(self, name: str, needed: int) -> Findings:
        for topic in dict.fromkeys([self._config.events.topic, self._config.feedbacks()[name].topic]):
            if topic and self.kafka:
                settings = self.kafka.topic_settings(topic)
                if settings is None:
                    yield WARN, f"{name}: the settings of {topic} may not be read, so its retention is unknown"
                elif 0 <= (kept := int(settings["retention.ms"]) * 1000) < needed:
                    short = f"{times.span(kept)}, less than window + late ({times.span(needed)})"
                    yield WARN, f"{name}: {topic} keeps {short}; if Redis is lost, older open windows cannot be rebuilt"
                else:
                    yield OK, f"{name}: {topic} keeps its records long enough to rebuild the open windows"

    def memory(self) -> Findings:
        too_much = dict(memory_advice(self._config, self._needs, self._memory_limit))
        for name, need in self._needs.items():
            advice = too_much.get(f"memory:{name}")
            yield (FAIL, advice) if advice else (OK, f"{name}: at this rate its join will need {size(need)} of Redis")
