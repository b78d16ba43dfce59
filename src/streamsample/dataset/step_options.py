"""Validates the options of a step."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, get_type_hints

from pydantic import ConfigDict, NonNegativeInt, TypeAdapter, ValidationError

from streamsample.core.values import for_message
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

Seed = NonNegativeInt
Parameters = ParamSpec("Parameters")


def validate_options(step: Callable[Parameters, Dataset]) -> Callable[Parameters, Dataset]:
    """Wraps a step so that its keyword arguments are validated and converted by their type annotations."""

    @wraps(step)
    def validated_step(*args: Parameters.args, **options: Parameters.kwargs) -> Dataset:
        annotations = get_type_hints(step, include_extras=True)
        for name, value in options.items():
            adapter = TypeAdapter(annotations.get(name, Any), config=ConfigDict(allow_inf_nan=False))
            try:
                options[name] = adapter.validate_python(value)
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Input ")
                raise InputError(f"{name} = {for_message(value)} {problem}") from None
        return step(*args, **options)

    return validated_step
