"""How to reach Kafka, Redis, a schema registry and Label Studio, and where streamsample listens."""

import re
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from streamsample.config.base import Name, Period, Section, SettingError
from streamsample.core.times import MINUTE, SECOND


def secret_text(secret: SecretStr | None) -> str | None:
    """Returns the text of an optional secret."""
    return secret.get_secret_value() if secret else None


def _check_url(url: SecretStr, schemes: tuple[str, ...]) -> None:
    """Raises a SettingError, which never quotes the URL, unless it is well formed and has one of the schemes."""
    try:
        parts = urlsplit(url.get_secret_value())
        # An unescaped "/", "?" or "#" in a password ends the host early, and leaves the "@" after it.
        has_stray_at_sign = "@" in parts.path + parts.query + parts.fragment
        is_valid = parts.scheme in schemes and parts.port != 0 and not has_stray_at_sign
    except ValueError:  # its message would quote a part of the password
        is_valid = False
    if not is_valid:
        kinds = " or ".join(f"{scheme}://" for scheme in schemes)
        raise SettingError("url", f"should be a {kinds} URL; give a password with special characters as password")


class Server(Section):
    """The credentials that `[kafka]`, `[redis]` and `[registry]` all take."""

    username: str | None = None
    password: SecretStr | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def tls_files(self) -> dict[str, str]:
        """Returns the certificate and key files that are set, by setting."""
        files = {"ca_file": self.ca_file, "cert_file": self.cert_file, "key_file": self.key_file}
        return {key: path for key, path in files.items() if path}

    def secrets(self) -> list[str]:
        """Returns the passwords. One within the URL is given both as written and unescaped."""
        url = secret_text(getattr(self, "url", None))
        in_url = (url and urlsplit(url).password) or ""
        return [secret for secret in (secret_text(self.password), in_url, unquote(in_url)) if secret]


class Kafka(Server):
    """`[kafka]`: the brokers, and the client library that talks to them."""

    bootstrap: str
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    session_timeout: Period = 30 * SECOND
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        protocol = self.security_protocol
        if "@" in self.bootstrap:
            raise SettingError("bootstrap", "should be host:port; credentials go in username and password")
        if protocol.startswith("SASL") and not (self.username and self.password):
            raise SettingError("security_protocol", "needs username and password", protocol)
        if (self.username or self.password) and not protocol.startswith("SASL"):
            raise SettingError("security_protocol", "takes no password; choices: SASL_SSL, SASL_PLAINTEXT", protocol)
        if self.tls_files() and not protocol.endswith("SSL"):
            raise SettingError("security_protocol", "takes no certificates; choices: SSL, SASL_SSL", protocol)
        return self


class Redis(Server):
    """`[redis]`: the server that holds the state. Without a `url`, streamsample starts a private one."""

    url: SecretStr | None = None
    shards: Annotated[int, Field(ge=1, le=1024)] = 1

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if self.url:
            _check_url(self.url, ("rediss",) if self.tls_files() else ("redis", "rediss", "unix"))
        elif self.password or self.tls_files():
            raise SettingError("url", "is required with a password or certificates")
        return self


class Registry(Server):
    """`[registry]`: a schema registry with Confluent's REST API."""

    url: SecretStr

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        _check_url(self.url, ("https",) if self.tls_files() else ("http", "https"))
        return self


class LabelStudio(Section):
    """`[label_studio]`: the server that queue items are sent to, and annotations are fetched from."""

    url: SecretStr
    token: SecretStr
    ca_file: str | None = None
    projects: dict[Name, int] = {}
    backlog: Annotated[int, Field(ge=1, le=1000)] = 50  # how many unanswered items to keep there
    poll: Period = 10 * SECOND
    prefill: bool = False  # whether to send the model's guess with each item

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        _check_url(self.url, ("https",) if self.ca_file else ("http", "https"))
        return self

    def tls_files(self) -> dict[str, str]:
        return {"ca_file": self.ca_file} if self.ca_file else {}

    def secrets(self) -> list[str]:
        return [self.token.get_secret_value()]


class Address(NamedTuple):
    host: str
    port: int


def read_address(value: object) -> Address:
    """Parses "host:port", where an IPv6 host is in brackets. Raises ValueError."""
    match = re.fullmatch(r"(?:(?P<host>[\w.-]+)|\[(?P<ipv6>[\da-fA-F:]+)\]):(?P<port>\d{1,5})", str(value))
    if not match or int(match["port"]) >= 2**16:
        raise ValueError('should be host:port, such as "127.0.0.1:8700"')
    return Address(match["host"] or match["ipv6"], int(match["port"]))


Listen = Annotated[Address, BeforeValidator(read_address)]


class Monitoring(Section):
    """`[monitoring]`: a worker's metrics, health check and logs."""

    listen: Listen | None = None
    stall_after: Period = 2 * MINUTE
    log_format: Literal["text", "json"] = "text"


class Serve(Section):
    """`[serve]`: the address of the HTTP API and the pages, and who may use them."""

    listen: Listen = Address("127.0.0.1", 8700)
    tokens: dict[Name, SecretStr] = {}
    annotator_tokens: dict[Name, SecretStr] = {}

    @model_validator(mode="after")
    def _check_tokens(self) -> Self:
        for key in ("tokens", "annotator_tokens"):
            for name, token in getattr(self, key).items():
                if not re.fullmatch(r"[!-~]{16,}", token.get_secret_value()):
                    raise SettingError(f"{key}.{name}", "should be 16 or more ASCII characters, with no space")
                if self.secrets().count(token.get_secret_value()) > 1:
                    raise SettingError(f"{key}.{name}", "is also another's token; each names one annotator")
        return self

    def secrets(self) -> list[str]:
        return [token.get_secret_value() for token in (*self.tokens.values(), *self.annotator_tokens.values())]
