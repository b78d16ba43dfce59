"""How to reach Kafka, Redis and a schema registry, and where a worker listens."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, model_validator

from streamsample.config.base import Period, Section, SettingError
from streamsample.records.times import MINUTE, SECOND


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


class Monitoring(Section):
    listen: str | None = None
    stall_after: Period = 2 * MINUTE
    log_format: Literal["text", "json"] = "text"

    @model_validator(mode="after")
    def _address_fits(self) -> Self:
        if self.listen and not (re.fullmatch(r"[\w.-]+:\d{1,5}", self.listen) and self.address()[1] < 2**16):
            raise SettingError("listen", 'should be host:port, such as "127.0.0.1:9464"', self.listen)
        return self

    def address(self) -> tuple[str, int]:
        host, _, port = (self.listen or "").rpartition(":")
        return host, int(port)
