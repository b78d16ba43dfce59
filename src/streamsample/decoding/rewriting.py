"""Applies the two settings that change a record as it is read: `drop` and `explode`."""

from collections.abc import Sequence

import msgspec

from streamsample.config.sources import SourceSettings
from streamsample.core import fields
from streamsample.core.values import Record
from streamsample.decoding.parsing import MAX_BYTES
from streamsample.errors import RecordError

MAX_EXPLODED_BYTES = 16 * MAX_BYTES


class Rewriter:
    """Rewrites the parsed records of one source, in place."""

    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self.dropped: set[str] = set()  # the fields of `drop` that some record has had
        # Feedback inherits the events' `drop`, so a field that it reads may be within a dropped one. That field stays.
        self._kept_fields = [
            field for field in settings.fields() if any(fields.is_within(field, dropped) for dropped in settings.drop)
        ]

    def drop_fields(self, records: Sequence[Record]) -> None:
        """Removes the fields that `drop` names from each record."""
        kept_columns = {field: fields.column(records, field) for field in self._kept_fields}
        for field in self._settings.drop:
            if fields.remove(records, field):
                self.dropped.add(field)
        for field, values in kept_columns.items():
            for record, value in zip(records, values, strict=True):
                if value is not None:
                    record[field] = value

    def rewrite(self, record: Record) -> list[tuple[Record, bytes]]:
        """Drops fields from a record and explodes it. Returns its events, each parsed and as JSON."""
        self.drop_fields([record])
        field = self._settings.explode
        if field and self._may_pass_filter(record, field):
            return _explode(record, field)
        return [(record, msgspec.json.encode(record))]

    def _may_pass_filter(self, record: Record, exploded_field: str) -> bool:
        """Tests the part of `where` that does not look into the exploded list.

        On a shared topic, records of another kind need not have the list, and must not become dead letters for that.
        """
        where = {
            field: allowed
            for field, allowed in self._settings.where.items()
            if not fields.is_within(field, exploded_field)
        }
        return not where or bool(fields.matching([record], where)[0])


def _explode(record: Record, field: str) -> list[tuple[Record, bytes]]:
    """Returns a copy of the record for each element of a list field, with the element in the list's place."""
    parent, key = fields.locate(record, field) or ({}, field)
    elements = parent.get(key)
    if not isinstance(elements, list):
        raise RecordError(f'"{field}" is not a list, so it cannot be exploded')
    payloads = []
    total_bytes = 0
    for element in elements:
        parent[key] = element
        payload = msgspec.json.encode(record)
        payloads.append(payload)
        total_bytes += len(payload)
        if total_bytes > MAX_EXPLODED_BYTES:
            raise RecordError(f'exploding "{field}" gives more than {MAX_EXPLODED_BYTES:,} bytes')
    return [(msgspec.json.decode(payload), payload) for payload in payloads]
