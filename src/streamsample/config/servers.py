"""How to reach Kafka, Redis, a schema registry and Label Studio, and where streamsample listens."""

import re
from typing import Annotated, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from streamsample.config.base import Name, Period, Section, SettingError
from streamsample.core.times import MINUTE, SECOND


def revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


def _check_url(url: SecretStr, schemes: tuple[str, ...]) -> None:
    try:
        parts = urlsplit(url.get_secret_value())
        is_sound = parts.scheme in schemes and parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
    except ValueError:  # whose message would quote a part of the password
        is_sound = False
    if not is_sound:
        kinds = " or ".join(f"{scheme}://" for scheme in schemes)
        raise SettingError("url", f"should be a {kinds} URL; give a password with special characters as password")


class Server(Section):
    username: str | None = None
    password: SecretStr | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def tls_files(self) -> dict[str, str]:
        return {key: path for key in ("ca_file", "cert_file", "key_file") if (path := getattr(self, key))}

    def secrets(self) -> list[str]:
        url = revealed(getattr(self, "url", None))
        in_url = (url and urlsplit(url).password) or ""
        return [secret for secret in (revealed(self.password), in_url, unquote(in_url)) if secret]


class Kafka(Server):
    bootstrap: str
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    session_timeout: Period = 30 * SECOND
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"

    @model_validator(mode="after")
    def _security_fits(self) -> Self:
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
    url: SecretStr | None = None
    shards: Annotated[int, Field(ge=1, le=1024)] = 1

    @model_validator(mode="after")
    def _url_fits(self) -> Self:
        if self.url:
            _check_url(self.url, ("rediss",) if self.tls_files() else ("redis", "rediss", "unix"))
        elif self.password or self.tls_files():
            raise SettingError("url", "is required with a password or certificates")
        return self


class Registry(Server):
    url: SecretStr

    @model_validator(mode="after")
    def _url_fits(self) -> Self:
        _check_url(self.url, ("https",) if self.tls_files() else ("http", "https"))
        return self


class LabelStudio(Section):
    url: SecretStr
    token: SecretStr
    ca_file: str | None = None
    projects: dict[Name, int] = {}
    backlog: Annotated[int, Field(ge=1, le=1000)] = 50
    poll: Period = 10 * SECOND
    prefill: bool = False

    @model_validator(mode="after")
    def _url_fits(self) -> Self:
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
    found = re.fullmatch(r"(?:([\w.-]+)|\[([\da-fA-F:]+)\]):(\d{1,5})", str(value))
    if not found or int(found[3]) >= 2**16:
        raise ValueError('should be host:port, such as "127.0.0.1:8700"')
    return Address(found[1] or found[2], int(found[3]))


Listen = Annotated[Address, BeforeValidator(read_address)]


class Monitoring(Section):
    listen: Listen | None = None
    stall_after: Period = 2 * MINUTE
    log_format: Literal["text", "json"] = "text"


class Serve(Section):
    listen: Listen = Address("127.0.0.1", 8700)
    tokens: dict[Name, SecretStr] = {}
    annotator_tokens: dict[Name, SecretStr] = {}

    @model_validator(mode="after")
    def _tokens_are_sound(self) -> Self:
        for key in ("tokens", "annotator_tokens"):
            for name, token in getattr(self, key).items():
                if not re.fullmatch(r"[!-~]{16,}", token.get_secret_value()):
                    raise SettingError(f"{key}.{name}", "should be 16 or more ASCII characters, with no space")
                if self.secrets().count(token.get_secret_value()) > 1:
                    raise SettingError(f"{key}.{name}", "is also another's token; each names one annotator")
        return self

    def secrets(self) -> list[str]:
        return [token.get_secret_value() for token in (*self.tokens.values(), *self.annotator_tokens.values())]
