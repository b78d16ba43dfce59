"""Calls Label Studio's HTTP API, and tells its passing troubles from its refusals."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from streamsample.config.servers import LabelStudio
from streamsample.errors import ConfigError, ServerError, UnavailableError

Reply = TypeVar("Reply")
_TIMEOUT = urllib3.Timeout(connect=5, read=60)
_DETAIL_LENGTH = 300


class Api:
    def __init__(self, settings: LabelStudio) -> None:
        self.url = urllib3.util.parse_url(settings.url.get_secret_value())._replace(auth=None).url.rstrip("/")
        self._token = settings.token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise ConfigError("label_studio.token should be ASCII characters, with no space")
        self._access: str | None = None
        # An import must not be repeated blindly, and a redirect would take the token along.
        self._pool = urllib3.PoolManager(ca_certs=settings.ca_file, timeout=_TIMEOUT, retries=False)

    def close(self) -> None:
        self._pool.clear()

    def call(self, method: str, path: str, kind: type[Reply], body: object = None, **query: object) -> Reply:
        """A refusal is a ConfigError, after which nothing has changed in Label Studio."""
        response = self._send(method, path, body, query, self._authorization())
        if response.status == 401 and self._access:  # an access token lasts for minutes
            self._access = None
            response = self._send(method, path, body, query, self._authorization())
        return self._read(response, f"{method} {path}", kind)

    def _authorization(self) -> dict[str, str]:
        if self._token.count(".") != 2:  # a legacy token; a personal one is a JWT, to be traded for access tokens
            return {"Authorization": f"Token {self._token}"}
        if not self._access:
            response = self._send("POST", "/api/token/refresh/", {"refresh": self._token}, {}, {})
            self._access = self._read(response, "POST /api/token/refresh/", _Grant).access
        return {"Authorization": f"Bearer {self._access}"}

    def _send(
        self, method: str, path: str, body: object, query: dict[str, object], headers: dict[str, str]
    ) -> urllib3.BaseHTTPResponse:
        url = f"{self.url}{path}?{urlencode(query)}".rstrip("?")
        try:
            return self._pool.request(method, url, json=body, headers=headers, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            is_refusal = re.search("CERTIFICATE|WRONG_VERSION_NUMBER", str(error))
            problem = f"Label Studio at {self.url} cannot be reached: {self._line(str(error.__cause__ or error))}"
            raise (ServerError if is_refusal else UnavailableError)(problem) from None

    def _read(self, response: urllib3.BaseHTTPResponse, request: str, kind: type[Reply]) -> Reply:
        status = response.status
        if status >= 500 or status in (408, 429):
            raise UnavailableError(f"Label Studio answered {request} with status {status}")
        if status >= 400:
            refused = "label_studio.token" if status == 401 else request
            raise ConfigError(f"Label Studio refused {refused} ({status}): {self._line(_detail(response.data))}")
        if status >= 300:
            target = self._line(response.headers.get("Location", "").partition("?")[0])
            raise ConfigError(f"Label Studio redirects {request} to {target}; label_studio.url must need no redirect")
        try:
            return msgspec.json.decode(response.data, type=kind)
        except msgspec.DecodeError as error:
            raise ServerError(f"{self.url} does not answer {request} as Label Studio does: {error}") from None

    def _line(self, text: str) -> str:
        for secret in filter(None, (self._token, self._access)):
            text = text.replace(secret, "***")
        return " ".join(text.split())[:_DETAIL_LENGTH]


class _Grant(msgspec.Struct):
    access: str


def _detail(body: bytes) -> str:
    try:
        reply = msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError:
        return "it gave no reason; check label_studio.url"
    return " ".join(_strings(reply.get("validation_errors") or reply.get("detail") or reply))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
    else:
        yield str(value)
