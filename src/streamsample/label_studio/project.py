"""Finds or makes a task's project, and checks that it fits."""

import html
import logging
from itertools import count
from typing import Any
from zlib import crc32

from msgspec import Struct

from streamsample.config.pipeline import Config
from streamsample.config.servers import LabelStudio
from streamsample.errors import ConfigError
from streamsample.label_studio.api import Api
from streamsample.label_studio.form import MODEL_VERSION, Form
from streamsample.label_studio.layout import labelling_config

log = logging.getLogger(__name__)
_TITLE_LENGTH = 50


class _Project(Struct):
    id: int
    title: str | None
    label_config: str
    maximum_annotations: int
    model_version: str | None = None
    show_collab_predictions: bool = True


class _Listing(Struct):
    results: list[_Project]
    next: str | None = None


def open_project(api: Api, config: Config, settings: LabelStudio, task: str) -> tuple[int, Form]:
    """A project that `projects` names is left as it is. Any other follows the config."""
    if task in settings.projects:
        project = api.call("GET", f"/api/projects/{settings.projects[task]}/", _Project)
    else:
        title = _title(config.name, task)
        body = _wanted(config, task, settings.prefill) | {"title": title}
        if found := _find(api, title):
            project = api.call("PATCH", f"/api/projects/{found.id}/", _Project, body)
        else:
            project = api.call("POST", "/api/projects/", _Project, body)
            log.info('made the project "%s": %s/projects/%d', title, api.url, project.id)
    name, overlap = f"Label Studio's project {project.id}", config.queue(task).overlap
    try:
        form = Form(config, task, project.label_config)
    except ConfigError as error:
        raise ConfigError(f"{name} {error}") from None
    if project.maximum_annotations < overlap:
        raise ConfigError(f"{name} has maximum_annotations = {project.maximum_annotations}, below overlap = {overlap}")
    if settings.prefill and not (project.show_collab_predictions and project.model_version in ("", MODEL_VERSION)):
        log.warning('%s will not pre-fill until its annotation settings use the predictions "%s"', name, MODEL_VERSION)
    return project.id, form


def _title(pipeline: str, task: str) -> str:
    title = f"{pipeline}/{task} (streamsample)"
    return title if len(title) <= _TITLE_LENGTH else f"{title[: _TITLE_LENGTH - 9]} {crc32(title.encode()):08x}"


def _wanted(config: Config, task: str, prefill: bool) -> dict[str, Any]:
    queue = config.queue(task)
    return {
        "label_config": labelling_config(config.task(task), queue),
        "expert_instruction": "<br>".join(html.escape(queue.instructions).splitlines()),
        "show_instruction": bool(queue.instructions),
        "maximum_annotations": queue.overlap,
        "skip_queue": "IGNORE_SKIPPED",  # a skip takes one of an item's seats, as it does in the queue
        "enable_empty_annotation": False,
        "show_collab_predictions": prefill,
    }


def _find(api: Api, title: str) -> _Project | None:
    """The oldest with this very title. Label Studio also lists those that merely contain it."""
    found: list[_Project] = []
    for page in count(1):
        listing = api.call("GET", "/api/projects/", _Listing, title=title, page=page)
        found += (project for project in listing.results if project.title == title)
        if not listing.next:
            break
    return min(found, key=lambda project: project.id, default=None)
