"""Who may make a request: tokens where there are any, and never another site through a browser."""

import hmac
import ipaddress
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamsample.config.pipeline import Config
from streamsample.config.servers import Serve

MAX_BODY_BYTES = 65_536


class Visitor(NamedTuple):
    name: str | None  # None where there are no tokens, and people give their own
    may_read: bool


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


async def _visitor(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> Visitor:
    settings: Serve = request.app.state.app_state.config.serve
    if not settings.secrets():
        return Visitor(None, True)
    for tokens in (settings.tokens, settings.annotator_tokens):
        for name, token in tokens.items():
            if given and hmac.compare_digest(given.credentials.encode(), token.get_secret_value().encode()):
                return Visitor(name, tokens is settings.tokens)
    raise HTTPException(401, "a valid token is required: Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})


Visiting = Annotated[Visitor, Depends(_visitor)]


async def may_read(visitor: Visiting) -> None:
    if not visitor.may_read:
        raise HTTPException(403, "this token is for labelling only")


class Guard:
    """Refuses what no route should see, and tells browsers to load nothing from elsewhere."""

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._has_tokens = app, bool(config.serve.secrets())
        images = " http: https:" if any(queue.images for queue in config.queues().values()) else ""
        self._headers = {
            "Content-Security-Policy": (
                f"default-src 'self'; img-src 'self' data:{images}; base-uri 'none'; form-action 'self'; "
                "frame-ancestors 'none'"
            ),
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-store",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        refusal = self._refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        app = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # Another site's name can be made to lead to this machine; its pages would then count as our own.
        if not self._has_tokens and not is_loopback(_hostname(host)):
            return 403, "without tokens, only localhost and loopback addresses are served"
        is_foreign = origin is not None and origin.partition("://")[2] != host
        site = headers.get("sec-fetch-site", "cross-site" if is_foreign else "none")
        if path.startswith("/api/") and site not in ("same-origin", "none"):
            return 403, "requests from other sites are refused"
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"a body needs a Content-Length of {MAX_BODY_BYTES:,} bytes at most"
        return None


def _hostname(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
