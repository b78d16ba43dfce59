"""Serves /healthz, /readyz and /metrics, on a thread beside the worker."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from streamsample.errors import ConfigError
from streamsample.services.session import Session
from streamsample.worker.health import why_not_alive, why_not_ready
from streamsample.worker.loop import Worker
from streamsample.worker.metrics import PipelineCollector


@contextmanager
def serving(session: Session, worker: Worker, number: int = 0) -> Iterator[None]:
    """Serves while the block runs. The workers of one `run` each add their `number` to the configured port."""
    settings = session.config.monitoring
    registry = CollectorRegistry()
    registry.register(PipelineCollector(session, worker))
    ProcessCollector(registry=registry)
    assert settings.listen
    probes = {"/healthz": why_not_alive, "/readyz": why_not_ready}

    def respond(path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(registry)
        if path not in probes:
            return HTTPStatus.NOT_FOUND, b"there are /healthz, /readyz and /metrics\n"
        problem = probes[path](worker, settings.stall_after)
        if problem:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\n".encode()
        return HTTPStatus.OK, b"ok\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            code, body = respond(self.path.partition("?")[0])
            self.send_response(code)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Logs nothing, since probes come every few seconds."""

    host, port = settings.listen

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port + number), Handler)
    except OSError as error:
        raise ConfigError(f"monitoring.listen: {host}:{port + number}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
