"""The response of /api/status."""

from pydantic import BaseModel

from streamsample.web.schemas.base import Time, described, omissible

Counts = dict[str, int]  # by outcome; an outcome that has not occurred is left out


class PartitionStatus(BaseModel):
    offset: int | None = described("The next offset to read.")
    lag: int | None = described("Records not yet read. Null until a worker has looked.")
    clock: Time | None = described("The partition's watermark.")


class SourceStatus(BaseModel):
    topic: str = omissible("Only for a Kafka source.")
    path: str = omissible("Only for a file source.")
    read: int = described("Records read.")
    counts: Counts = described("Those records, by outcome.")
    lag: int = described("Records not yet read.")
    lost: int = described("Offsets that were deleted before they were read.")
    first: Time | None = described("The earliest event time read.")
    clock: Time | None = described("The source's watermark.")
    clock_held_by: str = described("What keeps the watermark from advancing.")
    checked: Time | None = described("The wall time up to which everything written has been read. Null for a file.")
    partitions: dict[str, PartitionStatus] = described("By partition number.")
    last_dead_letter: str | None = described("Why the latest dead letter could not be used.")
    fields_seen: list[str] = described("The config's fields that some record has had.")


class ExampleIds(BaseModel):
    """A few join keys from each side, to compare when labels do not match."""

    events: str | None
    labels: str | None


class JoinStatus(BaseModel):
    events: Counts = described("Events, by state.")
    labels: Counts = described("Labels, by outcome.")
    covered_since: Time | None = described("The time from which the source has every label.")
    example_ids: ExampleIds
    projected_bytes: int | None = described("The Redis memory that this traffic will need. Null until it can be told.")


class QueueStatus(BaseModel):
    open: int = described("Items that still need an answer.")
    leased: int = described("Open items that annotators hold.")
    why_empty: str | None = described("Null if there are open items.")
    items: Counts = described("Items, by outcome.")
    events: Counts = described("Events offered to the queue, by outcome.")
    next_round_closes: Time | None
    model: str | None = described("The state of the model that scores the events.")
    unusable_scores: bool = described("Whether production's probabilities are needed, but missing or out of range.")


class FunctionsStatus(BaseModel):
    events: Counts = described("Events given to the labelling functions, by outcome.")
    votes: Counts = described("Votes, by function.")
    failures: dict[str, str] = described("An error of each function that has raised one.")


class TaskStatus(BaseModel):
    """Each part is null if the task does not have it."""

    join: JoinStatus | None
    queue: QueueStatus | None
    functions: FunctionsStatus | None


class RedisMemory(BaseModel):
    used: int = described("In bytes.")
    limit: int = described("In bytes: `maxmemory`, or else the memory of the machine. 0 if neither is known.")


class Status(BaseModel):
    name: str
    sources: dict[str, SourceStatus]
    samples: dict[str, Counts] = described("For each sample, the rows offered to it, by outcome.")
    tasks: dict[str, TaskStatus]
    outbox: int = described("The backlog that is committed, but not yet in the output.")
    balanced: bool | None = described("Whether each stage's record counts add up. Null while a batch is under way.")
    workers: dict[str, str] = described('For each live worker, "running" or what it is waiting for.')
    memory: RedisMemory
    warnings: list[str]
