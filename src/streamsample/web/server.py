"""Builds the web application from its routes and pages, and runs it."""

import logging
import socket
import threading
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from streamsample.config.pipeline import Config
from streamsample.config.servers import Address
from streamsample.core.times import Clock
from streamsample.errors import ConfigError
from streamsample.services import lifecycle
from streamsample.services.session import open_session
from streamsample.web import labelling, reporting
from streamsample.web.errors import add_error_handlers
from streamsample.web.security import SecurityMiddleware, is_loopback
from streamsample.web.state import AppState

log = logging.getLogger(__name__)

_API_DESCRIPTION = """\
Label the items of a queue, and read a pipeline's status, samples and reports. Times are ISO 8601, in UTC.

If the server has tokens, send one as `Authorization: Bearer TOKEN`. An error is `{"detail": "one line"}`.
"""
_API_TAGS = [
    {"name": "Labelling", "description": "Open to every token."},
    {"name": "Reporting", "description": "Closed to annotators' tokens."},
]


def serve(config: Config, address: Address, stop: threading.Event, clock: Clock) -> None:
    """Serves the API and the pages until `stop` is set."""
    with (
        _listen(config, address) as listener,
        open_session(config, clock) as labelling_session,
        open_session(config, clock) as reporting_session,
    ):
        lifecycle.verify(labelling_session)
        app_state = AppState(labelling_session, reporting_session)
        options = uvicorn.Config(create_app(app_state), log_config=None, access_log=False, timeout_graceful_shutdown=5)
        server = uvicorn.Server(options)
        # Off the main thread, uvicorn installs no signal handlers, so the command's own stay in place.
        server_thread = threading.Thread(target=server.run, args=[[listener]])
        server_thread.start()
        host = f"[{address.host}]" if ":" in address.host else address.host
        log.info("serving at http://%s:%d/", host, listener.getsockname()[1])
        try:
            app_state.run_upkeep(stop)
        finally:
            server.should_exit = True
            server_thread.join()


def create_app(app_state: AppState) -> FastAPI:
    app = FastAPI(
        title="streamsample",
        version=version("streamsample"),
        description=_API_DESCRIPTION,
        openapi_tags=_API_TAGS,
        # FastAPI's own reference pages load from the internet and have an inline script. static/docs/ does neither.
        docs_url=None,
        redoc_url=None,
    )
    app.state.app_state = app_state
    app.add_middleware(SecurityMiddleware, config=app_state.config)
    add_error_handlers(app)
    app.include_router(labelling.router)
    app.include_router(reporting.router)
    app.mount("/docs/swagger-ui", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _listen(config: Config, address: Address) -> socket.socket:
    """Opens the listening socket. Without tokens, only a loopback address is allowed."""
    if not is_loopback(address.host) and not config.serve.secrets():
        raise ConfigError(
            f"others could reach {address.host}, so it needs tokens: one STREAMSAMPLE_SERVE__TOKENS__NAME a person"
        )
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise ConfigError(f"cannot listen on {address.host}:{address.port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
