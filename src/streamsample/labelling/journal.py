"""What cannot be replayed from traffic: the picks of closed rounds, people's answers, and a pipeline's history."""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from streamsample.core.rows import ANSWER, LabelledRow, QueueRow, Vote
from streamsample.labelling.names import name_key
from streamsample.labelling.votes import cast_by, counted, majority, opinions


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
    late: int = 0  # of the events, those that belong to rounds that had closed long before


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
    overlap: int = 0  # the queue's, when the last vote was cast; 0 sets no limit

    @property
    def is_reopened(self) -> bool:
        """Whether an audit has had the item asked again."""
        return any(vote.action == "reopen" for vote in self.votes)

    def current_votes(self) -> list[Vote]:
        """Returns the votes since the item was reopened, or all of them if it never was."""
        start = max((at + 1 for at, vote in enumerate(self.votes) if vote.action == "reopen"), default=0)
        return self.votes[start:]

    def last_word(self, annotator: str | None) -> Vote | None:
        """Returns the annotator's current answer, correction or skip, unless they have undone it."""
        vote = cast_by(annotator, self.current_votes())
        return vote if vote and vote.action != "undo" else None

    def has_place_for(self, annotator: str | None, overlap: int) -> bool:
        """Tells whether an answer of the annotator's would be one of the `overlap` that were asked for."""
        placed = counted(opinions(self.current_votes()))
        return len(placed) < overlap or cast_by(annotator, placed) is not None

    def prevailing_over(self, annotator: str | None, excluded: Collection[str]) -> Vote | None:
        """Returns the vote that gives the label, if the annotator's answer differs and came too late to count."""
        given = opinions(self.votes, excluded)
        vote = cast_by(annotator, given)
        if vote is None or vote in counted(given):
            return None
        prevailing = majority(given)
        return prevailing if prevailing.label != vote.label else None

    def interpreted(self, vote: Vote, overlap: int) -> Vote:
        """Returns the vote as an answer or as a correction, whichever has the effect that its author meant."""
        given = opinions(self.votes)
        if vote.action == "correct" and vote.via == "file":  # `--overrule` is said of a whole file
            has_rival = any(name_key(other.annotator) != name_key(vote.annotator) for other in given)
            return vote if has_rival else replace(vote, action="answer")
        if vote.action == "answer" and given and (correction := majority(given)).action == "correct":
            is_amendment = name_key(correction.annotator) == name_key(vote.annotator)
            is_in_doubt = correction not in self.current_votes()
            if (is_amendment or is_in_doubt) and self.has_place_for(vote.annotator, overlap):
                return replace(vote, action="correct")
        return vote

    def is_news(self, vote: Vote) -> bool:
        """False if the annotator's last word already says so, or is more recent."""
        if vote.action == "reopen":  # once only: if people stood by the label, so be it
            return not self.is_reopened
        last = cast_by(vote.annotator, self.current_votes())
        if last is None:
            return vote.action != "undo"
        if (last.action, vote.action) == ("correct", "answer") and last.label == vote.label:
            return False
        # A file has no times, so one that is given again must not undo what was done elsewhere since.
        if vote.via == "file" and last.via != "file":
            from_files = (earlier for earlier in self.votes if earlier.via == "file")
            return not any(_same_word(vote, earlier) for earlier in (last, *from_files))
        return not _same_word(vote, last) and vote.time >= last.time

    def with_vote(self, vote: Vote, overlap: int = 0) -> "Answer":
        """Adds a vote, and marks it if it is an answer to an item that `overlap` others have already answered."""
        is_extra = vote.action == "answer" and not self.has_place_for(vote.annotator, overlap)
        marked = replace(vote, beyond_overlap=overlap if is_extra else 0)
        return Answer(self.id, self.item, [*self.votes, marked], overlap)

    def after(self, earlier: "Answer | None") -> "Answer":
        """This entry, added to what the journal had before it.

        Its writer may not have known of all that, so the journal's order decides who was within the overlap.
        """
        if earlier is None:
            return self
        news = self.votes[-1]
        if any(replace(vote, beyond_overlap=news.beyond_overlap) == news for vote in earlier.votes):
            return earlier
        return earlier.with_vote(news, self.overlap)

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
    is_same_person = name_key(vote.annotator) == name_key(other.annotator)
    return is_same_person and (vote.action, vote.label) == (other.action, other.label)


class Start(Struct, tag="start", omit_defaults=True):
    """A pipeline, named by `id`, has begun or been rebuilt. If Redis later has no state for it, that state was lost."""

    id: str
    is_rebuild: bool = False


class Reset(Struct, tag="reset"):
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


JournalEntry = Pick | Answer | Start | Reset | TopicEpoch | SeparateGroup | Expired | CoveredWindows
