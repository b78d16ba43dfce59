"""The journal's entries. The journal is an output channel that keeps what cannot be replayed from traffic.

It holds the items that each round picked, people's answers, and the pipeline's starts and resets.
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from streamsample.core.rows import ANSWER, OBSERVED, LabelledRow, QueueRow, Vote, withdrawn
from streamsample.labelling.names import name_key
from streamsample.labelling.votes import counted, last_vote_by, majority, opinions


class Round(Struct):
    """A closed round: a span of event time, from whose events `size` items were picked."""

    start: int
    end: int
    size: int
    threshold: float | None  # the priority key of the first event left out; None if every event was picked
    events: int
    weight_sum: float
    confidence_sum: float  # of production's confidence, over the events that had one
    confidence_count: int
    closed_at: int  # wall time
    newest: int  # the time of the newest event that had been read by then
    late: int = 0  # how many of the events belong to rounds that had closed long before


class Pick(Struct, tag="pick"):
    """One item of a closed round. The first entry for a round and rank wins."""

    id: str
    round: Round
    rank: int
    key: float  # the priority key, by which the round's items are ranked
    log_weight: float
    item: QueueRow

    @property
    def place(self) -> float:
        """How far through its round the item is, from 0 to 1. Serving by place interleaves the open rounds.

        Each round adds a different offset to its ranks. Otherwise the items' ids would break ties between rounds.
        """
        offset = (xxh3_64_intdigest(b"%d" % self.round.start) + 1) / 2**64
        return (self.rank + offset) / self.round.size


class AnnotatedItem(Struct, tag="answer"):
    """An item and its votes so far, which may be none.

    As a journal entry, it records its last vote. The others are those that its writer knew of.
    """

    id: str
    item: QueueRow
    votes: list[Vote]
    overlap: int = 0  # the queue's setting when the last vote was cast; 0 sets no limit

    @property
    def is_reopened(self) -> bool:
        """Whether an audit has had the item asked again."""
        return any(vote.action == "reopen" for vote in self.votes)

    def current_votes(self) -> list[Vote]:
        """Returns the votes since the item was reopened, or all of them if it never was."""
        start = max((index + 1 for index, vote in enumerate(self.votes) if vote.action == "reopen"), default=0)
        return self.votes[start:]

    def current_vote_of(self, annotator: str | None) -> Vote | None:
        """Returns the annotator's current answer, correction or skip, unless they have undone it."""
        vote = last_vote_by(annotator, self.current_votes())
        return vote if vote and vote.action != "undo" else None

    def has_place_for(self, annotator: str | None, overlap: int) -> bool:
        """Tells whether an answer of the annotator's would be one of the `overlap` that were asked for."""
        counting = counted(opinions(self.current_votes()))
        return len(counting) < overlap or last_vote_by(annotator, counting) is not None

    def prevailing_over(self, annotator: str | None, excluded: Collection[str]) -> Vote | None:
        """Returns the vote that gives the label, if the annotator's answer differs and came too late to count."""
        item_opinions = opinions(self.votes, excluded)
        vote = last_vote_by(annotator, item_opinions)
        if vote is None or vote in counted(item_opinions):
            return None
        prevailing = majority(item_opinions)
        return prevailing if prevailing.label != vote.label else None

    def interpreted(self, vote: Vote, overlap: int) -> Vote:
        """Returns the vote as an answer or as a correction, whichever has the effect that its author meant."""
        item_opinions = opinions(self.votes)
        if vote.action == "correct" and vote.via == "file":  # `--overrule` applies to every row of a file
            has_rival = any(name_key(other.annotator) != name_key(vote.annotator) for other in item_opinions)
            return vote if has_rival else replace(vote, action="answer")
        if vote.action != "answer" or not item_opinions:
            return vote
        deciding = majority(item_opinions)
        if deciding.action == "correct":  # only another correction can change the label now
            is_amendment = name_key(deciding.annotator) == name_key(vote.annotator)
            was_reopened_since = deciding not in self.current_votes()
            if (is_amendment or was_reopened_since) and self.has_place_for(vote.annotator, overlap):
                return replace(vote, action="correct")
        return vote

    def is_changed_by(self, vote: Vote) -> bool:
        """Tells whether a vote is new. It is not if its annotator's last vote says the same, or is more recent."""
        if vote.action == "reopen":  # an item is reopened once only
            return not self.is_reopened
        last = last_vote_by(vote.annotator, self.current_votes())
        if last is None:
            return vote.action != "undo"
        if (last.action, vote.action) == ("correct", "answer") and last.label == vote.label:
            return False
        # A file has no times, so one that is given again must not undo what was done elsewhere since.
        if vote.via == "file" and last.via != "file":
            from_files = (earlier for earlier in self.votes if earlier.via == "file")
            return not any(_say_the_same(vote, earlier) for earlier in (last, *from_files))
        return not _say_the_same(vote, last) and vote.time >= last.time

    def with_vote(self, vote: Vote, overlap: int = 0) -> "AnnotatedItem":
        """Adds a vote, and marks it if it is an answer to an item that `overlap` others have already answered."""
        is_extra = vote.action == "answer" and not self.has_place_for(vote.annotator, overlap)
        marked = replace(vote, beyond_overlap=overlap if is_extra else 0)
        return AnnotatedItem(self.id, self.item, [*self.votes, marked], overlap)

    def has_vote(self, vote: Vote) -> bool:
        """Tells whether this very vote is among the item's, whether or not it was marked as beyond the overlap."""
        return any(replace(known, beyond_overlap=vote.beyond_overlap) == vote for known in self.votes)

    def row(self) -> LabelledRow | None:
        """Returns the item's labelled row by a simple majority, or None if no vote gives a label."""
        item_opinions = opinions(self.votes)
        if not item_opinions:
            return None
        vote = majority(item_opinions)
        return LabelledRow(
            id=self.item.id,
            time=self.item.time,
            task=self.item.task,
            label=vote.label,
            state=OBSERVED,
            revision=len(self.votes),
            label_time=vote.time,
            source=ANSWER,
            annotator=vote.annotator,
            votes=self.votes,
            probability=self.item.probability,
            event=self.item.event,
        )

    def row_or_withdrawal(self) -> LabelledRow | None:
        """Returns the item's row or, if its answers were undone, a row that withdraws the last one that it had."""
        if row := self.row():
            return row
        for count in reversed(range(len(self.votes))):
            if undone := replace(self, votes=self.votes[:count]).row():
                return replace(withdrawn(undone), revision=len(self.votes), votes=self.votes)
        return None


