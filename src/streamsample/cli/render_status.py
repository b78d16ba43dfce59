"""Formats a status as text."""

from collections.abc import Iterator

from streamsample.cli.render import tally
from streamsample.services.advice import size
from streamsample.services.status import Report

_COUNT_VERDICTS = {True: "every record is accounted for", False: "do not add up", None: "a batch is on its way"}


def render_status(report: Report) -> str:
    return "\n".join(_lines(report))


def _lines(report: Report) -> Iterator[str]:
    for name, source in report["sources"].items():
        yield f"{name} ({source.get('topic') or source['path']})"
        yield _detail("read", f"{source['read']:,}: {tally(source['counts'])}; lag {source['lag']:,}")
        yield _detail("watermark", f"{source['clock'] or 'not started'}, held by {source['clock_held_by']}")
    for name, counts in report["samples"].items():
        yield f"samples.{name}"
        yield _detail("events", tally(counts))
    for name, task in report["tasks"].items():
        yield f"tasks.{name}"
        yield from _task_lines(task)
    yield _summary("counts", _COUNT_VERDICTS[report["balanced"]])
    for name, state in report["workers"].items():
        yield _summary("worker", f"{name}: {state}")
    memory = report["memory"]
    limit = f" of {size(memory['limit'])}" if memory["limit"] else ""
    yield _summary("redis", f"{size(memory['used'])} in use{limit}")
    for warning in report["warnings"]:
        yield f"warning: {warning}"


def _task_lines(task: Report) -> Iterator[str]:
    if join := task["join"]:
        yield _detail("events", tally(join["events"]))
        yield _detail("labels", tally(join["labels"]))
    if queue := task["queue"]:
        reason = f": {queue['why_empty']}" if queue["why_empty"] else ""
        yield _detail("queue", f"{queue['open']:,} open{reason}")
        yield _detail("items", f"{tally(queue['items'])}; events: {tally(queue['events'])}")
        yield _detail("model", queue["model"] or "has scored nothing yet")
    if functions := task["functions"]:
        yield _detail("rules", f"{tally(functions['events'])}; votes: {tally(functions['votes'])}")


def _detail(label: str, text: str) -> str:
    return f"  {label:10}{text}"


def _summary(label: str, text: str) -> str:
    return f"{label:12}{text}"
