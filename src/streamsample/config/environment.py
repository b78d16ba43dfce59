"""Lets environment variables override the config file: STREAMSAMPLE_REDIS__URL sets `url` in `[redis]`."""

import json
import os
from collections.abc import Container
from typing import Any

from streamsample.errors import ConfigError

ENV_PREFIX = "STREAMSAMPLE_"
_NEVER_JSON = ("username", "password", "token")  # a secret may start with any character


def apply_environment(settings: dict[str, Any], top_level_keys: Container[str]) -> None:
    """Writes the variables' values into a table of settings that has not been validated yet.

    A variable that starts with none of `top_level_keys` is ignored, since Kubernetes sets some with our prefix, such as
    STREAMSAMPLE_SERVICE_PORT.
    """
    for variable, value in os.environ.items():
        if not variable.startswith(ENV_PREFIX):
            continue
        path = variable.removeprefix(ENV_PREFIX).lower().split("__")
        if path[0] not in top_level_keys:
            continue
        *sections, key = path
        table = settings
        for section in sections:
            name_in_file = next((name for name in table if name.lower() == section), section)
            table = table.setdefault(name_in_file, {})
            if not isinstance(table, dict):
                raise ConfigError(f"{variable} treats {section} as a table, which it is not")
        is_json = value.startswith(('["', "{")) and key not in _NEVER_JSON
        try:
            table[key] = json.loads(value) if is_json else value
        except ValueError:
            raise ConfigError(f"{variable} starts like JSON, but is not") from None
