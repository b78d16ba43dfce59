"""A status as text."""

from collections.abc import Iterator

from streamsample.cli.render import tally
from streamsample.services.advice import size
from streamsample.services.status import Report


def render_status(report: Report) -> str:
    return "\n".join(_lines(report))


def _lines(report: Report) -> Iterator[str]:
    for name, source in report["sources"].items():
        yield f"{name} ({source.get('topic') or source['path']})"
        yield f"  read     {source['read']:,}: {tally(source['counts'])}; lag {source['lag']:,}"
        yield f"  clock    {source['clock'] or 'not started'}, held by {source['clock_held_by']}"
    for name, counts in report["samples"].items():
        yield f"samples.{name}"
        yield f"  events   {tally(counts)}"
    for name, task in report["tasks"].items():
        yield f"tasks.{name}"
        if join := task["join"]:
            yield f"  events   {tally(join['events'])}"
            yield f"  labels   {tally(join['labels'])}"
        if queue := task["queue"]:
            yield f"  queue    {queue['open']:,} open" + (f": {queue['why_empty']}" if queue["why_empty"] else "")
            yield f"  items    {tally(queue['items'])}; events: {tally(queue['events'])}"
            yield f"  model    {queue['model'] or 'has scored nothing yet'}"
        if functions := task["functions"]:
            yield f"  rules    {tally(functions['events'])}; votes: {tally(functions['votes'])}"
    verdicts = {True: "every record is accounted for", False: "do not balance", None: "a batch is on its way"}
    yield f"books      {verdicts[report['balanced']]}"
    yield from (f"worker     {name}: {state}" for name, state in report["workers"].items())
    memory = report["memory"]
    yield f"redis      {size(memory['used'])} in use" + (f" of {size(memory['limit'])}" if memory["limit"] else "")
    yield from (f"warning: {warning}" for warning in report["warnings"])
