"""Maps items to a project's task data, and its annotation results to labels.

A project's labelling config is XML. Its *object* tags show variables, as in <Text value="$body"/>, which each task's
data must supply. Its *control* tags, such as <Choices>, take the annotator's input.
"""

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
from streamsample.label_studio.layout import ALL_FIELDS_VARIABLE, image_variables
from streamsample.labelling.cards import guesses, shown_fields

# A project pre-fills from one model version only, so this name stands for every version of the model.
MODEL_VERSION = "streamsample"

_VARIABLE = re.compile(r"\$(\w+(?:\.\w+)*)")
_IMAGE_URL = re.compile(r'((https?|s3|gs|azure-blob)://|data:image/)[^<>"]+', re.IGNORECASE)
# Label Studio shows an error in place of an empty URL, or of an image under 100 bytes.
_PLACEHOLDER_IMAGE = "data:image/svg+xml," + quote(
    '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="24"><text y="16" fill="gray">no image</text></svg>'
)
# The object tags that take more than text, and the types that they take.
_STRUCTURED_TAGS: dict[str, tuple[type, ...]] = {
    "Table": (dict, list),
    "TimeSeries": (dict, list),
    "Paragraphs": (list,),
}


class ProjectMapping:
    """Translates between one task's items and labels, and one project's labelling config."""

    def __init__(self, config: Config, task_name: str, labelling_config: str) -> None:
        """Raises ConfigError if the labelling config does not fit. The message completes "the project ..."."""
        self._config = config
        self._task = config.task(task_name)
        self._queue = config.queue(task_name)
        self._image_variables = image_variables(self._queue)
        self._read_label = LabelReader(self._task.classes)
        view = fromstring(labelling_config)
        self._control = self._find_control(view)
        self._tag_by_variable = {
            variable: element.tag
            for element in view.iter()
            for variable in _VARIABLE.findall(element.get("value") or element.get("valueList") or "")
        }
        self._refuse_hidden_variables()

    def task_data(self, item: QueueRow) -> Record:
        """Returns a value for each of the labelling config's variables, and nothing else of the item."""
        return self._fill_variables(shown_fields(self._config, item))

    def updated_task_data(self, sent_data: Record, item: QueueRow | None) -> Record:
        """Returns the data of a task that was sent earlier, as the config now has it shown.

        Keys that people have added in Label Studio stay. If the item is no longer known, its fields cannot be told
        apart, so they all go as soon as any field is masked.
        """
        hidden_fields = self._config.hidden_fields()
        if item is None:
            if not hidden_fields:
                return sent_data
            return self._fill_variables(dict.fromkeys(self._queue.images))
        event_keys = {name.partition(".")[0] for name in (*loads(item.event), *hidden_fields)}
        added_by_people = {
            key: value
            for key, value in sent_data.items()
            if not key.startswith("streamsample_") and key not in event_keys
        }
        return added_by_people | self.task_data(item)

    def predictions(self, item: QueueRow) -> list[Record]:
        """Returns at most one prediction: the guess of streamsample's model or, without one, production's."""
        for guess in reversed(guesses(self._config, item)):
            value = self._control_value(guess.label)
            if value:
                result = {
                    "from_name": self._control.get("name"),
                    "to_name": self._control.get("toName"),
                    "type": self._control.tag.lower(),
                    "value": value,
                }
                return [{"model_version": MODEL_VERSION, "score": guess.confidence, "result": [result]}]
        return []

    def label(self, results: list[Record]) -> Label:
        """Returns the label in an annotation's results. A RecordError's message completes "the annotation ..."."""
        control_name = self._control.get("name")
        value = next((result.get("value") for result in results if result.get("from_name") == control_name), None)
        entered = value.get(self._control.tag.lower()) if isinstance(value, dict) else None
        if isinstance(entered, list) and len(entered) == 1:  # even a single choice comes as a list
            entered = entered[0]
        if entered in (None, []):
            raise RecordError("has no label")
        try:
            return self._read_label(entered)
        except RecordError as error:
            raise RecordError(f"has the label {for_message(entered)}, which {error}") from None

    def _fill_variables(self, field_values: Record) -> Record:
        """Returns task data from fields by name. A variable such as $user.name becomes a nested key."""
        images = {variable: field_values[field] for variable, field in self._image_variables.items()}
        shown_as_images = {field for field in self._image_variables.values() if _is_image_url(field_values[field])}
        lines = [_field_as_text(name, value) for name, value in field_values.items() if name not in shown_as_images]
        available = field_values | images | {ALL_FIELDS_VARIABLE: "\n".join(lines)}
        data: Record = {}
        # In reverse order "a.b" comes before "a", whose text would otherwise take the place of the dict.
        for variable, tag in sorted(self._tag_by_variable.items(), reverse=True):
            *parent_keys, key = variable.split(".")
            parent = data
            for parent_key in parent_keys:
                parent = parent.setdefault(parent_key, {})
            parent.setdefault(key, _without_nul(_value_for_tag(tag, fields.lookup(available, variable))))
        return data

    def _control_value(self, label: Label) -> Record | None:
        """Returns a label as the control's value, or None if the control cannot hold it."""
        if self._task.classes:
            choice = self._choice_by_class(self._control).get(label)
            return None if choice is None else {"choices": [choice]}
        lowest = float(self._control.get("min", -math.inf))
        highest = float(self._control.get("max", math.inf))
        return {"number": label} if lowest <= float(label) <= highest else None

    def _choice_by_class(self, control: Element) -> dict[Label, str]:
        """Returns how a control spells each of the task's classes that it offers."""
        spellings: dict[Label, str] = {}
        for choice in control.iter("Choice"):
            spelling = choice.get("alias") or choice.get("value", "")
            with suppress(RecordError):  # a choice that is no class
                spellings.setdefault(self._read_label(spelling), spelling)
        return spellings

    def _find_control(self, view: Element) -> Element:
        """Returns the control that gives one label for the whole item, and offers every class."""
        tag = "Number" if self._task.numeric else "Choices"
        classes = self._task.classes or []
        candidates = [
            control
            for control in view.iter(tag)
            if "true" not in (control.get("perRegion"), control.get("perItem"))
            and control.get("choice") != "multiple"
            and len(self._choice_by_class(control)) == len(classes)
        ]
        if len(candidates) > 1:
            candidates = [control for control in candidates if control.get("name") == "label"]
            if not candidates:
                raise ConfigError(f'has several <{tag}> that fit the task; give the right one name="label"')
        if not candidates:
            requirement = f" with a single choice among {', '.join(map(for_message, classes))}" if classes else ""
            raise ConfigError(f"has no <{tag}>{requirement} in its labelling config")
        return candidates[0]

    def _refuse_hidden_variables(self) -> None:
        """Raises ConfigError if the labelling config shows a field that is masked, or that `show` leaves out."""
        listed_fields = self._queue.show + self._queue.images
        for variable in sorted(self._tag_by_variable.keys() - {ALL_FIELDS_VARIABLE, *self._image_variables}):
            is_masked = any(fields.is_within(variable, field) for field in self._config.hidden_fields())
            is_listed = any(fields.is_within(variable, field) for field in listed_fields)
            if is_masked or (self._queue.show and not is_listed):
                raise ConfigError(f"shows ${variable}, which is not among the fields that the queue shows")


