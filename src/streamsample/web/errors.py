"""Turns exceptions into error responses, and describes those responses for OpenAPI."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from streamsample.config.base import SettingError
from streamsample.errors import InputError, NoSuchError, StreamsampleError
from streamsample.store.connection import CLIENT_ERRORS, redis_errors

MAX_BODY_BYTES = 65_536
_STATUS_MEANINGS = {
    400: "The body cannot be read as text.",
    401: "The server has tokens, and the request has no valid one.",
    403: "This token or annotator may not do that, or the request comes from another site.",
    404: "There is no such task, queue, sample or item.",
    409: "The request conflicts with the item's answers so far.",
    413: f"The body has no Content-Length, or more than {MAX_BODY_BYTES:,} bytes.",
    422: "A value is missing or wrong.",
    503: "Redis or the output cannot be used for now. The request can be sent again.",
}


class Error(BaseModel):
    """The body of every error response."""

    detail: str = Field(description="What is wrong, in one line.")


def error_response(status: int, detail: str) -> JSONResponse:
    # The message may quote a value with half a surrogate pair, which UTF-8 cannot encode.
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


def possible_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Returns the OpenAPI description of some error statuses, for the `responses` of a route or a router."""
    return {status: {"model": Error, "description": _STATUS_MEANINGS[status]} for status in statuses}


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (RequestValidationError, StreamsampleError, OSError, *CLIENT_ERRORS):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(_: Request, raised: Exception) -> JSONResponse:
    try:
        with redis_errors():  # turns the Redis client's exceptions into streamsample's
            raise raised
    except RequestValidationError as error:
        first_problem = error.errors()[0]
        # A location is ("body", field, ...) or ("query", name), or just ("body",) if the whole body is wrong.
        field = first_problem["loc"][:2][-1]
        return error_response(422, f"{field}: {first_problem['msg']}")
    except NoSuchError as error:
        return error_response(404, str(error))
    except (SettingError, InputError) as error:
        return error_response(422, str(error))
    except (StreamsampleError, OSError) as error:
        return error_response(503, str(error))
