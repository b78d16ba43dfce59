"""What the journal says of a pipeline's past, apart from its rounds and answers."""

from dataclasses import dataclass, field

from streamsample.core.rows import LabelledRow, SampleRow, decode_rows
from streamsample.errors import ConfigError
from streamsample.labelling.journal import JournalEntry, Reset, SeparateGroup, Start, TopicEpoch
from streamsample.services.session import Session
from streamsample.store import stages


@dataclass(slots=True)
class History:
    has_run: bool = False
    has_start: bool = False  # False once the journal has lost its first entries
    generations: dict[str, int] = field(default_factory=dict)  # of each sample and task that has been reset
    epochs: dict[str, TopicEpoch] = field(default_factory=dict)  # the latest of each source topic
    has_separate_group: bool = False


def read_history(session: Session) -> History:
    """Reads the whole journal. Fails if it is another pipeline's."""
    history = History()
    for entry in decode_rows(session.output.read("journal"), JournalEntry):
        history.has_run = True
        if isinstance(entry, Start):
            _refuse_other_pipeline(session, entry.id)
            history.has_start |= not entry.is_rebuild
        elif isinstance(entry, Reset):
            history.generations[entry.id] = entry.generation
        elif isinstance(entry, TopicEpoch):
            history.epochs[entry.id] = entry
        elif isinstance(entry, SeparateGroup):
            history.has_separate_group = True
    history.has_run = history.has_run or session.output.deleted_before("journal") is not None
    return history


def generations_in_rows(session: Session) -> dict[str, int]:
    """Returns each sample's and task's latest generation in the output, for a journal that has lost its resets."""
    generations: dict[str, int] = {}

    def note(part: str, row: LabelledRow | SampleRow) -> None:
        if row.generation:
            generations[part] = max(row.generation, generations.get(part, 0))

    for row in decode_rows(session.output.read("labelled"), LabelledRow):
        note(stages.task(row.task), row)
    for row in decode_rows(session.output.read("samples"), SampleRow):
        note(stages.sample(row.sample), row)
    return generations


def _refuse_other_pipeline(session: Session, name: str) -> None:
    if name != session.config.name:
        where = session.output.describe("labelled")
        raise ConfigError(f'the output {where} belongs to the pipeline "{name}"; give this one an output of its own')
