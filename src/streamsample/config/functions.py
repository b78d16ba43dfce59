"""The settings of one labelling function."""

from typing import Self

import regex
from pydantic import model_validator

from streamsample.config.base import AnyLabel, Fields, Section, SettingError

_KINDS = ("keywords", "regex", "lookup", "at_least", "below", "python")


class Function(Section):
    """With a field alone, the field holds another model's label."""

    field: str | None = None
    label: AnyLabel | None = None
    keywords: Fields = []
    regex: str | None = None
    lookup: dict[str, AnyLabel] = {}
    at_least: float | None = None
    below: float | None = None
    python: str | None = None

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        kinds = [kind for kind in _KINDS if getattr(self, kind) not in (None, [], {})]
        if len(kinds) > 1:
            raise SettingError(kinds[1], f"cannot go with {kinds[0]}; choose one")
        if bool(self.field) == bool(self.python):
            raise SettingError("field", "cannot go with python" if self.python else "is required")
        if (self.label is None) == bool(kinds and kinds[0] not in ("lookup", "python")):
            raise SettingError("label", "goes with keywords, regex, at_least or below, and each needs one")
        if self.python and ":" not in self.python:
            raise SettingError("python", 'should be "module:name" of a function', self.python)
        try:
            regex.compile(self.regex or "")
        except regex.error as error:
            raise SettingError("regex", f"is not a regular expression: {error}", self.regex) from None
        return self

    def labels(self) -> list[AnyLabel]:
        return [*self.lookup.values(), *([] if self.label is None else [self.label])]
