"""The settings of one labelling function."""

from typing import Self

import regex
from pydantic import model_validator

from streamsample.config.base import AnyLabel, Fields, Section, SettingError

_RULES = ("keywords", "regex", "lookup", "at_least", "below", "python")
_RULES_WITH_ONE_LABEL = ("keywords", "regex", "at_least", "below")


class Function(Section):
    """`[tasks.NAME.functions.NAME]`: a rule that labels events.

    With a `field` and no rule, the field holds another model's label.
    """

    field: str | None = None
    label: AnyLabel | None = None
    keywords: Fields = []
    regex: str | None = None
    lookup: dict[str, AnyLabel] = {}
    at_least: float | None = None
    below: float | None = None
    python: str | None = None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        rules = [rule for rule in _RULES if getattr(self, rule) not in (None, [], {})]
        if len(rules) > 1:
            raise SettingError(rules[1], f"cannot go with {rules[0]}; choose one")
        if bool(self.field) == bool(self.python):
            raise SettingError("field", "cannot go with python" if self.python else "is required")
        needs_label = any(rule in _RULES_WITH_ONE_LABEL for rule in rules)
        if needs_label != (self.label is not None):
            raise SettingError("label", "goes with keywords, regex, at_least or below, and each needs one")
        if self.python and ":" not in self.python:
            raise SettingError("python", 'should be "module:name" of a function', self.python)
        try:
            regex.compile(self.regex or "")
        except regex.error as error:
            raise SettingError("regex", f"is not a regular expression: {error}", self.regex) from None
        return self

    def labels(self) -> list[AnyLabel]:
        """Returns the labels that these settings name."""
        labels = list(self.lookup.values())
        if self.label is not None:
            labels.append(self.label)
        return labels
