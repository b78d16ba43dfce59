"""Tables, and a status, as text."""

from collections.abc import Iterator, Mapping, Sequence

from streamsample.pipeline.advice import size
from streamsample.pipeline.status import Report

_MOST_ROWS = 50


def render(report: Report) -> str:
    return "\n".join(_lines(report))


def tally(counts: Mapping[str, int]) -> str:
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in ordered) or "none"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column may hold any text of the user's."""
    rows = [["".join(c if c.isprintable() else " " for c in row[0][:60]), *row[1:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    shown = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows[: _MOST_ROWS + 1]]
    return shown + ([f"  and {len(rows) - len(shown):,} more; see --json"] if len(rows) > len(shown) else [])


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
