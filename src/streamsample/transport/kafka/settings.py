"""The settings that an output topic needs, and what is wrong with one that an operator has made."""

from collections.abc import Iterator, Mapping

from streamsample.core import times
from streamsample.core.rows import Channel
from streamsample.transport.base import Flaw
from streamsample.transport.kafka.client import MAX_ROW_BYTES


def wanted_settings(kept_for: int | None) -> dict[str, str]:
    """Returns the configs of a topic whose rows are kept for so many microseconds, or with None for ever."""
    return {
        "retention.ms": str(kept_for // 1000 if kept_for else -1),
        "retention.bytes": "-1",
        "cleanup.policy": "delete",
        "max.message.bytes": str(MAX_ROW_BYTES),
    }


def flaws_in(topic: str, channel: Channel, settings: Mapping[str, str], kept_for: int | None) -> Iterator[Flaw]:
    """Yields each way in which a topic's configs would lose rows.

    A short retention is the operator's choice, and so only a warning, except for the journal.
    """
    wanted = wanted_settings(kept_for)

    def flaw(problem: str, setting: str, *, is_fatal: bool) -> Flaw:
        return Flaw(f"the output topic {topic} {problem}; set {setting}={wanted[setting]} on it", is_fatal)

    # Compaction does no harm to dead letters, since each has an id of its own.
    if "compact" in settings.get("cleanup.policy", "") and channel != "dead":
        problem = "is compacted, which merges different rows with one id"
        yield flaw(problem, "cleanup.policy", is_fatal=channel != "unmatched")

    is_journal = channel == "journal"
    loss = "and would then lose people's answers" if is_journal else "which may be less than the config asks for"
    retention_ms = int(settings.get("retention.ms", -1))
    if retention_ms >= 0 and (kept_for is None or retention_ms < kept_for // 1000):
        yield flaw(
            f"keeps rows for {times.format_duration(retention_ms * 1000)}, {loss}", "retention.ms", is_fatal=is_journal
        )
    retention_bytes = int(settings.get("retention.bytes", -1))
    if retention_bytes >= 0:
        yield flaw(f"keeps {retention_bytes:,} bytes a partition, {loss}", "retention.bytes", is_fatal=is_journal)
