"""The labelling config of a project that streamsample makes."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from streamsample.config.queues import Queue
from streamsample.config.tasks import Task
from streamsample.core.values import canonical_string

ALL_FIELDS = "streamsample_fields"
_HOTKEYS = "1234567890qwertyuiopasdfghjklzxcvbnm"


def image_variables(queue: Queue) -> dict[str, str]:
    """Each with the field that it stands for, whose own name may be no variable's."""
    return {f"streamsample_image_{number}": field for number, field in enumerate(queue.images, 1)}


def labelling_config(task: Task, queue: Queue) -> str:
    view = Element("View")
    for variable in image_variables(queue):
        SubElement(view, "Image", name=variable, value=f"${variable}", maxWidth="640px")
    # One text for all fields: Label Studio refuses a task that lacks a variable, and events vary.
    SubElement(view, "Text", name="event", value=f"${ALL_FIELDS}", valueType="text")
    control = SubElement(view, "Number" if task.numeric else "Choices", name="label", toName="event", required="true")
    if task.classes:
        control.attrib |= {"choice": "single-radio", "showInline": "true"}
    for at, label in enumerate(task.classes or ()):
        name = canonical_string(label) or ""
        choice = SubElement(control, "Choice", value=name)
        if "$" in name:  # which would start a variable, but for a zero-width space
            choice.attrib |= {"value": name.replace("$", "$\u200b"), "alias": name}
        if at < len(_HOTKEYS):
            choice.set("hotkey", _HOTKEYS[at])
    indent(view)
    return tostring(view, "unicode")