def _field_as_text(name: str, value: Any) -> str:
    """Returns "name: value". Further lines begin with "|", so that no value can pass for another field."""
    return "\n| ".join(f"{name}: {canonical_string(value) or ''}".splitlines())


def _is_image_url(value: Any) -> bool:
    """A bare path does not count: the browser would fetch it from Label Studio itself, as the signed-in user."""
    return isinstance(value, str) and bool(_IMAGE_URL.fullmatch(value))


def _value_for_tag(tag: str, value: Any) -> Any:
    """Converts a value to a type that the tag takes, since one value of the wrong type fails a whole import."""
    if tag == "Image":
        if isinstance(value, list) and value and all(map(_is_image_url, value)):
            return value
        return value if _is_image_url(value) else _PLACEHOLDER_IMAGE
    if isinstance(value, _STRUCTURED_TAGS.get(tag, ())):
        return value
    as_text = canonical_string(value) or ""
    return html.escape(as_text) if tag in ("HyperText", "Markdown") else as_text


def _without_nul(value: Any) -> Any:
    """Replaces every NUL character, which Label Studio's PostgreSQL refuses in JSON."""
    if isinstance(value, dict):
        return {_without_nul(key): _without_nul(element) for key, element in value.items()}
    if isinstance(value, list):
        return [_without_nul(element) for element in value]
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
