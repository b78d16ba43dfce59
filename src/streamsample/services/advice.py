"""Finds what in a status calls for the user's attention, and says what to do about it."""

from collections.abc import Iterator, Mapping

from streamsample.config.feedback import Feedback
from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.joining import rules
from streamsample.services.status import Report, status
from streamsample.store import stages
from streamsample.store.shards import Store

Advice = Iterator[tuple[str, str]]  # a subject that stays the same while the figures change, and the message
_ENOUGH_LABELS = 20
_FEW_MATCHES = 0.05
_FEW_UNCOVERED = 0.01
_MEMORY_SHARE = 0.7  # of Redis's memory, for all joins together


def advised_status(config: Config, store: Store) -> Report:
    """Returns the status with its warnings."""
    report = status(config, store)
    return report | {"warnings": list(warnings(config, report).values())}


def warnings(config: Config, report: Report) -> dict[str, str]:
    """Returns each warning's message by its subject. Subjects are labels of the `warning` metric."""
    messages = dict(_about_sources(report))
    messages.update(_about_fields(config, report["sources"]["events"]))
    messages.update(_about_samples(config, report))
    for name, task in report["tasks"].items():
        if task["join"]:
            feedback = config.feedbacks()[name]
            messages.update(_about_matches(name, feedback, task["join"], report["sources"]))
            messages.update(_about_coverage(name, task["join"]))
            messages.update(_about_silence(name, feedback, task["join"], report["sources"]))
        if task["queue"]:
            messages.update(_about_model(name, task["queue"]))
        if task["functions"]:
            messages.update(_about_functions(name, task["functions"]))
    if report["balanced"] is False:
        messages["books"] = "the record counts do not add up; `status --json` has them"
    if config.events.topic:
        needs = {name: task["join"]["projected_bytes"] or 0 for name, task in report["tasks"].items() if task["join"]}
        messages.update(memory_advice(config, needs, report["memory"]["limit"]))
    return messages


def memory_advice(config: Config, needs: Mapping[str, int], limit: int) -> Advice:
    """Warns if the joins, which need these bytes by task, will not fit in Redis."""
    total = sum(needs.values())
    if not limit or total <= _MEMORY_SHARE * limit:
        return
    for name, need in needs.items():
        if need:
            fitting_hold = config.feedbacks()[name].hold * 0.9 * _MEMORY_SHARE * limit / total
            yield (
                f"memory:{name}",
                f"{name}: at this rate its join will need {size(need)}, and Redis has {size(limit)} in all; "
                f"tasks.{name}.feedback.hold = {fitting_hold:.2g} would fit",
            )


def size(byte_count: float) -> str:
    """Returns a number of bytes as people write it.

    >>> size(1_234_567)
    '1.23 MB'
    """
    units = ("B", "kB", "MB", "GB", "TB")
    digits = len(str(int(byte_count)))
    power = min((digits - 1) // 3, len(units) - 1)
    return f"{byte_count / 1000**power:.3g} {units[power]}"


def _about_sources(report: Report) -> Advice:
    for name, source in report["sources"].items():
        if dead := source["counts"].get("dead"):
            yield f"dead:{name}", f"{name}: dead letters: {dead:,}; the last: {source['last_dead_letter']}"
        if source["lost"]:
            yield f"lost:{name}", f"{name}: Kafka deleted {source['lost']:,} records before they were read"
        if source["read"] and source["counts"].get("filtered") == source["read"]:
            yield f"filtered:{name}", f"{name}: `where` has filtered out all {source['read']:,} records"


def _about_fields(config: Config, events: Report) -> Advice:
    if not events["counts"].get("accepted"):
        return
    for field in config.event_fields() + config.events.drop:
        if field not in events["fields_seen"]:
            yield f"field:{field}", f'no event so far has a value for "{field}"; is that its name?'


def _about_samples(config: Config, report: Report) -> Advice:
    events = report["sources"]["events"]
    time_read = _time_between(events["first"], events["clock"])
    for name, counts in report["samples"].items():
        sample = config.samples[name]
        kept_for = sample.kept_for()
        if sample.size and not sample.retention and kept_for and time_read > kept_for:
            duration = times.format_duration(kept_for)
            yield f"retention:{name}", f"samples.{name} keeps the last {duration} only; set its retention"
        if count := counts.get("bad_weight"):
            yield f"weight:{name}", f"samples.{name}: {count:,} events are left out, as their weight is not above zero"


def _about_matches(name: str, feedback: Feedback, join: Report, sources: Report) -> Advice:
    labels = join["labels"]
    matched = labels.get(rules.MATCHED, 0)
    tried = matched + labels.get(rules.UNMATCHED, 0)
    # A waiting label proves nothing while events lag, or where only its event can say whether that was held.
    if join["events"] and not sources["events"]["lag"] and not feedback.hold_by:
        tried += labels.get(rules.WAITING, 0)
    if tried >= _ENOUGH_LABELS and matched < _FEW_MATCHES * tried:
        examples = join["example_ids"]
        yield (
            f"matches:{name}",
            f"{name}: only {matched:,} of {tried:,} labels found an event. Compare the ids (events: "
            f"{examples['events']}; labels: {examples['labels']}) and the times (events: "
            f"{sources['events']['clock']}; labels: {sources[stages.feedback(name)]['clock']})",
        )


def _about_coverage(name: str, join: Report) -> Advice:
    uncovered = join["events"].get(rules.UNCOVERED, 0)
    # Nearly every pipeline has a few events from before its first label.
    if uncovered > _FEW_UNCOVERED * sum(join["events"].values()):
        yield (
            f"uncovered:{name}",
            f"{name}: {uncovered:,} events do not count, as their windows began before the labels do "
            f"({join['covered_since'] or 'none has come yet'}). If the source covers them, "
            f"set tasks.{name}.feedback.since",
        )


def _about_silence(name: str, feedback: Feedback, join: Report, sources: Report) -> Advice:
    events = sources["events"]
    labels = sources[stages.feedback(name)]
    silence = _time_between(labels["clock"] or events["first"], events["clock"])
    waiting = join["events"].get(rules.WAITING)
    if silence <= feedback.window or labels["lag"] or not waiting:
        return
    if feedback.max_silence and feedback.topic:
        delay = times.format_duration(feedback.max_silence)
        effect = f"windows close all the same, {delay} later. Is their producer running?"
    else:
        remedy = f"set tasks.{name}.feedback.max_silence" if feedback.topic else "run with --complete-until TIME"
        effect = f"{waiting:,} windows stay open. If no label is missing, {remedy}"
    gap = times.format_duration(silence)
    yield f"silent:{name}", f"{name}: the labels stop {gap} before the events do, so {effect}"


def _about_model(name: str, queue: Report) -> Advice:
    if (queue["model"] or "").startswith("failing"):
        yield f"model:{name}", f"{name}: the model is {queue['model']}"
    if queue["unusable_scores"]:
        yield f"scores:{name}", f"{name}: production's probabilities are missing or not from 0 to 1"


def _about_functions(name: str, functions: Report) -> Advice:
    for function, failure in functions["failures"].items():
        yield f"function:{name}:{function}", f"{name}: the function {function} has failed on an event: {failure}"


def _time_between(start: str | None, end: str | None) -> int:
    """Returns the microseconds between two ISO times, or 0 if either is unknown."""
    return times.from_iso(end) - times.from_iso(start) if start and end else 0
