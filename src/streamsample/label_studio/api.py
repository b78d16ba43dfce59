"""A client for Label Studio's HTTP API."""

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
_MAX_DETAIL_LENGTH = 300


class _AccessToken(msgspec.Struct):
    access: str


class LabelStudioClient:
    """Sends authenticated requests, and keeps the tokens out of every error message."""

    def __init__(self, settings: LabelStudio) -> None:
        url_without_password = urllib3.util.parse_url(settings.url.get_secret_value())._replace(auth=None)
        self.url = url_without_password.url.rstrip("/")
        self._token = settings.token.get_secret_value().strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise ConfigError("label_studio.token should be ASCII characters, with no space")
        self._access_token: str | None = None
        # No retries, since an import that is repeated blindly makes duplicates.
        self._pool = urllib3.PoolManager(ca_certs=settings.ca_file, timeout=_TIMEOUT, retries=False)

    def close(self) -> None:
        self._pool.clear()

    def call(self, method: str, path: str, reply_type: type[Reply], body: object = None, **query: object) -> Reply:
        """Sends a request, and returns its decoded reply.

        Raises:
            ConfigError: Label Studio refused the request, so nothing has changed there.
            UnavailableError: It is down or busy for now. The request may or may not have taken effect.
            ServerError: The server cannot be trusted, or is not Label Studio.
        """
        response = self._send(method, path, body, query, self._authorization_header())
        if response.status == 401 and self._access_token:  # an access token lasts only for minutes
            self._access_token = None
            response = self._send(method, path, body, query, self._authorization_header())
        return self._decode(response, f"{method} {path}", reply_type)

    def _authorization_header(self) -> dict[str, str]:
        """A legacy token is sent as it is. A personal token is a JWT, which must be traded for an access token."""
        is_personal_token = self._token.count(".") == 2
        if not is_personal_token:
            return {"Authorization": f"Token {self._token}"}
        if not self._access_token:
            response = self._send("POST", "/api/token/refresh/", {"refresh": self._token}, query={}, headers={})
            self._access_token = self._decode(response, "POST /api/token/refresh/", _AccessToken).access
        return {"Authorization": f"Bearer {self._access_token}"}

    def _send(
        self, method: str, path: str, body: object, query: dict[str, object], headers: dict[str, str]
    ) -> urllib3.BaseHTTPResponse:
        url = f"{self.url}{path}?{urlencode(query)}".rstrip("?")
        try:
            # A redirect is not followed, since it would take the token along.
            return self._pool.request(method, url, json=body, headers=headers, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            message = f"Label Studio at {self.url} cannot be reached: {self._redacted(str(error.__cause__ or error))}"
            if re.search("CERTIFICATE|WRONG_VERSION_NUMBER", str(error)):  # waiting will not mend a TLS setting
                raise ServerError(message) from None
            raise UnavailableError(message) from None

    def _decode(self, response: urllib3.BaseHTTPResponse, request_line: str, reply_type: type[Reply]) -> Reply:
        status = response.status
        if status >= 500 or status in (408, 429):
            raise UnavailableError(f"Label Studio answered {request_line} with status {status}")
        if status >= 400:
            refused = "label_studio.token" if status == 401 else request_line
            reason = self._redacted(_refusal_reason(response.data))
            raise ConfigError(f"Label Studio refused {refused} ({status}): {reason}")
        if status >= 300:
            target = self._redacted(response.headers.get("Location", "").partition("?")[0])
            raise ConfigError(
                f"Label Studio redirects {request_line} to {target}; label_studio.url must need no redirect"
            )
        try:
            return msgspec.json.decode(response.data, type=reply_type)
        except msgspec.DecodeError as error:
            raise ServerError(f"{self.url} does not answer {request_line} as Label Studio does: {error}") from None

    def _redacted(self, text: str) -> str:
        """Returns the text as one short line, with no token in it."""
        for secret in (self._token, self._access_token):
            if secret:
                text = text.replace(secret, "***")
        return " ".join(text.split())[:_MAX_DETAIL_LENGTH]


def _refusal_reason(body: bytes) -> str:
    try:
        reply = msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError:
        return "it gave no reason; check label_studio.url"
    return " ".join(_leaf_texts(reply.get("validation_errors") or reply.get("detail") or reply))


def _leaf_texts(value: Any) -> Iterator[str]:
    """Yields every scalar in nested dicts and lists, as text."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for element in value:
            yield from _leaf_texts(element)
    else:
        yield str(value)
