"""What cannot be replayed from traffic: the picks of closed rounds, people's answers, and a pipeline's history."""

from itertools import takewhile

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from streamsample.labelling.votes import majority, opinions
from streamsample.records.rows import ANSWER, LabelledRow, QueueRow, Vote


class Round(Struct):
    start: int
    end: int
    size: int
    threshold: float | None  # None if every event was picked
    events: int
    weight_sum: float
    confidence_sum: float  # of production's confidence, over the events that had one
    confidence_count: int
    closed_at: int
    newest: int  # the time of the newest event that had been read by then


class Pick(Struct, tag="pick"):
    """One item of a closed round. The first entry for a round and rank wins."""

    id: str
    round: Round
    rank: int
    key: float
    log_weight: float
    item: QueueRow

    @property
    def place(self) -> float:
        """How far through its round it is. Serving by place interleaves the open rounds.

        Each round has an offset of its own, or the items' ids would decide between rounds.
        """
        return (self.rank + (xxh3_64_intdigest(b"%d" % self.round.start) + 1) / 2**64) / self.round.size


class Answer(Struct, tag="answer"):
    """An item with every vote on it that its writer knew of. The last one is the news."""

    id: str
    item: QueueRow
    votes: list[Vote]

    def is_news(self, vote: Vote) -> bool:
        """False if the annotator's last word already says so, or is more recent."""
        since_reopened = list(takewhile(lambda own: own.action != "reopen", reversed(self.votes)))
        if vote.action == "reopen":  # once only: if people stood by the label, so be it
            return len(since_reopened) == len(self.votes)
        last = next((own for own in since_reopened if own.annotator == vote.annotator), None)
        # A file has no times, so one that is given again must not undo what was done elsewhere since.
        if vote.via == "file" and last and last.via != "file":
            return not any(_same_word(vote, own) for own in (last, *(own for own in self.votes if own.via == "file")))
        if last is None:
            return vote.action != "undo"
        return not _same_word(vote, last) and vote.time >= last.time

    def with_vote(self, vote: Vote) -> "Answer":
        return Answer(self.id, self.item, [*self.votes, vote])

    def after(self, earlier: "Answer | None") -> "Answer":
        """This entry, added to what the journal had before it."""
        if earlier is None:
            return self
        return earlier if self.votes[-1] in earlier.votes else earlier.with_vote(self.votes[-1])

    def row(self) -> LabelledRow | None:
        """By a simple majority, since it knows of no other item."""
        if not (given := opinions(self.votes)):
            return None
        item, vote = self.item, majority(given)
        return LabelledRow(
            id=item.id,
            time=item.time,
            task=item.task,
            label=vote.label,
            state="observed",
            revision=len(self.votes),
            label_time=vote.time,
            source=ANSWER,
            annotator=vote.annotator,
            votes=self.votes,
            probability=item.probability,
            event=item.event,
        )


def _same_word(vote: Vote, other: Vote) -> bool:
    return (vote.annotator, vote.action, vote.label) == (other.annotator, other.action, other.label)


class Start(Struct, tag="start"):
    """A pipeline, named by `id`, has begun. If Redis later has no state for it, that state was lost."""

    id: str


class Reset(Struct, tag="reset"):
    id: str
    generation: int


JournalEntry = Pick | Answer | Start | Reset
