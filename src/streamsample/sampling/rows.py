"""Turns reservoirs into the rows that users read."""

from collections.abc import Iterable

import msgspec

from streamsample.core.rows import LabelledRow, SampleRow, in_time_order
from streamsample.core.times import is_between, iso
from streamsample.sampling.design import Design
from streamsample.sampling.reservoir import OVERFLOW_STRATUM, Cell, Entry, Reservoir, members, merge

_OVERFLOW_NAME = "(other)"
_decode_labelled_row = msgspec.json.Decoder(LabelledRow).decode


def sample_row(design: Design, cell: Cell, entry: Entry, probability: float) -> SampleRow:
    """Returns the output row of one entry."""
    settings = design.settings
    if settings.of:
        labelled_row = msgspec.structs.asdict(_decode_labelled_row(entry.body))
        fields = {name: value for name, value in labelled_row.items() if value is not msgspec.UNSET}
        row = SampleRow(sample=design.name, **fields)
        if row.probability:  # its chance of being labelled, which may not be known
            row.probability *= probability
    else:
        event = msgspec.Raw(entry.body)
        row = SampleRow(id=entry.id, time=iso(entry.time), sample=design.name, probability=probability, event=event)
    if settings.by:
        _, stratum = cell
        row.stratum = _OVERFLOW_NAME if stratum == OVERFLOW_STRATUM else entry.stratum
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
    """Returns the sample's rows from `since` up to `until`, in time order.

    Several of `parts` may have the same cell, as when they come from several shards. `merge_windows` makes one
    reservoir per stratum out of all the windows.
    """
    settings = design.settings
    parts = list(parts)
    if settings.every and parts:
        # A window is read if it is within retention, and ends after `since`.
        newest_window = max(window for (window, _), _ in parts)
        starts_after = newest_window - (settings.kept_for() or 0)
        if since is not None:
            starts_after = max(starts_after, since - settings.every)
        parts = [
            ((0 if merge_windows else window, stratum), reservoir)
            for (window, stratum), reservoir in parts
            if is_between(window, starts_after + 1, until)
        ]
    reservoirs = merge(parts, settings.size or 0, settings.max_strata)
    return in_time_order(
        sample_row(design, cell, entry, probability)
        for cell, entry, probability in members(reservoirs)
        if is_between(entry.time, since, until)
    )
