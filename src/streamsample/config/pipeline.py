"""The whole config: loading it, and the rules that span its sections."""

import json
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, SecretStr, model_validator

from streamsample.config.base import Name, Period, Section, SettingError, choices
from streamsample.config.samples import Sample
from streamsample.config.sources import Events, Place, Reading
from streamsample.config.tasks import Feedback, Task
from streamsample.errors import ConfigError
from streamsample.records.fields import is_within
from streamsample.records.times import SECOND

ENV_PREFIX = "STREAMSAMPLE_"
LABELLED_FIELDS = ("label", "state", "source")


class Kafka(Section):
    bootstrap: str
    client: Literal["kafka-python"] = "kafka-python"
    session_timeout: Period = 30 * SECOND


class Redis(Section):
    url: SecretStr | None = None
    shards: Annotated[int, Field(ge=1, le=1024)] = 1

    @model_validator(mode="after")
    def _known_scheme(self) -> Self:
        if self.url and not self.url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise SettingError("url", "should start with redis://, rediss:// or unix://")
        return self


class Config(Section):
    name: Name = "streamsample"
    seed: int = 0
    kafka: Kafka | None = None
    redis: Redis = Field(default_factory=Redis)
    events: Events
    samples: dict[Name, Sample] = {}
    tasks: dict[Name, Task] = {}
    output: Place = Field(default_factory=Place)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file, with STREAMSAMPLE_SECTION__KEY variables laid over it."""
        try:
            given = tomllib.loads(path.read_text("utf-8-sig"))
            _override(given)
            config = cls.parse(given)
        except FileNotFoundError:
            raise ConfigError(f"{path} does not exist; `streamsample demo` writes one to start from") from None
        except (ValueError, ConfigError) as error:
            raise ConfigError(f"{path}: {error}") from None
        config._folder = path.absolute().parent
        return config

    def resolve(self, path: Path | str) -> Path:
        return self._folder / Path(path).expanduser()

    @property
    def state_folder(self) -> Path:
        return self.resolve(".streamsample")

    def sample(self, name: str) -> Sample:
        if name not in self.samples:
            raise ConfigError(f'there is no sample "{name}"; {choices(name, self.samples)}')
        return self.samples[name]

    def task(self, name: str) -> Task:
        if name not in self.tasks:
            raise ConfigError(f'there is no task "{name}"; {choices(name, self.tasks)}')
        return self.tasks[name]

    def feedbacks(self) -> dict[str, Feedback]:
        return {name: task.feedback for name, task in self.tasks.items() if task.feedback}

    def has_model(self, name: str) -> bool:
        task = self.tasks[name]
        return bool(task.queue and task.classes and self.events.features and task.model != "production")

    def readings(self) -> dict[str, Reading]:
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
        for key, reading in self.readings().items():
            if not reading.place():
                raise SettingError(f"{key}.topic", "is required, or else path")
            used = reading.fields() + (self.event_fields() if reading is self.events else [])
            for dropped in reading.drop:
                if needed := next((field for field in used if is_within(field, dropped)), None):
                    raise SettingError(f"{key}.drop", f'removes "{needed}", which is in use', dropped)
        for key, place in {**self.readings(), "output": self.output}.items():
            if place.topic and not self.kafka:
                raise SettingError(f"{key}.topic", "needs kafka.bootstrap", place.topic)
            if place is not self.output and place.place() == self.output.place():
                raise SettingError("output", f"is also the source of {key}", place.place())
        for name, sample in self.samples.items():
            if sample.of is not None and sample.of not in self.tasks:
                problem = f"is not a task; {choices(sample.of, self.tasks)}"
                raise SettingError(f"samples.{name}.of", problem, sample.of)
        for name, task in self.tasks.items():
            if ":" in task.model and not self.events.features:
                raise SettingError(f"tasks.{name}.model", "needs events.features", task.model)
        return self


def _override(given: dict[str, Any]) -> None:
    for variable, value in os.environ.items():
        *sections, key = variable.removeprefix(ENV_PREFIX).lower().split("__")
        if not variable.startswith(ENV_PREFIX) or (sections or [key])[0] not in Config.model_fields:
            continue
        table = given
        for section in sections:
            table = table.setdefault(next((k for k in table if k.lower() == section), section), {})
            if not isinstance(table, dict):
                raise ConfigError(f"{variable} treats {section} as a table, which it is not")
        table[key] = json.loads(value) if value.startswith(('["', "{")) else value
