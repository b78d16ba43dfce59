"""The whole config: loading it, and the rules that span its sections."""

import tomllib
from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr, model_validator

from streamsample.config.base import Name, Section, SettingError, suggest_choices
from streamsample.config.environment import apply_environment
from streamsample.config.feedback import Feedback
from streamsample.config.queues import Queue
from streamsample.config.samples import Sample
from streamsample.config.servers import Kafka, LabelStudio, Monitoring, Redis, Registry, Serve, Server
from streamsample.config.sources import Events, Outputs, SourceSettings
from streamsample.config.tasks import Task
from streamsample.core.rows import FEEDBACK
from streamsample.errors import ConfigError, NoSuchError

# In a sample of a task's rows, these fields are the labelled row's and not the event's.
LABELLED_FIELDS = ("label", "state", "source")


class Config(Section):
    """The settings of one pipeline: the top level of streamsample.toml."""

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
        """Reads and validates a config file, with the STREAMSAMPLE_ environment variables laid over it."""
        try:
            settings = tomllib.loads(path.read_text("utf-8-sig"))
            apply_environment(settings, cls.model_fields)
            config = cls.parse(settings)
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
        servers: dict[str, Server | LabelStudio | None] = {
            "kafka": self.kafka,
            "redis": self.redis,
            "registry": self.registry,
            "label_studio": self.label_studio,
        }
        return {section: server for section, server in servers.items() if server}

    def secrets(self) -> list[str]:
        """Returns every password and token, so that they can be kept out of logs and messages."""
        return [secret for server in (*self._servers().values(), self.serve) for secret in server.secrets()]

    def resolve(self, path: Path | str) -> Path:
        """Returns the absolute form of a path in the config, where it is relative to the config's folder."""
        return self._folder / Path(path).expanduser()

    @property
    def state_folder(self) -> Path:
        """The folder of the private Redis server and of the default output."""
        return self.resolve(".streamsample")

    def sample(self, name: str) -> Sample:
        """Returns the sample of that name, or raises NoSuchError."""
        if name not in self.samples:
            raise NoSuchError(f'there is no sample "{name}"; {suggest_choices(name, self.samples)}')
        return self.samples[name]

    def task(self, name: str) -> Task:
        """Returns the task of that name, or raises NoSuchError."""
        if name not in self.tasks:
            raise NoSuchError(f'there is no task "{name}"; {suggest_choices(name, self.tasks)}')
        return self.tasks[name]

    def queue(self, name: str) -> Queue:
        """Returns the queue of the task of that name, or raises NoSuchError."""
        queue = self.task(name).queue
        if queue is None:
            raise NoSuchError(f'the task "{name}" has no queue; add [tasks.{name}.queue] with a budget')
        return queue

    def queues(self) -> dict[str, Queue]:
        """Returns the queue of each task that has one, by task name."""
        return {name: task.queue for name, task in self.tasks.items() if task.queue}

    def feedbacks(self) -> dict[str, Feedback]:
        """Returns the feedback of each task that has any, by task name."""
        return {name: task.feedback for name, task in self.tasks.items() if task.feedback}

    def sources(self) -> dict[str, SourceSettings]:
        """Returns every source by its key in the config: "events", then each "tasks.NAME.feedback"."""
        feedback_sources = {f"tasks.{name}.feedback": feedback for name, feedback in self.feedbacks().items()}
        return {"events": self.events, **feedback_sources}

    def has_model(self, name: str) -> bool:
        """Returns whether streamsample trains an online model for this task."""
        task = self.tasks[name]
        return bool(task.queue and self.events.features and task.model != "production")

    def hidden_fields(self) -> list[str]:
        """Returns the fields that annotators never receive.

        One queue's mask holds for all queues, since the same people can open each.
        """
        return [*self.events.drop, *(field for queue in self.queues().values() for field in queue.mask)]

    def event_fields(self) -> list[str]:
        """Returns the fields that the samples and tasks read from events."""
        fields = [field for task in self.tasks.values() for field in task.fields()]
        for sample in self.samples.values():
            fields += [field for field in sample.fields() if not (sample.of and field in LABELLED_FIELDS)]
        if any(map(self.has_model, self.tasks)):
            fields += self.events.features
        return list(dict.fromkeys(fields))

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        for name, feedback in self.feedbacks().items():
            feedback.bind_to_events(self.events, f"tasks.{name}.feedback")
        for key, source in self.sources().items():
            if not source.place():
                raise SettingError(f"{key}.topic", "is required, or else path")
        self._check_hidden_fields()
        self._check_label_studio()
        self._check_topics_and_paths()
        self._bind_samples_to_tasks()
        self._check_models()
        return self

    def _check_hidden_fields(self) -> None:
        """Refuses a `drop` or a `mask` that hides a field that something else needs."""
        displayed = [field for queue in self.queues().values() for field in (*queue.show, *queue.images)]
        self.events.refuse_dropping(self.events.fields() + self.event_fields(), "events")
        self.events.refuse_dropping(displayed, "events")
        time_fields = [self.events.time] if self.events.time else []
        for name, queue in self.queues().items():
            queue.refuse_masking([*self.events.id, *time_fields, *displayed], f"tasks.{name}.queue")

    def _check_label_studio(self) -> None:
        if not self.label_studio:
            return
        for name in self.label_studio.projects:
            if name not in self.queues():
                raise SettingError(
                    f"label_studio.projects.{name}", f"has no queue; {suggest_choices(name, self.queues())}"
                )

    def _check_topics_and_paths(self) -> None:
        for key, section in {**self.sources(), "output": self.output}.items():
            if section.topic and not self.kafka:
                raise SettingError(f"{key}.topic", "needs kafka.bootstrap", section.topic)
            if section is not self.output and section.place() == self.output.place():
                raise SettingError("output", f"is also the source of {key}", section.place())

    def _bind_samples_to_tasks(self) -> None:
        """Checks each sample's `of`, and limits such a sample to feedback rows unless it uses the field `source`."""
        for name, sample in self.samples.items():
            if sample.of is not None and sample.of not in self.tasks:
                problem = f"is not a task; {suggest_choices(sample.of, self.tasks)}"
                raise SettingError(f"samples.{name}.of", problem, sample.of)
            # Feedback and answers each represent the whole traffic, so a sample of both would count it twice.
            if sample.of in self.feedbacks() and "source" not in sample.fields():
                sample.where = sample.where | {"source": frozenset({FEEDBACK})}

    def _check_models(self) -> None:
        for name, task in self.tasks.items():
            if ":" in task.model and not self.events.features:
                raise SettingError(f"tasks.{name}.model", "needs events.features", task.model)
            if task.warm_start and not self.has_model(name):
                raise SettingError(f"tasks.{name}.warm_start", "needs a queue, a model and events.features")
