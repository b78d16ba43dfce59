"""What the schemas share."""

from typing import Annotated, Any

from pydantic import Field

Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


def described(description: str) -> Any:
    """Declares a field that is always present."""
    return Field(description=description)


def omissible(description: str) -> Any:
    """Declares a field that is left out, and not null, where it does not apply."""
    return Field(None, description=description)
