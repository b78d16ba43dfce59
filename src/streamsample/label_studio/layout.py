"""Writes the labelling config, Label Studio's XML layout, for a project that streamsample creates."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from streamsample.config.queues import Queue
from streamsample.config.tasks import Task
from streamsample.core.values import canonical_string

ALL_FIELDS_VARIABLE = "streamsample_fields"  # holds every shown field, as one text
_HOTKEYS = "1234567890qwertyuiopasdfghjklzxcvbnm"
_ZERO_WIDTH_SPACE = "\u200b"


def image_variables(queue: Queue) -> dict[str, str]:
    """Returns the queue's image fields by variable name. A field's own name may not be valid as a variable's."""
    return {f"streamsample_image_{number}": field for number, field in enumerate(queue.images, 1)}


def labelling_config(task: Task, queue: Queue) -> str:
    """Returns XML that shows the images and the fields, and asks for a class or a number."""
    view = Element("View")
    for variable in image_variables(queue):
        SubElement(view, "Image", name=variable, value=f"${variable}", maxWidth="640px")
    # All fields share one variable, since events vary and Label Studio refuses a task that lacks a variable.
    SubElement(view, "Text", name="event", value=f"${ALL_FIELDS_VARIABLE}", valueType="text")
    control = SubElement(view, "Number" if task.numeric else "Choices", name="label", toName="event", required="true")
    if task.classes:
        control.attrib |= {"choice": "single-radio", "showInline": "true"}
        for index, label in enumerate(task.classes):
            choice = _add_choice(control, canonical_string(label) or "")
            if index < len(_HOTKEYS):
                choice.set("hotkey", _HOTKEYS[index])
    indent(view)
    return tostring(view, "unicode")


def _add_choice(control: Element, class_name: str) -> Element:
    if "$" not in class_name:
        return SubElement(control, "Choice", value=class_name)
    # "$" would start a variable. A zero-width space after it prevents that, and the alias keeps the true name.
    return SubElement(control, "Choice", value=class_name.replace("$", f"${_ZERO_WIDTH_SPACE}"), alias=class_name)
