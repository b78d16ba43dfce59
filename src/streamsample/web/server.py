"""Puts the routes and pages together, and listens."""

import logging
import socket
import threading
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from streamsample.config.base import SettingError
from streamsample.config.pipeline import Config
from streamsample.config.servers import Address
from streamsample.core.times import Clock
from streamsample.errors import ConfigError, InputError, NoSuchError, StreamsampleError
from streamsample.services import lifecycle
from streamsample.services.session import open_session
from streamsample.store.connection import CLIENT_ERRORS, redis_errors
from streamsample.web import labelling, reading
from streamsample.web.access import Guard, is_loopback
from streamsample.web.state import AppState

log = logging.getLogger(__name__)


def serve(config: Config, address: Address, stop: threading.Event, clock: Clock) -> None:
    with (
        _listen(config, address) as listener,
        open_session(config, clock) as first,
        open_session(config, clock) as second,
    ):
        lifecycle.verify(first)
        app_state = AppState(first, second)
        options = uvicorn.Config(application(app_state), log_config=None, access_log=False, timeout_graceful_shutdown=5)
        server = uvicorn.Server(options)
        thread = threading.Thread(target=server.run, args=[[listener]])  # off the main thread, it leaves signals to us
        thread.start()
        host = f"[{address.host}]" if ":" in address.host else address.host
        log.info("serving at http://%s:%d/", host, listener.getsockname()[1])
        try:
            app_state.keep_up(stop)
        finally:
            server.should_exit = True
            thread.join()


def application(app_state: AppState) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from the internet; static/docs/ stands in for them.
    app = FastAPI(title="streamsample", version=version("streamsample"), docs_url=None, redoc_url=None)
    app.state.app_state = app_state
    app.add_middleware(Guard, config=app_state.config)
    app.include_router(labelling.router)
    app.include_router(reading.router)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    for kind in (StreamsampleError, OSError, *CLIENT_ERRORS):
        app.add_exception_handler(kind, _as_one_line)
    app.add_exception_handler(RequestValidationError, _as_one_line)
    return app


async def _as_one_line(_: Request, raised: Exception) -> JSONResponse:
    try:
        with redis_errors():
            raise raised
    except RequestValidationError as error:
        first = error.errors()[0]
        code, detail = 422, f"{first['loc'][:2][-1]}: {first['msg']}"
    except (StreamsampleError, OSError) as error:
        is_wrong = isinstance(error, SettingError | InputError)
        code, detail = 404 if isinstance(error, NoSuchError) else 422 if is_wrong else 503, str(error)
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, code)


def _listen(config: Config, address: Address) -> socket.socket:
    if not is_loopback(address.host) and not config.serve.secrets():
        raise ConfigError(
            f"others could reach {address.host}, so it needs tokens: one STREAMSAMPLE_SERVE__TOKENS__NAME a person"
        )
    try:
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"cannot listen on {address.host}:{address.port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
