"""Protects the server from other sites in a user's browser, and from oversized requests."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamsample.config.pipeline import Config
from streamsample.web.errors import MAX_BODY_BYTES, error_response


class SecurityMiddleware:
    """Refuses unsafe requests before any route sees them, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app = app
        self._has_tokens = bool(config.serve.secrets())
        self._headers = _security_headers(config)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        handler = self._app
        if scope["type"] == "http":
            handler = self._refusal(scope["path"], Headers(scope=scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> ASGIApp | None:
        """Returns the response that refuses a request, or None if the request may go on."""
        # In DNS rebinding, another site's name leads to this machine, and its pages then count as our own.
        if not self._has_tokens and not is_loopback(_hostname(headers.get("host", ""))):
            return error_response(403, "without tokens, only localhost and loopback addresses are served")
        if path.startswith("/api/") and _is_from_another_site(headers):
            return error_response(403, "requests from other sites are refused")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return error_response(413, f"a body needs a Content-Length of {MAX_BODY_BYTES:,} bytes at most")
        return None


def is_loopback(host: str | None) -> bool:
    """Returns whether a host name or an address can be reached from this machine only."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _security_headers(config: Config) -> dict[str, str]:
    """Returns headers that tell a browser to load nothing from elsewhere, except the images that a queue shows."""
    image_sources = "'self' data:"
    if any(queue.images for queue in config.queues().values()):
        image_sources += " http: https:"
    return {
        "Content-Security-Policy": (
            f"default-src 'self'; img-src {image_sources}; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
        ),
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
    }


def _is_from_another_site(headers: Headers) -> bool:
    """Goes by Sec-Fetch-Site, or by Origin where the browser does not send that."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host", "")


def _hostname(host_header: str) -> str | None:
    try:
        return urlsplit(f"//{host_header}").hostname
    except ValueError:
        return None
