"""Keeps the values of masked and dropped fields out of `status`, and so out of the API and the log."""

import re
from collections.abc import Iterable

from streamsample.config.pipeline import Config
from streamsample.core.fields import overlaps_any


class Redactor:
    """Notes are redacted as they are read, since a field may have been hidden after they were stored."""

    def __init__(self, config: Config) -> None:
        self._hidden = config.hidden_fields()

    def example_ids(self, examples: str | None, fields: Iterable[str]) -> str | None:
        """Returns the ids or, if they are made of a hidden field, only their shape: "pay-12" becomes "xxx-99"."""
        if examples is None or not any(overlaps_any(field, self._hidden) for field in fields):
            return examples
        return re.sub(r"[^\W\d]", "x", re.sub(r"\d", "9", examples))

    def failure(self, note: str) -> str:
        """Cuts off the message of an exception in the user's code, which may quote any field. Its type stays."""
        up_to_type = re.match(r"(failing[^:]*: )?(?!none: )\w+(?=: )", note)
        return up_to_type[0] if up_to_type and self._hidden else note

    def dead_letter_reason(self, reason: str | None) -> str | None:
        """Returns the reason without the value that it quotes, if that is a hidden field's."""
        quotation = re.match(r"(?P<field>.+?) = ", reason or "")
        if quotation and overlaps_any(quotation["field"], self._hidden):
            return f"{quotation['field']} has a value that cannot be used"
        return reason
