"""The routes that give status, samples and reports."""

import io
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from msgspec import UNSET

from streamsample.config.base import read_duration, read_instant
from streamsample.errors import InputError
from streamsample.estimation.breakdown import Question
from streamsample.pipeline import results
from streamsample.pipeline.advice import advised_status
from streamsample.records.fields import overlaps_any
from streamsample.reporting import activity as activities
from streamsample.reporting import report as reports
from streamsample.reporting.drift import sample_drift
from streamsample.transport.files.writing import write_csv, write_lines
from streamsample.web.guard import may_read
from streamsample.web.office import AtOffice, Office

router = APIRouter(prefix="/api", tags=["Reading"], dependencies=[Depends(may_read)])
Time = Annotated[str | None, Query(description="ISO 8601, or an epoch number.")]
Duration = Annotated[str | None, Query(description='Such as "6h" or "7d".')]


@router.get("/status")
def status(office: AtOffice) -> dict[str, Any]:
    """What `streamsample status --json` prints."""
    return advised_status(office.config, office.store)


@router.get("/activity")
def activity(office: AtOffice) -> dict[str, Any]:
    """Events by their own time, and the last day's readings of lag and queue depth."""
    with office.reading() as session:
        return activities.activity(session)


@router.get("/tasks/{task}/report")
def report(
    task: str,
    office: AtOffice,
    since: Time = None,
    until: Time = None,
    every: Duration = None,
    by: Annotated[str | None, Query(description="A field of the events.", max_length=1000)] = None,
    precision: Annotated[float, Query(description="The precision to find a threshold for.")] = 0.9,
    window: Duration = None,
) -> dict[str, Any]:
    """What `streamsample report TASK --json` prints."""
    if by and _is_masked(office, by):
        raise InputError(f'by = "{by}" would show a field that is masked')
    span = read_instant("since", since), read_instant("until", until)
    question = Question(*span, read_duration("every", every), precision, read_duration("window", window))
    with office.reading():
        return reports.report(office.casework(task, by or None), question)


@router.get("/tasks/{task}/spending")
def spending(task: str, office: AtOffice) -> dict[str, Any]:
    """The budget, and what has become of each day's items."""
    with office.reading():
        return activities.spending(office.casework(task, None))


@router.get("/samples/{name}", response_class=Response)
def sample(
    name: str,
    office: AtOffice,
    since: Time = None,
    until: Time = None,
    merge: bool = False,
    format: Literal["jsonl", "csv"] = "jsonl",
) -> Response:
    """What `streamsample sample NAME` prints, less the masked fields."""
    with office.reading() as session:
        rows = results.sample(session, name, read_instant("since", since), read_instant("until", until), merge)
    rows = results.without(office.config.hidden_fields(), rows)
    for row in rows if any(_is_masked(office, field) for field in office.config.samples[name].by) else ():
        row.stratum = UNSET
    write, kind = (write_csv, "text/csv") if format == "csv" else (write_lines, "application/x-ndjson")
    write(body := io.BytesIO(), rows)
    return Response(
        body.getvalue(), media_type=kind, headers={"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    )


@router.get("/samples/{name}/drift")
def drift(name: str, office: AtOffice, reference: Time = None) -> dict[str, Any]:
    """Each field of the sample's latest events against a reference: by default, its earliest."""
    with office.reading() as session:
        return sample_drift(session, name, read_instant("reference", reference))


def _is_masked(office: Office, field: str) -> bool:
    return overlaps_any(field, office.config.hidden_fields())
