"""The routes that give status, reports and samples. Each route's docstring is its description in the API reference."""

import io
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from msgspec import UNSET
from pydantic import TypeAdapter

from streamsample.config.base import read_duration, read_instant
from streamsample.core.fields import overlaps_any
from streamsample.errors import InputError
from streamsample.formats.writing import write_csv, write_lines
from streamsample.services import results
from streamsample.services.advice import advised_status
from streamsample.services.report import activity as activity_service
from streamsample.services.report import sections as report_service
from streamsample.services.report.drift import sample_drift
from streamsample.stats.breakdown import ReportOptions
from streamsample.web.access import require_read_access
from streamsample.web.errors import possible_errors
from streamsample.web.schemas.activity import Activity, Spending
from streamsample.web.schemas.report import Report
from streamsample.web.schemas.samples import Drift, SampleRow
from streamsample.web.schemas.status import Status
from streamsample.web.state import AppState, InjectedState

router = APIRouter(
    prefix="/api",
    tags=["Reporting"],
    dependencies=[Depends(require_read_access)],
    responses=possible_errors(401, 403, 503),
)
Time = Annotated[str | None, Query(description="ISO 8601, or an epoch number.")]
Duration = Annotated[str | None, Query(description='Such as "6h" or "7d".')]

_JSON_LINES = "application/x-ndjson"
_CSV = "text/csv"
_JSON_OBJECT = TypeAdapter(dict[str, Any])
_LOOKUP_ERRORS = possible_errors(404, 422)
_SAMPLE_FILE = {
    "description": "The rows, as a file. In JSON Lines, the schema is that of each line.",
    "content": {
        _JSON_LINES: {"schema": {"$ref": f"#/components/schemas/{SampleRow.__name__}"}},
        _CSV: {"schema": {"type": "string"}},
    },
}


@router.get("/status", response_model=Status)
def status(app_state: InjectedState) -> Response:
    """Returns what `streamsample status --json` prints."""
    return _json_response(advised_status(app_state.config, app_state.store))


@router.get("/activity", response_model=Activity)
def activity(app_state: InjectedState) -> Response:
    """Returns the traffic by event time, and the lag and queue depth of each minute of the last day."""
    with app_state.reports_session() as session:
        figures = activity_service.activity(session)
    return _json_response(figures)


@router.get("/tasks/{task}/report", response_model=Report, responses=_LOOKUP_ERRORS)
def report(
    task: str,
    app_state: InjectedState,
    since: Time = None,
    until: Time = None,
    every: Duration = None,
    by: Annotated[str | None, Query(description="A field of the events, to group by.", max_length=1000)] = None,
    precision: Annotated[float, Query(description="The precision to find a threshold for.")] = 0.9,
    window: Duration = None,
) -> Response:
    """Returns what `streamsample report TASK --json` prints."""
    if by and _is_masked(app_state, by):
        raise InputError(f'by = "{by}" would show a field that is masked')
    question = ReportOptions(
        read_instant("since", since, app_state.clock),
        read_instant("until", until, app_state.clock),
        read_duration("every", every),
        precision,
        read_duration("window", window),
    )
    with app_state.reports_session():
        figures = report_service.report(app_state.report_reader(task, by or None), question)
    return _json_response(figures)


@router.get("/tasks/{task}/spending", response_model=Spending, responses=_LOOKUP_ERRORS)
def spending(task: str, app_state: InjectedState) -> Response:
    """Returns the queue's budget, and what has become of each day's items."""
    with app_state.reports_session():
        figures = activity_service.spending(app_state.report_reader(task, None))
    return _json_response(figures)


# With a plain Response class, `response_model` only adds the schema that _SAMPLE_FILE refers to.
@router.get(
    "/samples/{name}", response_class=Response, response_model=SampleRow, responses={200: _SAMPLE_FILE} | _LOOKUP_ERRORS
)
def sample(
    name: str,
    app_state: InjectedState,
    since: Time = None,
    until: Time = None,
    merge: Annotated[bool, Query(description="Merge the windows into one sample.")] = False,
    format: Literal["jsonl", "csv"] = "jsonl",
) -> Response:
    """Returns what `streamsample sample NAME` prints, less the masked fields."""
    with app_state.reports_session() as session:
        start = read_instant("since", since, app_state.clock)
        end = read_instant("until", until, app_state.clock)
        rows = results.sample(session, name, start, end, merge)
    rows = results.without_fields(app_state.config.hidden_fields(), rows)
    if any(_is_masked(app_state, field) for field in app_state.config.samples[name].by):
        for row in rows:
            row.stratum = UNSET  # it is the masked field's value

    body = io.BytesIO()
    if format == "csv":
        write_csv(body, rows)
        media_type = _CSV
    else:
        write_lines(body, rows)
        media_type = _JSON_LINES
    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return Response(body.getvalue(), media_type=media_type, headers=headers)


@router.get("/samples/{name}/drift", response_model=Drift, responses=_LOOKUP_ERRORS)
def drift(name: str, app_state: InjectedState, reference: Time = None) -> Response:
    """Compares each field of the sample's latest events with a reference, which by default is its earliest events."""
    with app_state.reports_session() as session:
        figures = sample_drift(session, name, read_instant("reference", reference, app_state.clock))
    return _json_response(figures)


def _json_response(figures: dict[str, Any]) -> Response:
    """Sends a service's result as it is.

    Given a dict, FastAPI would pass it through the route's `response_model`, which reorders, converts and drops fields.
    The JSON would then differ from the command line's.
    """
    return Response(_JSON_OBJECT.dump_json(figures), media_type="application/json")


def _is_masked(app_state: AppState, field: str) -> bool:
    return overlaps_any(field, app_state.config.hidden_fields())
