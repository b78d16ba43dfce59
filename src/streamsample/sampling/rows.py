"""From reservoirs to the rows that users read."""

from collections.abc import Iterable

import msgspec

from streamsample.core.rows import LabelledRow, SampleRow, in_time_order
from streamsample.core.times import is_between, iso
from streamsample.sampling.design import Design
from streamsample.sampling.reservoir import SHARED, Cell, Entry, Reservoir, members, merge

SHARED_STRATUM = "(other)"
_labelled_row = msgspec.json.Decoder(LabelledRow).decode


def sample_row(design: Design, cell: Cell, entry: Entry, probability: float) -> SampleRow:
    settings = design.settings
    if settings.of:
        given = msgspec.structs.asdict(_labelled_row(entry.body))
        row = SampleRow(
            sample=design.name, **{name: value for name, value in given.items() if value is not msgspec.UNSET}
        )
        row.probability = row.probability and row.probability * probability
    else:
        event = msgspec.Raw(entry.body)
        row = SampleRow(id=entry.id, time=iso(entry.time), sample=design.name, probability=probability, event=event)
    if settings.by:
        row.stratum = SHARED_STRATUM if cell[1] == SHARED else entry.stratum
    if settings.every:
        row.window = iso(entry.time - entry.time % settings.every)
    return row


def read(
    design: Design,
    parts: Iterable[tuple[Cell, Reservoir]],
    since: int | None = None,
    until: int | None = None,
    merge_windows: bool = False,
) -> list[SampleRow]:
    """The sample's rows from `since` up to `until`, in time order."""
    settings, listed = design.settings, list(parts)
    if settings.every and listed:
        oldest = max(window for (window, _), _ in listed) - (settings.kept_for() or 0)
        first = 1 + (oldest if since is None else max(oldest, since - settings.every))
        listed = [((0 if merge_windows else w, s), part) for (w, s), part in listed if is_between(w, first, until)]
    kept = members(merge(listed, settings.size or 0, settings.max_strata))
    return in_time_order(sample_row(design, *member) for member in kept if is_between(member[1].time, since, until))
