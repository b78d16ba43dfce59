"""The routes that give status, samples and reports."""

import io
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from msgspec import UNSET

from streamsample.config.base import read_duration, read_instant
from streamsample.core.fields import overlaps_any
from streamsample.errors import InputError
from streamsample.formats.writing import write_csv, write_lines
from streamsample.services import results
from streamsample.services.advice import advised_status
from streamsample.services.report import activity as activities
from streamsample.services.report import sections as reports
from streamsample.services.report.drift import sample_drift
from streamsample.stats.breakdown import ReportOptions
from streamsample.web.access import may_read
from streamsample.web.state import AppState, InjectedState

router = APIRouter(prefix="/api", tags=["SourceSettings"], dependencies=[Depends(may_read)])
Time = Annotated[str | None, Query(description="ISO 8601, or an epoch number.")]
Duration = Annotated[str | None, Query(description='Such as "6h" or "7d".')]


@router.get("/status")
def status(app_state: InjectedState) -> dict[str, Any]:
    """What `streamsample status --json` prints."""
    return advised_status(app_state.config, app_state.store)


@router.get("/activity")
def activity(app_state: InjectedState) -> dict[str, Any]:
    """Events by their own time, and the last day's readings of lag and queue depth."""
    with app_state.reports_session() as session:
        return activities.activity(session)


@router.get("/tasks/{task}/report")
def report(
    task: str,
    app_state: InjectedState,
    since: Time = None,
    until: Time = None,
    every: Duration = None,
    by: Annotated[str | None, Query(description="A field of the events.", max_length=1000)] = None,
    precision: Annotated[float, Query(description="The precision to find a threshold for.")] = 0.9,
    window: Duration = None,
) -> dict[str, Any]:
    """What `streamsample report TASK --json` prints."""
    if by and _is_masked(app_state, by):
        raise InputError(f'by = "{by}" would show a field that is masked')
    span = read_instant("since", since, app_state.clock), read_instant("until", until, app_state.clock)
    question = ReportOptions(*span, read_duration("every", every), precision, read_duration("window", window))
    with app_state.reports_session():
        return reports.report(app_state.report_reader(task, by or None), question)


@router.get("/tasks/{task}/spending")
def spending(task: str, app_state: InjectedState) -> dict[str, Any]:
    """The budget, and what has become of each day's items."""
    with app_state.reports_session():
        return activities.spending(app_state.report_reader(task, None))


@router.get("/samples/{name}", response_class=Response)
def sample(
    name: str,
    app_state: InjectedState,
    since: Time = None,
    until: Time = None,
    merge: bool = False,
    format: Literal["jsonl", "csv"] = "jsonl",
) -> Response:
    """What `streamsample sample NAME` prints, less the masked fields."""
    with app_state.reports_session() as session:
        rows = results.sample(
            session,
            name,
            read_instant("since", since, app_state.clock),
            read_instant("until", until, app_state.clock),
            merge,
        )
    rows = results.without_fields(app_state.config.hidden_fields(), rows)
    for row in rows if any(_is_masked(app_state, field) for field in app_state.config.samples[name].by) else ():
        row.stratum = UNSET
    write, kind = (write_csv, "text/csv") if format == "csv" else (write_lines, "application/x-ndjson")
    write(body := io.BytesIO(), rows)
    return Response(
        body.getvalue(), media_type=kind, headers={"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    )


@router.get("/samples/{name}/drift")
def drift(name: str, app_state: InjectedState, reference: Time = None) -> dict[str, Any]:
    """Each field of the sample's latest events against a reference: by default, its earliest."""
    with app_state.reports_session() as session:
        return sample_drift(session, name, read_instant("reference", reference, app_state.clock))


def _is_masked(app_state: AppState, field: str) -> bool:
    return overlaps_any(field, app_state.config.hidden_fields())
