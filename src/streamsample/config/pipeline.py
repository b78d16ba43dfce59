"""The whole config: loading it, and the rules that span its sections."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from streamsample.config.base import Name, Section, SettingError, choices
from streamsample.config.feedback import Feedback
from streamsample.config.queues import Queue
from streamsample.config.samples import Sample
from streamsample.config.servers import Kafka, LabelStudio, Monitoring, Redis, Registry, Serve, Server
from streamsample.config.sources import Events, Outputs, SourceSettings
from streamsample.config.tasks import Task
from streamsample.core.rows import FEEDBACK
from streamsample.errors import ConfigError, NoSuchError

ENV_PREFIX = "STREAMSAMPLE_"
LABELLED_FIELDS = ("label", "state", "source")


class Config(Section):
    name: Name = "streamsample"
    seed: int = 0
    kafka: Kafka | None = None
    redis: Redis = Field(default_factory=Redis)
    registry: Registry | None = None
    events: Events
    samples: dict[Name, Sample] = {}
    tasks: dict[Name, Task] = {}
    output: Outputs = Field(default_factory=Outputs)
    monitoring: Monitoring = Field(default_factory=Monitoring)
    serve: Serve = Field(default_factory=Serve)
    label_studio: LabelStudio | None = None
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file, with STREAMSAMPLE_SECTION__KEY variables laid over it."""
        try:
            given = tomllib.loads(path.read_text("utf-8-sig"))
            override(given)
            config = cls.parse(given)
        except FileNotFoundError:
            raise ConfigError(f"{path} does not exist; `streamsample init SOURCE` drafts one") from None
        except (ValueError, ConfigError) as error:
            raise ConfigError(f"{path}: {error}") from None
        config._folder = path.absolute().parent
        for section, server in config._servers().items():
            for key, file in server.tls_files().items():
                if not config.resolve(file).is_file():
                    raise ConfigError(f'{path}: {section}.{key} = "{file}" does not exist')
                setattr(server, key, str(config.resolve(file)))
        return config

    def _servers(self) -> dict[str, Server | LabelStudio]:
        return {key: server for key in ("kafka", "redis", "registry", "label_studio") if (server := getattr(self, key))}

    def secrets(self) -> list[str]:
        return [secret for server in (*self._servers().values(), self.serve) for secret in server.secrets()]

    def resolve(self, path: Path | str) -> Path:
        return self._folder / Path(path).expanduser()

    @property
    def state_folder(self) -> Path:
        return self.resolve(".streamsample")

    def sample(self, name: str) -> Sample:
        if name not in self.samples:
            raise NoSuchError(f'there is no sample "{name}"; {choices(name, self.samples)}')
        return self.samples[name]

    def task(self, name: str) -> Task:
        if name not in self.tasks:
            raise NoSuchError(f'there is no task "{name}"; {choices(name, self.tasks)}')
        return self.tasks[name]

    def queue(self, name: str) -> Queue:
        if (queue := self.task(name).queue) is None:
            raise NoSuchError(f'the task "{name}" has no queue; add [tasks.{name}.queue] with a budget')
        return queue

    def queues(self) -> dict[str, Queue]:
        return {name: task.queue for name, task in self.tasks.items() if task.queue}

    def hidden_fields(self) -> list[str]:
        """What annotators never get. One queue's mask holds for all, since the same people can open each."""
        return [*self.events.drop, *(field for queue in self.queues().values() for field in queue.mask)]

    def feedbacks(self) -> dict[str, Feedback]:
        return {name: task.feedback for name, task in self.tasks.items() if task.feedback}

    def has_model(self, name: str) -> bool:
        task = self.tasks[name]
        return bool(task.queue and self.events.features and task.model != "production")

    def sources(self) -> dict[str, SourceSettings]:
        """Every source, by its key in the config."""
        return {"events": self.events} | {f"tasks.{name}.feedback": f for name, f in self.feedbacks().items()}

    def event_fields(self) -> list[str]:
        """The fields that the samples and tasks read from events."""
        fields = [field for task in self.tasks.values() for field in task.fields()]
        for sample in self.samples.values():
            fields += [field for field in sample.fields() if not (sample.of and field in LABELLED_FIELDS)]
        if any(map(self.has_model, self.tasks)):
            fields += self.events.features
        return list(dict.fromkeys(fields))

    @model_validator(mode="after")
    def _sections_fit(self) -> Self:
        for name, feedback in self.feedbacks().items():
            feedback.fit(self.events, f"tasks.{name}.feedback")
        for key, reading in self.sources().items():
            if not reading.place():
                raise SettingError(f"{key}.topic", "is required, or else path")
        self.events.refuse_dropping(self.events.fields() + self.event_fields(), "events")
        shown = [field for queue in self.queues().values() for field in (*queue.show, *queue.images)]
        self.events.refuse_dropping(shown, "events")
        for name, queue in self.queues().items():
            queue.refuse_masking([*self.events.id, *filter(None, [self.events.time]), *shown], f"tasks.{name}.queue")
        for name in self.label_studio.projects if self.label_studio else ():
            if name not in self.queues():
                raise SettingError(f"label_studio.projects.{name}", f"has no queue; {choices(name, self.queues())}")
        for key, place in {**self.sources(), "output": self.output}.items():
            if place.topic and not self.kafka:
                raise SettingError(f"{key}.topic", "needs kafka.bootstrap", place.topic)
            if place is not self.output and place.place() == self.output.place():
                raise SettingError("output", f"is also the source of {key}", place.place())
        for name, sample in self.samples.items():
            if sample.of is not None and sample.of not in self.tasks:
                problem = f"is not a task; {choices(sample.of, self.tasks)}"
                raise SettingError(f"samples.{name}.of", problem, sample.of)
            # Feedback and answers each stand for the whole traffic; mixed unasked, they would count it twice.
            if sample.of in self.feedbacks() and "source" not in sample.fields():
                sample.where = sample.where | {"source": frozenset({FEEDBACK})}
        for name, task in self.tasks.items():
            if ":" in task.model and not self.events.features:
                raise SettingError(f"tasks.{name}.model", "needs events.features", task.model)
            if task.warm_start and not self.has_model(name):
                raise SettingError(f"tasks.{name}.warm_start", "needs a queue, a model and events.features")
        return self


def override(given: dict[str, Any]) -> None:
    for variable, value in os.environ.items():
        *sections, key = variable.removeprefix(ENV_PREFIX).lower().split("__")
        if not variable.startswith(ENV_PREFIX) or (sections or [key])[0] not in Config.model_fields:
            continue
        table = given
        for section in sections:
            table = table.setdefault(next((k for k in table if k.lower() == section), section), {})
            if not isinstance(table, dict):
                raise ConfigError(f"{variable} treats {section} as a table, which it is not")
        is_structure = value.startswith(('["', "{")) and key not in ("username", "password", "token")
        try:
            table[key] = json.loads(value) if is_structure else value
        except ValueError:
            raise ConfigError(f"{variable} starts like JSON, but is not") from None
