"""Translates through a project's labelling config: items into its variables, and its results into labels."""

import html
import math
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, fromstring

from streamsample.config.pipeline import Config
from streamsample.core import fields
from streamsample.core.labels import LabelReader
from streamsample.core.rows import QueueRow
from streamsample.core.values import Label, Record, canonical_string, for_message, loads
from streamsample.errors import ConfigError, RecordError
from streamsample.label_studio.layout import ALL_FIELDS, image_variables
from streamsample.labelling.cards import guesses, shown_fields

# A project pre-fills from one version only, so this name stands for every version of the model.
MODEL_VERSION = "streamsample"

_VARIABLE = re.compile(r"\$(\w+(?:\.\w+)*)")
_IMAGE_URL = re.compile(r'((https?|s3|gs|azure-blob)://|data:image/)[^<>"]+', re.IGNORECASE)
# Label Studio shows an error in place of an empty URL, or of an image under 100 bytes.
_NO_IMAGE = "data:image/svg+xml," + quote(
    '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="24"><text y="16" fill="gray">no image</text></svg>'
)
_STRUCTURES: dict[str, tuple[type, ...]] = {"Table": (dict, list), "TimeSeries": (dict, list), "Paragraphs": (list,)}


class Form:
    def __init__(self, config: Config, task: str, labelling_config: str) -> None:
        """The error completes "the project ..."."""
        self._config, self._task, self._queue = config, config.task(task), config.queue(task)
        self._images = image_variables(self._queue)
        self._read_label = LabelReader(self._task.classes)
        view = fromstring(labelling_config)
        self._control = self._find_control(view)
        self._tags = {
            variable: element.tag
            for element in view.iter()
            for variable in _VARIABLE.findall(element.get("value") or element.get("valueList") or "")
        }
        self._check_variables()

    def data(self, item: QueueRow) -> Record:
        """A value for each of the config's variables, and nothing else."""
        return self._variables(shown_fields(self._config, item))

    def refreshed(self, sent: Record, item: QueueRow | None) -> Record:
        """Returns the data of a task that was sent earlier, as the config now has it shown.

        Keys that people have added in Label Studio stay. If the item is no longer known, its fields cannot be told
        apart, so they all go as soon as any field is masked.
        """
        hidden = self._config.hidden_fields()
        if item is None:
            return self._variables(dict.fromkeys(self._queue.images)) if hidden else sent
        from_event = {name.partition(".")[0] for name in (*loads(item.event), *hidden)}
        added = {key: value for key, value in sent.items() if not key.startswith("streamsample_")}
        return {key: value for key, value in added.items() if key not in from_event} | self.data(item)

    def _variables(self, given: Record) -> Record:
        images = {variable: given[field] for variable, field in self._images.items()}
        pictured = {field for field in self._images.values() if _is_image(given[field])}
        lines = (_line(name, value) for name, value in given.items() if name not in pictured)
        values = given | images | {ALL_FIELDS: "\n".join(lines)}
        data: Record = {}
        for variable, tag in sorted(self._tags.items(), reverse=True):  # "a.b" before "a"
            *path, key = variable.split(".")
            holder = data
            for part in path:
                holder = holder.setdefault(part, {})
            holder.setdefault(key, _storable(_for_tag(tag, fields.lookup(values, variable))))
        return data

    def predictions(self, item: QueueRow) -> list[Record]:
        """The guess of streamsample's model or, without one, production's."""
        for guess in reversed(guesses(self._config, item)):
            if value := self._value(guess.label):
                names = {"from_name": self._control.get("name"), "to_name": self._control.get("toName")}
                result = names | {"type": self._control.tag.lower(), "value": value}
                return [{"model_version": MODEL_VERSION, "score": guess.confidence, "result": [result]}]
        return []

    def label(self, results: list[Record]) -> Label:
        """The error completes "the annotation ..."."""
        own = (result.get("value") for result in results if result.get("from_name") == self._control.get("name"))
        value = next(own, None)
        given = value.get(self._control.tag.lower()) if isinstance(value, dict) else None
        if isinstance(given, list) and len(given) == 1:
            given = given[0]
        if given in (None, []):
            raise RecordError("has no label")
        try:
            return self._read_label(given)
        except RecordError as error:
            raise RecordError(f"has the label {for_message(given)}, which {error}") from None

    def _value(self, label: Label) -> Record | None:
        """None if the control cannot hold it."""
        if self._task.classes:
            choice = self._choices(self._control).get(label)
            return None if choice is None else {"choices": [choice]}
        low, high = float(self._control.get("min", -math.inf)), float(self._control.get("max", math.inf))
        return {"number": label} if low <= float(label) <= high else None

    def _choices(self, control: Element) -> dict[Label, str]:
        """How the control spells each class that it has."""
        found: dict[Label, str] = {}
        for choice in control.iter("Choice"):
            spelled = choice.get("alias") or choice.get("value", "")
            with suppress(RecordError):
                found.setdefault(self._read_label(spelled), spelled)
        return found

    def _find_control(self, view: Element) -> Element:
        tag, classes = "Number" if self._task.numeric else "Choices", self._task.classes or []
        fitting = [
            control
            for control in view.iter(tag)
            if "true" not in (control.get("perRegion"), control.get("perItem"))
            and control.get("choice") != "multiple"
            and len(self._choices(control)) == len(classes)
        ]
        if len(fitting) > 1:
            fitting = [control for control in fitting if control.get("name") == "label"]
            if not fitting:
                raise ConfigError(f'has several <{tag}> that fit the task; give the right one name="label"')
        if not fitting:
            wanted = f" with a single choice among {', '.join(map(for_message, classes))}" if classes else ""
            raise ConfigError(f"has no <{tag}>{wanted} in its labelling config")
        return fitting[0]

    def _check_variables(self) -> None:
        listed = self._queue.show + self._queue.images
        for variable in sorted(self._tags.keys() - {ALL_FIELDS, *self._images}):
            is_masked = any(fields.is_within(variable, field) for field in self._config.hidden_fields())
            if is_masked or (self._queue.show and not any(fields.is_within(variable, field) for field in listed)):
                raise ConfigError(f"shows ${variable}, which is not among the fields that the queue shows")


def _line(name: str, value: Any) -> str:
    """Further lines are marked, so that no value can pass for another field."""
    return "\n| ".join(f"{name}: {canonical_string(value) or ''}".splitlines())


def _is_image(value: Any) -> bool:
    """Not a bare path, which a browser would fetch from Label Studio itself, signed in."""
    return isinstance(value, str) and bool(_IMAGE_URL.fullmatch(value))


def _for_tag(tag: str, value: Any) -> Any:
    """A value of a type that the tag takes, since one misfit fails a whole import."""
    if tag == "Image":
        if isinstance(value, list) and value and all(map(_is_image, value)):
            return value
        return value if _is_image(value) else _NO_IMAGE
    if isinstance(value, _STRUCTURES.get(tag, ())):
        return value
    spelled = canonical_string(value) or ""
    return html.escape(spelled) if tag in ("HyperText", "Markdown") else spelled


def _storable(value: Any) -> Any:
    """PostgreSQL refuses NUL in JSON."""
    if isinstance(value, dict):
        return {_storable(key): _storable(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_storable, value))
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
