"""Finds or creates the Label Studio project for a task's queue, and checks that it fits."""

import html
import logging
from itertools import count
from typing import Any
from zlib import crc32

from msgspec import Struct

from streamsample.config.pipeline import Config
from streamsample.config.servers import LabelStudio
from streamsample.errors import ConfigError
from streamsample.label_studio.api import LabelStudioClient
from streamsample.label_studio.layout import labelling_config
from streamsample.label_studio.mapping import MODEL_VERSION, ProjectMapping

log = logging.getLogger(__name__)
_MAX_TITLE_LENGTH = 50  # Label Studio's limit


class _Project(Struct):
    id: int
    title: str | None
    label_config: str
    maximum_annotations: int
    model_version: str | None = None
    show_collab_predictions: bool = True


class _ProjectPage(Struct):
    results: list[_Project]
    next: str | None = None


def open_project(
    client: LabelStudioClient, config: Config, settings: LabelStudio, task_name: str
) -> tuple[int, ProjectMapping]:
    """Returns the id of a task's project, and the mapping to its labelling config.

    A project that `label_studio.projects` names is the user's, and is left as it is. Any other follows the config.
    """
    if task_name in settings.projects:
        project = client.call("GET", f"/api/projects/{settings.projects[task_name]}/", _Project)
    else:
        project = _create_or_update(client, config, task_name, settings.prefill)

    name = f"Label Studio's project {project.id}"
    try:
        mapping = ProjectMapping(config, task_name, project.label_config)
    except ConfigError as error:
        raise ConfigError(f"{name} {error}") from None
    overlap = config.queue(task_name).overlap
    if project.maximum_annotations < overlap:
        raise ConfigError(f"{name} has maximum_annotations = {project.maximum_annotations}, below overlap = {overlap}")
    shows_our_predictions = project.show_collab_predictions and project.model_version in ("", MODEL_VERSION)
    if settings.prefill and not shows_our_predictions:
        log.warning('%s will not pre-fill until its annotation settings use the predictions "%s"', name, MODEL_VERSION)
    return project.id, mapping


def _create_or_update(client: LabelStudioClient, config: Config, task_name: str, prefill: bool) -> _Project:
    title = _title(config.name, task_name)
    body = _project_settings(config, task_name, prefill) | {"title": title}
    existing = _find_by_title(client, title)
    if existing:
        return client.call("PATCH", f"/api/projects/{existing.id}/", _Project, body)
    project = client.call("POST", "/api/projects/", _Project, body)
    log.info('made the project "%s": %s/projects/%d', title, client.url, project.id)
    return project


def _title(pipeline_name: str, task_name: str) -> str:
    """Returns the title by which the project is found again. One that is too long is cut, and ends in a checksum."""
    title = f"{pipeline_name}/{task_name} (streamsample)"
    if len(title) <= _MAX_TITLE_LENGTH:
        return title
    suffix = f" {crc32(title.encode()):08x}"
    return title[: _MAX_TITLE_LENGTH - len(suffix)] + suffix


def _project_settings(config: Config, task_name: str, prefill: bool) -> dict[str, Any]:
    queue = config.queue(task_name)
    return {
        "label_config": labelling_config(config.task(task_name), queue),
        "expert_instruction": "<br>".join(html.escape(queue.instructions).splitlines()),
        "show_instruction": bool(queue.instructions),
        "maximum_annotations": queue.overlap,
        "skip_queue": "IGNORE_SKIPPED",  # a skip counts towards the overlap, as it does in the queue
        "enable_empty_annotation": False,
        "show_collab_predictions": prefill,
    }


def _find_by_title(client: LabelStudioClient, title: str) -> _Project | None:
    """Returns the oldest project with exactly this title. Label Studio also lists those that merely contain it."""
    matches: list[_Project] = []
    for page_number in count(1):
        page = client.call("GET", "/api/projects/", _ProjectPage, title=title, page=page_number)
        matches += [project for project in page.results if project.title == title]
        if not page.next:
            break
    return min(matches, key=lambda project: project.id, default=None)