def _say_the_same(vote: Vote, other: Vote) -> bool:
    is_same_person = name_key(vote.annotator) == name_key(other.annotator)
    return is_same_person and (vote.action, vote.label) == (other.action, other.label)


class Start(Struct, tag="start", omit_defaults=True):
    """A pipeline, named by `id`, has begun or been rebuilt. If Redis later has no state for it, that state was lost."""

    id: str
    is_rebuild: bool = False


class Reset(Struct, tag="reset"):
    """The sample or task `id` was reset. Its rows of an earlier generation no longer count."""

    id: str
    generation: int


class TopicEpoch(Struct, tag="topic"):
    """The source topic named `id` has this `topic_id`, and `number` topics of that name were read before it."""

    id: str
    topic_id: str | None
    number: int


class SeparateGroup(Struct, tag="group"):
    """The pipeline reads in the consumer group `id`, since another copy of it has the usual one."""

    id: str


class Expired(Struct, tag="expired"):
    """Files of the channel `id` have been deleted, with rows written before the wall time `before`."""

    id: str
    before: int


class CoveredWindows(Struct, tag="coverage"):
    """The events of the task `id` whose windows were covered by labels and have closed, since the last start."""

    id: str
    generation: int
    spans: list[tuple[int, int]]  # of event times, with both ends included
    events_since: int  # the time from which every event had been read


JournalEntry = Pick | AnnotatedItem | Start | Reset | TopicEpoch | SeparateGroup | Expired | CoveredWindows
