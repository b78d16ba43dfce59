"""What cannot be replayed from traffic: the picks of closed rounds, people's answers, and a pipeline's history."""

from msgspec import Struct

from streamsample.records.rows import ANSWER, LabelledRow, QueueRow
from streamsample.records.times import iso
from streamsample.records.values import Label


class Round(Struct):
    start: int
    end: int
    size: int
    threshold: float | None  # None if every event was picked
    events: int
    confidence_sum: float  # of production's confidence, over the events that had one
    confidence_count: int
    closed_at: int


class Pick(Struct, tag="pick"):
    """One item of a closed round. The first entry for a round and rank wins."""

    id: str
    round: Round
    rank: int
    key: float
    log_weight: float
    item: QueueRow


class Vote(Struct):
    label: Label
    annotator: str | None
    time: int


class Answer(Struct, tag="answer"):
    """An item with every answer to it so far; the last one stands."""

    id: str
    item: QueueRow
    votes: list[Vote]

    def is_news(self, vote: Vote) -> bool:
        """False if the annotator's latest answer already says so."""
        own = [earlier.label for earlier in self.votes if earlier.annotator == vote.annotator]
        return own[-1:] != [vote.label]

    def row(self) -> LabelledRow:
        item, vote = self.item, self.votes[-1]
        return LabelledRow(
            id=item.id,
            time=item.time,
            task=item.task,
            label=vote.label,
            state="observed",
            revision=len(self.votes),
            label_time=iso(vote.time),
            source=ANSWER,
            annotator=vote.annotator,
            probability=item.probability,
            event=item.event,
        )


class Start(Struct, tag="start"):
    """A pipeline, named by `id`, has begun. If Redis later has no state for it, that state was lost."""

    id: str


class Reset(Struct, tag="reset"):
    id: str
    generation: int


JournalEntry = Pick | Answer | Start | Reset
