"""What in a status calls for the user's attention, and what to do about it."""

from collections.abc import Iterator, Mapping

from streamsample.config.feedback import Feedback
from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.joining import rules
from streamsample.services.status import Report, status
from streamsample.store.shards import Store

Advice = Iterator[tuple[str, str]]  # a subject that stays the same while the figures change, and the message
_ENOUGH_LABELS = 20
_FEW_MATCHES = 0.05
_FEW_UNCOVERED = 0.01
_MEMORY_SHARE = 0.7  # of Redis's memory, for all joins together


def advised_status(config: Config, store: Store) -> Report:
    report = status(config, store)
    return report | {"warnings": list(warnings(config, report).values())}


def warnings(config: Config, report: Report) -> dict[str, str]:
    found = dict(_about_records(config, report))
    for name, task in report["tasks"].items():
        if task["join"]:
            found |= _about_join(name, config.feedbacks()[name], task["join"], report["sources"])
        if task["queue"] and (task["queue"]["model"] or "").startswith("failing"):
            found[f"model:{name}"] = f"{name}: the model is {task['queue']['model']}"
        if task["queue"] and task["queue"]["unusable_scores"]:
            found[f"scores:{name}"] = f"{name}: production's probabilities are missing or not from 0 to 1"
        for function, failure in task["functions"]["failures"].items() if task["functions"] else ():
            found[f"function:{name}:{function}"] = f"{name}: the function {function} has failed on an event: {failure}"
    if report["balanced"] is False:
        found["books"] = "the books do not balance; `status --json` has the counts"
    if config.events.topic:
        joins = {name: task["join"] for name, task in report["tasks"].items() if task["join"]}
        needs = {name: join["projected_bytes"] or 0 for name, join in joins.items()}
        found |= memory_advice(config, needs, report["memory"]["limit"])
    return found


def size(count: float) -> str:
    unit = min(4, (len(str(int(count))) - 1) // 3)
    return f"{count / 1000**unit:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[unit]}"


def _about_records(config: Config, report: Report) -> Advice:
    for name, source in report["sources"].items():
        if dead := source["counts"].get("dead"):
            yield (
                f"dead:{name}",
                f"{name}: dead letters: {dead:,}; the last: {source['last_dead_letter']}",
            )
        if source["lost"]:
            yield f"lost:{name}", f"{name}: Kafka deleted {source['lost']:,} records before they were read"
        if source["read"] and source["counts"].get("filtered") == source["read"]:
            yield f"filtered:{name}", f"{name}: `where` has filtered out all {source['read']:,} records"
    events = report["sources"]["events"]
    for field in config.event_fields() + config.events.drop if events["counts"].get("accepted") else ():
        if field not in events["fields_seen"]:
            yield f"field:{field}", f'no event so far has a value for "{field}"; is that its name?'
    span = (
        times.from_iso(events["clock"]) - times.from_iso(events["first"]) if events["clock"] and events["first"] else 0
    )
    for name, counts in report["samples"].items():
        sample = config.samples[name]
        if sample.size and not sample.retention and (kept := sample.kept_for()) and span > kept:
            yield f"retention:{name}", f"samples.{name} keeps the last {times.span(kept)} only; set its retention"
        if bad := counts.get("bad_weight"):
            yield (
                f"weight:{name}",
                f"samples.{name}: {bad:,} events are left out, as their weight is not above zero",
            )


def _about_join(name: str, feedback: Feedback, join: Report, sources: Report) -> Advice:
    events, labels, source = join["events"], join["labels"], sources[key := f"tasks.{name}.feedback"]
    matched, unmatched = labels.get(rules.MATCHED, 0), labels.get(rules.UNMATCHED, 0)
    # While events lag, or where only they can say if they were held, a waiting label proves nothing.
    is_fair = not sources["events"]["lag"] and events and not feedback.hold_by
    tried = matched + unmatched + (labels.get(rules.WAITING, 0) if is_fair else 0)
    if tried >= _ENOUGH_LABELS and matched < _FEW_MATCHES * tried:
        examples = join["example_ids"]
        yield (
            f"matches:{name}",
            f"{name}: only {matched:,} of {tried:,} labels found an event. Compare the ids (events: "
            f"{examples['events']}; labels: {examples['labels']}) and the times (events: "
            f"{sources['events']['clock']}; labels: {source['clock']})",
        )
    # Nearly every pipeline has a few events from before its first label.
    if (uncovered := events.get(rules.UNCOVERED, 0)) > _FEW_UNCOVERED * sum(events.values()):
        yield (
            f"uncovered:{name}",
            f"{name}: {uncovered:,} events do not count, as their windows began before the labels do "
            f"({join['covered_since'] or 'none has come yet'}). If the source covers them, set {key}.since",
        )
    event_clock, label_clock = sources["events"]["clock"], source["clock"] or sources["events"]["first"]
    silence = times.from_iso(event_clock) - times.from_iso(label_clock) if event_clock and label_clock else 0
    if silence > feedback.window and not source["lag"] and events.get(rules.WAITING):
        stop = f"{name}: the labels stop {times.span(silence)} before the events do"
        if feedback.max_silence and feedback.topic:
            effect = f"windows close all the same, {times.span(feedback.max_silence)} later. Is their producer running?"
        else:
            remedy = f"set {key}.max_silence" if feedback.topic else "run with --complete-until TIME"
            effect = f"{events[rules.WAITING]:,} windows stay open. If no label is missing, {remedy}"
        yield f"silent:{name}", f"{stop}, so {effect}"


def memory_advice(config: Config, needs: Mapping[str, int], limit: int) -> Advice:
    total = sum(needs.values())
    for name, need in needs.items():
        if limit and need and total > _MEMORY_SHARE * limit:
            fitting = config.feedbacks()[name].hold * 0.9 * _MEMORY_SHARE * limit / total
            yield (
                f"memory:{name}",
                f"{name}: at this rate its join will need {size(need)}, and Redis has {size(limit)} in all; "
                f"tasks.{name}.feedback.hold = {fitting:.2g} would fit",
            )
